package main

import (
	"context"
	"sync"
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
	versions    *versions      // nil if no product ever changes
	afterRead   func(id int64) // if set, load calls it between reading a row and returning it
}

func (d *database) query() {
	d.queries.Add(1)
	if d.connections != nil {
		d.connections <- struct{}{}
		defer func() { <-d.connections }()
	}
	time.Sleep(d.queryTime)
}

func (d *database) row(id int64) product {
	p := productOf(id, d.lines)
	if d.versions != nil {
		p.Stock = d.versions.of(id)
	}
	return p
}

func (d *database) load(_ context.Context, id int64) (product, error) {
	d.query()
	p := d.row(id)
	if d.afterRead != nil {
		d.afterRead(id)
	}
	return p, nil
}

func (d *database) loadMany(_ context.Context, ids []int64) (map[int64]product, error) {
	d.query()
	found := make(map[int64]product, len(ids))
	for _, id := range ids {
		found[id] = d.row(id)
	}
	return found, nil
}

// versions holds a number for each product, which starts at 0 and only rises.
// A product that can change carries its version as its Stock.
type versions struct {
	mu   sync.Mutex
	byID map[int64]int32
}

func newVersions() *versions { return &versions{byID: map[int64]int32{}} }

func (v *versions) of(id int64) int32 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.byID[id]
}

func (v *versions) next(id int64) int32 {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.byID[id]++
	return v.byID[id]
}

func (v *versions) raise(id int64, to int32) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.byID[id] = max(v.byID[id], to)
}
