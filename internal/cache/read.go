package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/invalidate"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/report"
)

// This file is a read, from top to bottom. Package aside calls Begin, then Local
// for each key, and then Read for the keys that are left.

// ErrMiss is aside.ErrMiss.
var ErrMiss = errors.New("bestby: nothing is cached")

// Begin starts a call. The loader is for Get.
func (c *Cache) Begin(ctx context.Context, mode Mode, loader Loader) (Call, error) {
	call := Call{mode: mode, loader: loader, scope: scopeOf(ctx)}
	call.afresh = call.scope != nil && call.scope.afresh
	call.direct = call.afresh || mode != Load && invalidate.InWrite(ctx)
	err := c.Usable(ctx)
	if err != nil {
		c.track(ctx, &call, "", &Answer{Err: err})
	}
	return call, err
}

// usesLocal is false inside a loader: the tier may lag a few milliseconds, and
// the loader's result would be stored for a whole lifetime.
func (c *Cache) usesLocal(call *Call) bool {
	return c.local.Enabled() && call.scope == nil && !call.direct && !c.bypass.Load()
}

// Local answers a key from the local tier, if it can.
func (c *Cache) Local(ctx context.Context, call *Call, name []byte, a *Answer) bool {
	if !c.usesLocal(call) {
		return false
	}
	if c.sampling.Load() != nil && !c.keyspace.SkipsReads(string(name)) {
		return false // an audit waits for a hit on the backend
	}
	now := c.local.Now()
	kept := c.local.Get(name, now)
	if kept != nil && c.markers.due(now) {
		share, cancel := withLimit(ctx, c.backendShare(ctx))
		defer cancel()
		if !c.readMarkers(share, &keyspace.Batch{}) {
			return false
		}
		kept = c.local.Get(name, c.local.Now())
	}
	if kept == nil {
		return false
	}
	c.answerFromCopy(a, kept)
	c.report.Count(report.LocalHit, 1)
	if a.Absent {
		c.report.Count(report.Absent, 1)
	}
	return true
}

// Read answers every item of r.
func (c *Cache) Read(ctx context.Context, r *Read) {
	for i := range r.Items {
		r.pending = append(r.pending, &r.Items[i])
	}
	if r.call.scope.repeats(c, r.Items) {
		fail(r.pending, ErrCycle)
		c.track(ctx, &r.call, "", &Answer{Err: ErrCycle})
		return
	}
	// The ticket comes first. An answer is only as fresh as start, and must not be
	// kept as if it were newer.
	var ticket ticket
	if c.local.Enabled() {
		ticket = c.local.Ticket()
	}
	r.start = c.flights.Now()

	misses, guessed := r.pending, c.guessMissing(r)
	if !guessed {
		misses = c.lookup(ctx, r, misses)
		c.countLookups(r)
	}
	if r.call.mode == Peek {
		c.declineLoads(ctx, misses)
	} else {
		for batch := range slices.Chunk(distinct(misses), c.batchSize(r.call.mode)) {
			c.resolve(ctx, r, batch)
		}
		if guessed {
			c.countLookups(r) // only now is it known
		}
		c.refreshDue(ctx, r)
	}

	for i := range r.Items {
		c.handOver(ctx, r, &r.Items[i], ticket)
	}
}

// lookup asks the backend, answers the items that need no load, and returns the others.
func (c *Cache) lookup(ctx context.Context, r *Read, items []*Item) []*Item {
	if r.call.direct {
		for _, it := range items {
			it.seen.state, it.alone = entry.Held, true
		}
		return items
	}
	share, cancel := withLimit(ctx, c.backendShare(ctx))
	defer cancel()
	c.observe(share, &r.batch, items)
	return slices.DeleteFunc(items, func(it *Item) bool { return c.answerFromView(r, it) })
}

// answerFromView reports whether what the backend holds answers it.
func (c *Cache) answerFromView(r *Read, it *Item) bool {
	stale := it.seen.state == entry.Failing && r.call.mode != Peek
	if !it.seen.state.Fresh() && !stale {
		return false
	}
	it.Answer = it.seen.answer()
	it.Answer.Stale = stale
	if it.answered = it.Answer.Absent || c.decodeSeen(it); it.answered {
		it.Answer.Value, it.Answer.Shared = it.seen.decoded, it.seen.shared
	} else {
		it.Answer, it.seen.state = Answer{}, entry.Missing // another version wrote it
	}
	return it.answered
}

// resolve gets an answer for each item that missed. It boards a flight for each,
// leads those that are new, and waits for them all. A flight can end with no answer
// that is fresh for this caller; then the item is looked up again.
func (c *Cache) resolve(ctx context.Context, r *Read, items []*Item) {
	for len(items) > 0 {
		if err := c.Usable(ctx); err != nil {
			fail(items, err)
			return
		}
		if items = c.withoutPaused(r, items); len(items) == 0 {
			return
		}
		seats := c.board(r, items)
		c.lead(ctx, r, items, seats)
		items = c.await(ctx, r, items, seats)
		if len(items) > 0 && c.Usable(ctx) == nil {
			items = c.lookup(ctx, r, items)
		}
	}
}

// run takes a job from its slot to its answers. Get calls it, and Load starts it.
func (c *Cache) run(ctx context.Context, j *job) {
	if err := c.flights.Admit(ctx, j.attempt, c.config.LoadTimeout); err != nil {
		c.refuse(ctx, j, err)
		return
	}
	j.flights = j.attempt.Flights
	if j.purpose != retrying {
		c.takeLeases(ctx, j) // after the slot, so that nobody holds a lease that it cannot work on
	}
	if len(j.flights) == 0 {
		c.flights.End(j.attempt)
		return
	}
	if j.purpose == refreshing {
		c.report.Count(report.Refresh, len(j.flights))
	}
	c.load(ctx, j) // which ends by calling conclude
}

// handOver makes an item ready for its caller.
func (c *Cache) handOver(ctx context.Context, r *Read, it *Item, ticket ticket) {
	if it.twin != nil {
		it.Answer = it.twin.Answer
	}
	a := &it.Answer
	c.decode(a)
	c.track(ctx, &r.call, it.Query.Name, a)
	if c.local.Enabled() && !r.call.direct {
		c.updateLocal(ctx, r, it, ticket)
	}
	if a.Absent {
		c.report.Count(report.Absent, 1)
	}
	if a.Stale {
		c.report.Count(report.Stale, 1)
		markStale(ctx)
	}
}

func (c *Cache) countLookups(r *Read) {
	hits := 0
	for i := range r.Items {
		v := &r.Items[i].seen
		if v.state.Fresh() {
			hits++
		}
		c.missScore.note(v.cell.Found() || v.state != entry.Missing)
	}
	c.report.Count(report.Hit, hits)
	c.report.Count(report.Miss, len(r.Items)-hits)
	c.offerSample(r)
}

func (c *Cache) declineLoads(ctx context.Context, misses []*Item) {
	for _, it := range misses {
		switch {
		case ctx.Err() != nil:
			it.Answer.Err = ctx.Err()
		case it.seen.state == entry.Down:
			it.Answer.Err = fmt.Errorf("%w: %w", ErrMiss, keyspace.ErrUnavailable)
		default:
			it.Answer.Err = ErrMiss
		}
	}
}

// batchSize is how many misses of one call are resolved at a time.
func (c *Cache) batchSize(mode Mode) int {
	if mode == Load && c.config.BatchLoader == nil {
		return c.config.MaxLoads // each key needs a slot
	}
	return c.maxBatch()
}

func (c *Cache) maxBatch() int {
	if limit := c.nestedBatch.Load(); limit > 0 {
		return int(min(limit, int64(c.config.MaxBatch)))
	}
	return c.config.MaxBatch
}

// distinct leaves out each item whose key an earlier one has.
func distinct(items []*Item) []*Item {
	if len(items) < 2 {
		return items
	}
	first := make(map[string]*Item, len(items))
	return slices.DeleteFunc(items, func(it *Item) bool {
		if it.twin = first[it.Query.Name]; it.twin == nil {
			first[it.Query.Name] = it
		}
		return it.twin != nil
	})
}

func fail(items []*Item, err error) {
	for _, it := range items {
		it.Answer = Answer{Err: err}
	}
}
