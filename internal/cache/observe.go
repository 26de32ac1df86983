package cache

import (
	"context"
	"slices"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

// readBatch keeps a huge call from queueing ahead of all other reads.
const readBatch = 1024

// A view is what one read of the backend showed of a key and its tags.
type view struct {
	state entry.State
	at    time.Time
	slot  keyspace.Slot
	tags  []keyspace.Slot // kept only where a load may follow
}

// observe reads items and their tags into their views.
func (c *Cache) observe(ctx context.Context, b *keyspace.Batch, items []*Item) {
	for part := range slices.Chunk(items, readBatch) {
		c.observePart(ctx, b, part)
	}
}

func (c *Cache) observePart(ctx context.Context, b *keyspace.Batch, items []*Item) {
	b.Reset()
	for _, it := range items {
		it.seen = view{state: c.gate(&it.Query)}
		if it.seen.state.Storable() {
			b.Keys = append(b.Keys, it.Query.Name)
		}
	}
	tagPlaces := map[string]int{}
	for _, it := range items {
		for _, tag := range it.Query.Tags {
			if _, listed := tagPlaces[tag]; !listed && it.seen.state.Storable() {
				tagPlaces[tag], b.Keys = len(b.Keys), append(b.Keys, tag)
			}
		}
	}
	c.keyspace.ReadBatch(ctx, b)

	at, slots := time.Now(), b.Slots
	tagOf := func(name string) *keyspace.Slot { return &b.Slots[tagPlaces[name]] }
	for _, it := range items {
		v := &it.seen
		if v.at = at; !v.state.Storable() {
			continue
		}
		v.slot, slots = slots[0], slots[1:]
		v.slot.Grace = min(v.slot.Grace, c.config.MaxGrace)
		v.state = c.classify(&v.slot, it.Query.Tags, tagOf, entry.At(at))
		for i := 0; v.state != entry.Hit && i < len(it.Query.Tags); i++ {
			v.tags = append(v.tags, *tagOf(it.Query.Tags[i]))
		}
	}
}

// gate says whether a key bypasses the backend. It must be asked before the
// read: afterwards, a debt could have been paid behind the value that was read.
func (c *Cache) gate(q *Query) entry.State {
	switch {
	case c.keyspace.SkipsReads(q.Name) || slices.ContainsFunc(q.Tags, c.keyspace.SkipsReads):
		return entry.Down
	case c.invalidations.Owes(q.Name) || slices.ContainsFunc(q.Tags, c.invalidations.Owes):
		return entry.Held
	}
	return entry.Missing
}

// classify is the state of the entry in s, given its tags.
func (c *Cache) classify(s *keyspace.Slot, tags []string, tagOf func(string) *keyspace.Slot, now entry.Millis) entry.State {
	if s.Err != nil {
		return entry.Down
	}
	current := len(s.Stamps) == len(tags)
	for i, name := range tags {
		switch tag := tagOf(name); {
		case tag.Err != nil:
			return entry.Down
		case tag.Held(now):
			return entry.Held
		default:
			current = current && s.Stamps[i].Version == tag.Version()
		}
	}
	state := s.State(c.config.Shape, now)
	if !current && state != entry.Held {
		return entry.Missing
	}
	return state
}

// leaseSeen returns the token of the lease that was in force, or 0.
func (v *view) leaseSeen() uint64 {
	if v.state != entry.Leased {
		return 0
	}
	return v.slot.Token
}

// previous returns the value in v that could still be served, if only as stale.
func (v *view) previous() (e entry.Entry, ok bool) {
	if v.state == entry.Missing || !v.state.Storable() || v.slot.Kind == entry.Absent {
		return e, false
	}
	e = v.slot.Entry
	e.Kind, e.Token, e.LeaseUntil = entry.Value, 0, 0
	if e.Deadline == 0 || e.UsefulUntil() <= entry.Now() {
		return entry.Entry{}, false
	}
	return e, true
}

// backendShare is how long a caller with a short deadline waits for the backend,
// so that the database gets the other half. It is 0 for any other caller.
func (c *Cache) backendShare(caller context.Context) time.Duration {
	if deadline, ok := caller.Deadline(); ok {
		if half := max(1, time.Until(deadline)/2); half < c.config.Backend.Timeout() {
			return half
		}
	}
	return 0
}

// withLimit is context.WithTimeout, where 0 is no limit.
func withLimit(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, limit)
}

// tag returns the ith tag as it was seen. If that was not kept, it is the guess
// that the tag is missing.
func (v *view) tag(i int) keyspace.Slot {
	if v.tags == nil {
		return keyspace.Slot{}
	}
	return v.tags[i]
}
