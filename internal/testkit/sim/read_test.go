package sim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bestby-go/bestby/aside"
)

// readAside reads without waiting, as a new request to a service would.
func (p *process) readAside(it item) {
	p.world.actors.Go(func() {
		time.Sleep(time.Nanosecond) // so that it is later than what led to it
		p.read(p.life, it)
	})
}

// readBuiltFrom reads the rows that may have been built from a row.
func (p *process) readBuiltFrom(it item) {
	if s := p.world.scenario; s.NestedMethods != nil {
		for table := it.table + 1; table < len(s.Tables); table++ {
			p.readAside(item{table, it.id})
		}
	}
}

// read reads a row in one of the ways that there are, perhaps with others of its table.
func (p *process) read(ctx context.Context, it item) {
	p.readBy(ctx, pick(p.world.dice, p.world.scenario.Methods...), it)
}

// readInLoader reads a row for q. Unless that read is untracked, q builds its rows from it.
func (p *process) readInLoader(ctx context.Context, q *query, it item) {
	ctx = context.WithValue(ctx, inLoaderKey{}, true)
	methods := p.world.scenario.NestedMethods
	if methods == nil {
		q.nested = append(q.nested, p.readBy(aside.Untracked(ctx), "Get", it)[0].call)
		return
	}
	parts := p.readBy(ctx, pick(p.world.dice, methods...), it)
	q.parts, q.nested = append(q.parts, parts...), append(q.nested, parts[0].call)
}

func (p *process) readBy(ctx context.Context, method string, it item) []*read {
	d, cache := p.world.dice, p.caches[it.table]
	ctx, c, end := p.begin(ctx, method)
	ctx, wasStale := aside.TrackStale(ctx)
	own := loader{process: p, table: it.table, passedTo: c}
	batch := []int{it.id, d.below(p.world.scenario.Rows)} // perhaps one key twice
	distinct := slices.Compact(slices.Clone(batch))

	if c.inLoader {
		p.world.history.nested.add(&read{call: c, item: it})
	}

	var reads []*read
	switch method {
	case "Get":
		reads = readsOfOne(it.id)(cache.Get(ctx, it.id, own.one))
	case "GetMany":
		reads = readsOfMany(distinct)(cache.GetMany(ctx, batch, own.many))
	case "Load":
		reads = readsOfOne(it.id)(cache.Load(ctx, it.id))
	case "LoadMany":
		reads = readsOfMany(distinct)(cache.LoadMany(ctx, batch))
	case "Peek":
		reads = readsOfOne(it.id)(cache.Peek(ctx, it.id))
	}
	abandoned := c.inLoader && ctx.Err() != nil
	deadline, bounded := ctx.Deadline()
	c.cutShort = abandoned || c.inLoader && bounded && time.Until(deadline) < 2*backendTimeout
	end()
	for _, r := range reads {
		r.call, r.table, r.stale = c, it.table, wasStale()
	}
	if p.isDead() || abandoned {
		return []*read{{call: c, item: it, err: ctx.Err(), gave: reads}}
	}
	for _, r := range reads {
		// Spoil the value, so that whoever shares its memory fails Same.
		given := r.value.Cells
		r.value.Cells = slices.Clone(given)
		clear(given)
		p.world.history.reads.add(r)
	}
	return reads
}

func readsOfOne(id int) func(row, error) []*read {
	return func(value row, err error) []*read {
		return []*read{{item: item{id: id}, value: value, absent: errors.Is(err, aside.ErrNotFound), err: err}}
	}
}

func readsOfMany(ids []int) func(map[int]row, error) []*read {
	return func(values map[int]row, err error) (reads []*read) {
		for _, id := range ids {
			r := &read{item: item{id: id}}
			if value, found := values[id]; found {
				r.value = value
			} else {
				r.absent, r.err = err == nil, err
			}
			reads = append(reads, r)
		}
		return reads
	}
}

func (r *read) hasValue() bool { return r.err == nil && !r.absent }
func (r *read) failed() bool   { return r.err != nil && !r.absent }
