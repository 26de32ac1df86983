package cache

import (
	"bytes"
	"context"
	"slices"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/local"
	"github.com/bestby-go/bestby/internal/report"
)

// copies connects reads to the local tier. Its methods do nothing if there is no tier.
type copies struct {
	cache *Cache
	fence *local.Fence
	tier  *local.Tier // or nil
}

func (p *copies) init(c *Cache, fence *local.Fence) {
	p.cache, p.fence = c, fence
	config := c.config.Local
	if config.Size == 0 {
		return
	}
	config.Topics = []string{c.config.Space.Topic(), c.config.Space.TagTopic()}
	config.Lost = func(err error) {
		c.report.Warn("invalidations cannot be heard, so the local tier is bypassed", err)
	}
	p.tier = local.Open(c.config.Backend, fence, config)
}

func (p *copies) close() {
	if p.tier != nil {
		p.tier.Close()
	}
}

// serves reports whether a call may be answered from the tier. One inside a loader may
// not: the tier can lag a little, and the loader's result is stored for a whole lifetime.
func (p *copies) serves(call *Call) bool {
	return p.tier != nil && call.scope == nil && !call.direct && !p.cache.bypass.Load()
}

// Local answers a key from the local tier, if it can.
func (c *Cache) Local(ctx context.Context, call *Call, name []byte, o *Outcome) bool {
	p := &c.copies
	if !p.serves(call) {
		return false
	}
	if c.sampler.waits() && !c.keyspace.SkipsReads(string(name)) {
		return false // the audit needs a hit on the backend
	}
	// Ask about the markers first. Otherwise another caller could read them just after the
	// Get, and so make them trusted while it drops this very copy.
	now := p.fence.Now()
	trusted := c.markers.trusted(now)
	kept := p.tier.Get(name, now)
	if kept != nil && !trusted { // rare: they are read in the background
		share, cancel := withLimit(ctx, c.backendShare(ctx))
		defer cancel()
		if !c.markers.read(share, &keyspace.Batch{}) {
			return false
		}
		kept = p.tier.Get(name, p.fence.Now())
	}
	if kept == nil {
		return false
	}
	p.answer(o, kept)
	c.report.Count(report.LocalHit, 1)
	c.countOutcome(ctx, o)
	return true
}

func (p *copies) answer(o *Outcome, kept *local.Copy) {
	o.Value, o.Shared = kept.Value.Decoded, kept.Value.Decoded != nil
	o.Absent, o.payload = kept.Value.Absent, kept.Value.Payload
	p.cache.decode(o)
}

func (p *copies) ticket() (ticket local.Ticket) {
	if p.tier != nil {
		ticket = p.tier.Ticket()
	}
	return ticket
}

// update makes the tier agree with w's outcome: it keeps only what the backend has.
// If the backend and the database are both down, it answers w with the last good value.
func (p *copies) update(ctx context.Context, r *Read, w *Want, ticket local.Ticket) {
	if p.tier == nil || r.call.direct {
		return
	}
	if w.twin != nil {
		return // the twin has updated the tier; only it knows where the outcome came from
	}
	o := &w.Outcome
	switch {
	case o.down && o.Err != nil && ctx.Err() == nil:
		if kept := p.lastGood(r, w); kept != nil {
			p.cache.warnOfStale(o.Err)
			p.tier.Pause(kept, failurePause)
			p.answerStale(w, kept)
		}
	case o.down || w.seen.state == entry.Down || ctx.Err() != nil && o.Err != nil:
		// Nothing new is known of the entry.
	case o.entry == nil || o.Err != nil:
		p.tier.Remove(w.Query.Name)
	case w.seen.state == entry.Bypassed:
		// Another caller's load has stored the entry, but an invalidation of it may be owed.
	case w.flight != nil && w.role == follows && len(w.Query.Tags) > 0:
		// A tag may have been invalidated after the lease, but before this ticket. The
		// fill succeeds all the same, so only the leader's ticket proves anything.
	case o.entry.Derived(len(w.Query.Tags)) && o.entry != &w.seen.cell.Entry:
		// The same is true of a basis, until this caller's own lookup has checked it.
		p.tier.Remove(w.Query.Name)
	default:
		p.keep(w, ticket)
	}
}

func (p *copies) keep(w *Want, ticket local.Ticket) {
	c, o := p.cache, &w.Outcome
	value := local.Value{Absent: o.Absent}
	from := local.Source{Key: w.Query.Name, FreshUntil: o.freshUntil(), StaleUntil: o.staleUntil()}
	from.EndedBy = slices.Concat(w.Query.Tags, []string{c.markers.key})
	if o.entry.Derived(len(w.Query.Tags)) {
		names, spaces := w.basisKeys()
		topics := make([]string, len(names))
		for i, name := range names {
			topics[i] = entry.TopicOf(name)
		}
		p.tier.Hear(topics)
		from.EndedBy = append(from.EndedBy, names...)
		for _, space := range spaces {
			from.EndedBy = append(from.EndedBy, space.Marker())
		}
		from.StaleUntil = min(from.StaleUntil, w.seen.validity.StaleUntil)
	}
	switch {
	case o.Absent:
	case c.config.Clones:
		value.Decoded, from.Bytes, o.Shared = o.Value, c.config.Plan.Size(o.Value), true
	default:
		value.Payload, from.Bytes = bytes.Clone(o.payload), len(o.payload) // or it would pin its whole batch
	}
	p.tier.Put(value, ticket, from)
	c.markers.keepTrustedFor(c.config.Local.MaxAge)
}

func (p *copies) lastGood(r *Read, w *Want) *local.Copy {
	if !p.serves(&r.call) {
		return nil
	}
	return p.tier.LastGood(w.Query.Name)
}

func (p *copies) answerStale(w *Want, kept *local.Copy) {
	w.Outcome = Outcome{Stale: true, down: true}
	p.answer(&w.Outcome, kept)
}

// answerPaused answers the wants whose load has just failed during an outage of the
// backend, and returns the others.
func (p *copies) answerPaused(r *Read, wants []*Want) []*Want {
	return slices.DeleteFunc(wants, func(w *Want) bool {
		if w.seen.state != entry.Down {
			return false
		}
		kept := p.lastGood(r, w)
		if kept == nil || !p.tier.Paused(kept) {
			return false
		}
		p.answerStale(w, kept)
		return true
	})
}
