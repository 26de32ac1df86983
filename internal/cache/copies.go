package cache

import (
	"bytes"
	"context"
	"slices"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/local"
)

type ticket = local.Ticket

// decodeSeen gives an item's view its value, and reports whether the payload fits V.
func (c *Cache) decodeSeen(it *Item) bool {
	v, name := &it.seen, it.Query.Name
	known := false
	if v.decoded == nil && c.memo != nil {
		v.decoded, known = c.memo.Get(name, &v.cell.Entry)
		v.shared = v.decoded != nil
	}
	if v.decoded != nil {
		return true
	}
	value, err := c.config.Values.Decode(v.cell.Payload)
	if err != nil {
		return false
	}
	v.decoded = value
	if c.memo != nil && (known || c.memo.Wants()) {
		c.memo.Put(name, &v.cell.Entry, value, c.config.Plan.Size(value))
		v.shared = true
	}
	return true
}

// updateLocal makes the local tier agree with the backend: it keeps only what is
// there. If the backend and the database are both down, it has the last good value.
func (c *Cache) updateLocal(ctx context.Context, r *Read, it *Item, ticket ticket) {
	a := &it.Answer
	switch {
	case a.down && a.Err != nil && ctx.Err() == nil:
		if kept := c.lastGood(r, it); kept != nil {
			c.warnOfStale(a.Err)
			c.local.Pause(kept, failurePause)
			c.answerStale(it, kept)
		}
	case a.down || it.seen.state == entry.Down || ctx.Err() != nil && a.Err != nil:
		// Nothing new is known of the entry.
	case a.source == nil || a.Err != nil:
		c.local.Remove(it.Query.Name)
	case it.joined && len(it.Query.Tags) > 0:
		// A tag may have been invalidated after the lease, but before this ticket. The
		// fill succeeds all the same, so only the leader's ticket proves anything.
	case a.source.Derived(len(it.Query.Tags)) && !it.answeredByLookup():
		c.local.Remove(it.Query.Name) // the same holds of its basis, until a hit has checked that
	default:
		c.keep(it, ticket)
	}
}

func (c *Cache) keep(it *Item, ticket ticket) {
	a := &it.Answer
	value := local.Value{Absent: a.Absent}
	from := local.Source{Key: it.Query.Name, FreshUntil: a.FreshUntil, StaleUntil: a.staleUntil}
	from.Tags = slices.Concat(it.Query.Tags, []string{c.markers.key})
	if it.answeredByLookup() && it.hasBasis() {
		// The copy goes with an invalidation of anything that it was built from.
		names, markers := it.basisKeys()
		topics := make([]string, len(names))
		for i, name := range names {
			topics[i] = entry.TopicOf(name)
		}
		c.local.Hear(topics)
		from.Tags = slices.Concat(from.Tags, names, markers)
		from.FreshUntil = min(from.FreshUntil, it.seen.basisUntil)
	}
	switch {
	case a.Absent:
	case c.config.Plan.Copyable():
		value.Decoded, from.Bytes, a.Shared = a.Value, c.config.Plan.Size(a.Value), true
	default:
		value.Payload, from.Bytes = bytes.Clone(a.payload), len(a.payload) // or it would pin its whole batch
	}
	c.local.Put(value, ticket, from)
}

func (c *Cache) lastGood(r *Read, it *Item) *local.Copy {
	if !c.usesLocal(&r.call) {
		return nil
	}
	return c.local.LastGood(it.Query.Name)
}

func (c *Cache) answerStale(it *Item, kept *local.Copy) {
	it.Answer = Answer{Stale: true, down: true}
	c.answerFromCopy(&it.Answer, kept)
}

// withoutPaused answers the items whose load has just failed during an outage of
// the backend, and returns the others.
func (c *Cache) withoutPaused(r *Read, items []*Item) []*Item {
	return slices.DeleteFunc(items, func(it *Item) bool {
		if it.seen.state != entry.Down {
			return false
		}
		kept := c.lastGood(r, it)
		if kept == nil || !c.local.Paused(kept) {
			return false
		}
		c.answerStale(it, kept)
		return true
	})
}
