package cache

import (
	"context"
	"slices"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

// maxPooled keeps the buffers of a rare huge batch out of the pool.
const maxPooled = 1 << 14

// Item is one key of a read.
type Item struct {
	Index int // the caller's name for it, which its Loader is given
	Key   string
	Tags  []string // server keys, sorted
	Answer
	view
}

// Hit reports whether Lookup answered the item.
func (it *Item) Hit() bool { return it.state.serves() }

// Reject turns a hit into a miss, because its payload does not decode.
func (it *Item) Reject() { it.state, it.Answer = missing, Answer{} }

// Read is the state of one call.
type Read struct {
	Items []Item
	start uint64       // the clock before the lookup
	at    entry.Millis // when it turned to loading

	keys    []string
	results []backend.Result
}

// NewRead returns an empty Read, to be given back to Release.
func (c *Cache) NewRead() *Read {
	if r, ok := c.reads.Get().(*Read); ok {
		return r
	}
	return &Read{}
}

// Release recycles r.
func (c *Cache) Release(r *Read) {
	if cap(r.keys) <= maxPooled {
		clear(r.Items)
		clear(r.keys)
		clear(r.results)
		r.Items, r.keys, r.results = r.Items[:0], r.keys[:0], r.results[:0]
		c.reads.Put(r)
	}
}

// Lookup answers the items that hit. It reports whether any is due for refresh.
func (c *Cache) Lookup(ctx context.Context, scope *Scope, r *Read) (refresh bool, err error) {
	if scope != nil && scope.repeats(c.group, r.Items) {
		return false, ErrCycle
	}
	if scope.InWrite() {
		return false, nil
	}
	r.start = c.clock.Load()
	share, cancel := c.backendShare(ctx, ctx, 0)
	defer cancel()
	c.observe(share, r, len(r.Items), func(i int) *Item { return &r.Items[i] })
	for i := range r.Items {
		refresh = refresh || r.Items[i].state == due
	}
	return refresh, ctx.Err()
}

// observe reads n items and their tags in one batch, into their views.
func (c *Cache) observe(ctx context.Context, r *Read, n int, item func(int) *Item) {
	var tags map[string]*keyspace.Slot
	r.keys = r.keys[:0]
	for i := range n {
		it := item(i)
		it.Answer, it.view = Answer{}, view{state: c.gate(it)}
		if !it.state.fenced() {
			continue
		}
		r.keys = append(r.keys, it.Key)
		for _, tag := range it.Tags {
			if tags == nil {
				tags = map[string]*keyspace.Slot{}
			}
			if tags[tag] == nil {
				tags[tag] = &keyspace.Slot{}
			}
			it.tags = append(it.tags, tags[tag])
		}
	}
	own := len(r.keys)
	for tag := range tags {
		r.keys = append(r.keys, tag)
	}

	r.results = slices.Grow(r.results[:0], len(r.keys))[:len(r.keys)]
	c.Backend.Get(ctx, r.keys, r.results)
	for i, key := range r.keys {
		c.noteRead(ctx, key, r.results[i].Err)
		if i >= own {
			c.Fill(tags[key], &r.results[i])
		}
	}

	now, results := entry.Now(), r.results
	for i := range n {
		it := item(i)
		if it.state.fenced() {
			c.Fill(&it.slot, &results[0])
			it.state, results = classify(&it.slot, it.tags, c.Shape, now), results[1:]
		}
		if it.Down = it.state == down; it.Hit() {
			it.Answer = c.answerFrom(&it.slot.Entry)
		}
	}
}

// gate says whether an item bypasses the backend. It must be asked before the
// read: afterwards, a debt could have been settled behind the value read.
func (c *Cache) gate(it *Item) state {
	switch {
	case c.tripped(it.Key) || slices.ContainsFunc(it.Tags, c.tripped):
		return down
	case c.group.owes(it.Key) || slices.ContainsFunc(it.Tags, c.group.owes):
		return held
	}
	return missing
}
