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

// observe reads items into their views. That is one round trip for the keys, their
// tags and the markers, and one more if any entry was built from others.
func (c *Cache) observe(ctx context.Context, b *keyspace.Batch, items []*Item) {
	for part := range slices.Chunk(items, readBatch) {
		c.observeEntries(ctx, b, part)
		c.checkBases(ctx, b, part)
	}
}

func (c *Cache) observeEntries(ctx context.Context, b *keyspace.Batch, items []*Item) {
	b.Reset()
	for _, it := range items {
		it.seen = view{}
		if state, shut := c.gate(it.Query.Name, it.Query.Tags); shut {
			it.seen.state = state
		} else {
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
	markersKnown := c.readWithMarkers(ctx, b)

	at, cells, cleared := time.Now(), b.Cells, c.markers.own.Load()
	tagOf := func(name string) *keyspace.Cell { return &b.Cells[tagPlaces[name]] }
	for _, it := range items {
		v := &it.seen
		if v.at, v.cleared = at, cleared; !v.state.Storable() {
			continue
		}
		v.cell, cells = cells[0], cells[1:]
		if !markersKnown {
			v.state = entry.Down
			continue
		}
		c.classify(it, tagOf)
		for i := 0; v.state != entry.Hit && i < len(it.Query.Tags); i++ {
			v.tags = append(v.tags, *tagOf(it.Query.Tags[i]))
		}
	}
}

// gate says whether a key and its tags bypass the backend, and why. It must be asked
// before the read: afterwards, a debt could have been paid behind the value read.
func (c *Cache) gate(name string, tags []string) (state entry.State, shut bool) {
	switch {
	case c.keyspace.SkipsReads(name) || slices.ContainsFunc(tags, c.keyspace.SkipsReads):
		return entry.Down, true
	case c.invalidations.Owes(name) || slices.ContainsFunc(tags, c.invalidations.Owes):
		return entry.Held, true
	}
	return entry.Held, c.bypass.Load()
}

// classify gives an item its state, from its cell and those of its tags.
func (c *Cache) classify(it *Item, tagOf func(string) *keyspace.Cell) {
	v, tags := &it.seen, it.Query.Tags
	if v.cell.Err != nil {
		v.state = entry.Down
		return
	}
	v.shape = c.shapeOf(tags)
	v.pickVersion(it.Query.Name)

	current := len(v.cell.Stamps) >= len(tags)
	for i, name := range tags {
		switch tag := tagOf(name); {
		case tag.Err != nil:
			v.state = entry.Down
			return
		case tag.Held(entry.At(v.at)):
			v.state = entry.Held
			return
		default:
			current = current && v.cell.Stamps[i].Version == tag.Version()
		}
	}
	switch {
	case !current:
		v.dropValue()
		v.cell.LeaseUntil = 0 // that load is of no use either
	case v.cell.Cleared < v.cleared:
		v.dropValue()
	case v.cell.Cached() && v.cell.Deadline != 0:
		c.applyOwnPolicy(it)
	}
	v.judge()
}

// applyOwnPolicy shortens the lifetime that the entry's writer gave it to the one
// that this process would, so that a deploy which lowers it takes effect at once.
func (c *Cache) applyOwnPolicy(it *Item) {
	e, policy := &it.seen.cell.Entry, c.config.Policy
	if c.config.VariesPolicy && e.Kind != entry.Absent {
		if !c.decodeSeen(it) {
			it.seen.dropValue()
			return
		}
		policy = c.config.Values.Policy(it.Query.Key, it.seen.decoded)
	}
	loaded := time.UnixMicro(int64(e.Born))
	e.Grace = min(e.Grace, entry.Span(policy.StaleIfError()))
	if deadline := c.deadlineOf(policy, e.Kind == entry.Absent, loaded); deadline < e.Deadline {
		e.Deadline, e.RefreshAt = deadline, 0
		if e.Kind != entry.Absent {
			e.RefreshAt = refreshTime(policy, loaded, deadline)
		}
	}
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
