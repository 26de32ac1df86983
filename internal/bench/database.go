package main

import (
	"context"
	"sync/atomic"
	"time"
)

// A database stands in for the source of products. A query takes the same time
// for one product as for many.
type database struct {
	lines       int // of each product
	queryTime   time.Duration
	connections chan struct{} // holds a token for each running query; nil means no limit
	queries     atomic.Int64
}

func (d *database) query() {
	d.queries.Add(1)
	if d.connections != nil {
		d.connections <- struct{}{}
		defer func() { <-d.connections }()
	}
	time.Sleep(d.queryTime)
}

func (d *database) load(_ context.Context, id int64) (product, error) {
	d.query()
	return productOf(id, d.lines), nil
}

func (d *database) loadMany(_ context.Context, ids []int64) (map[int64]product, error) {
	d.query()
	found := make(map[int64]product, len(ids))
	for _, id := range ids {
		found[id] = productOf(id, d.lines)
	}
	return found, nil
}
