package cache

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/admit"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/task"
)

// This file lets the callers in one process share one answer for each key. A want that
// missed joins its key's flight, leads that if it is new, waits, and leaves with the
// answer if that is fresh for it. The leader gets the answer from a load (load.go), or by
// polling if another process has the lease.

const (
	// A poll comes after a fraction of the time that the flight has waited. So it ends
	// soon after a quick load, and asks rarely during a slow one.
	pollFraction = 16
	minPoll      = time.Millisecond
	maxPoll      = 250 * time.Millisecond
)

// errLeaseGone is the outcome of a poll whose lease went and left no value: that load
// failed or took too long, or a Delete removed its lease. No caller gets this error.
var errLeaseGone = errors.New("another process's lease has ended without a value")

type phase uint8

const (
	preparing phase = iota // it waits for a slot, a lease, or another process's load
	loading                // a loader has been called
	decided                // the outcome is known, and is being stored
	finished               // it is over, with or without an outcome
)

// A flight gets one outcome for one key, for all the callers that may share it.
type flight struct {
	// The leader sets these, except lease, which the first load sets. They are read-only
	// once the flight is loading.
	query      Query
	seen       view
	sawBackend bool                                  // the leader's key was neither held nor down
	link       func(context.Context) context.Context // from the Observer, or nil
	lease      lease
	depth      int           // of its leader's call
	unshared   bool          // no other caller may join it, or its load
	done       chan struct{} // closed when it is finished

	// These are for loaders that read a Cache (nested.go).
	gaveWay    atomic.Bool
	lender     *flight // whose lease it has borrowed, or nil
	nestedFill atomic.Pointer[nestedFill]

	// The table's mutex guards the rest.
	phase   phase
	load    *load // its first; nil while it polls
	running int   // its loaders that have not returned; more than one if the first hangs
	proof   proof // of the outcome, or else of the latest load
	outcome Outcome
	offered bool    // outcome is set
	next    *flight // where its callers went if they got no answer

	waiters      int
	earlyWaiters int  // those that came before the load began
	hang         hang // slow.go
}

// A proof says for which callers an outcome is fresh.
type proof struct {
	began    uint64    // the clock when the load, or the poll that answered, began
	lease    uint64    // the token of the lease under which it was loaded, or 0
	deadline time.Time // of the value; zero if it has none
}

// covers reports whether an outcome is fresh for a caller that started at a time on the
// clock, and saw a view. Sharing by key alone would not be:
//
//  1. A load begins, and reads the old row.
//  2. Another process changes the row and deletes the key.
//  3. A caller arrives here, joins the load, and gets the old row.
//
// So the load must have begun after the caller did. Or else the caller must have seen
// the load's lease still in force, which a delete would have removed, and must have
// come before the value's deadline.
func (p proof) covers(start uint64, seen *view) bool {
	if p.began > start {
		return true
	}
	sawLease := p.lease != 0 && p.lease == seen.leaseToken()
	return sawLease && (p.deadline.IsZero() || seen.at.Before(p.deadline))
}

// A waiter is a want's part in its flight.
type waiter struct {
	flight    *flight // the last that it joined
	role      role
	early     bool // it came before the load began
	letGo     bool // its flight has given way (nested.go)
	sharing   sharing
	enclosing *flight // for which the loader that makes this call loads the same key
}

type role uint8

const (
	follows role = iota // another caller leads the flight
	loads
	polls
)

// sharing says whose loads a want may wait for.
type sharing uint8

const (
	sharesAll     sharing = iota
	sharesLocally         // those of this process, but not another's
	sharesNothing
)

// flightTable is the flights of one Cache, and the slots of their loads.
type flightTable struct {
	cache *Cache

	// clock orders events within the process. A caller notes it before its first
	// lookup; a load or a poll advances it before it begins.
	clock atomic.Uint64

	mu     sync.Mutex
	newest map[string]*flight // for each key
	slots  []*admit.Slots     // for each depth of nesting
	closed bool
}

func (t *flightTable) init(c *Cache) {
	t.cache, t.newest = c, map[string]*flight{}
}

func (t *flightTable) slotsLocked(depth int) *admit.Slots {
	for len(t.slots) <= depth {
		slots := admit.New(t.cache.config.MaxLoads, &t.mu)
		if t.closed {
			slots.Close()
		}
		t.slots = append(t.slots, slots)
	}
	return t.slots[depth]
}

func (t *flightTable) now() uint64 { return t.clock.Load() }

// tick returns a time later than every earlier one.
func (t *flightTable) tick() uint64 { return t.clock.Add(1) }

func (r *Read) newFlight(w *Want) *flight {
	return &flight{
		query:      w.Query,
		seen:       w.seen,
		sawBackend: w.seen.state.UsesBackend(),
		depth:      r.call.depth,
		unshared:   w.sharing == sharesNothing,
		done:       make(chan struct{}),
	}
}

// join puts each want on its key's flight, or on a new one that it leads.
func (r *Read) join(wants []*Want) {
	t := &r.cache.flights
	for _, w := range wants {
		if w.enclosing = r.call.scope.flightFor(r.cache, w.Query.Name); w.enclosing != nil {
			w.sharing = sharesNothing // it would wait for the loader that makes this call
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range wants {
		f := r.flightToFollowLocked(w)
		w.role = follows
		if f == nil {
			f = r.flightToLeadLocked(w)
		} else if f.load != nil {
			f.load.slots.Prefer(&f.load.claim)
		}
		if w.flight != nil && w.sharing != sharesNothing {
			w.flight.next = f
		}
		w.flight, w.early, w.letGo = f, f.phase == preparing, false
		f.countWaiter(w, +1)
	}
}

// flightToFollowLocked returns nil if w must lead a flight of its own.
func (r *Read) flightToFollowLocked(w *Want) *flight {
	if w.sharing == sharesNothing {
		return nil
	}
	// Callers that left a flight together stay together, even if their next flight
	// finishes before the last of them has woken.
	if w.flight != nil {
		if next := w.flight.next; next != nil && next.offered && next.proof.covers(r.start, &w.seen) {
			return next
		}
	}
	if f := r.cache.flights.newest[w.Query.Name]; f != nil && r.shouldFollow(f, w) {
		return f
	}
	return nil
}

func (r *Read) shouldFollow(f *flight, w *Want) bool {
	switch {
	case r.call.scope != nil && !r.mayFollowNested(f):
		return false
	case f.phase == preparing:
		return true // its load is yet to begin, and so will be fresh
	case f.proof.covers(r.start, &w.seen):
		return true
	case f.proof.lease != 0:
		return false // w did not see f's lease in force, so a Delete may have removed it
	default:
		// f has no lease, so its outcome will be of no use to w. But if w would get no
		// lease either, it waits its turn, and the database sees one query at a time.
		// That is so if w's key is held or down, and likely if the server refused f's lease.
		return !w.seen.state.UsesBackend() || f.sawBackend
	}
}

func (r *Read) flightToLeadLocked(w *Want) *flight {
	f := r.newFlight(w)
	switch {
	case w.seen.state != entry.Leased, f.borrowLease(r.cache, w.enclosing):
		w.role = loads
	case w.sharing == sharesAll:
		w.role = polls
	default:
		w.role, f.seen.state = loads, entry.Bypassed // beside that lease, and without storing
	}
	if !f.unshared {
		r.cache.flights.newest[w.Query.Name] = f
	}
	return f
}

func (f *flight) countWaiter(w *Want, change int) {
	f.waiters += change
	if w.early {
		f.earlyWaiters += change
	}
}

// lead starts the flights that wants lead. Polls run in the background, so that a batch
// loads its own keys while it waits for those that other processes load.
func (r *Read) lead(ctx context.Context, wants []*Want) {
	var toLoad, toPoll []*flight
	for _, w := range wants {
		switch w.role {
		case loads:
			toLoad = append(toLoad, w.flight)
		case polls:
			toPoll = append(toPoll, w.flight)
		case follows:
		}
	}
	if toPoll != nil {
		r.cache.flights.startPolling(toPoll)
	}
	if toLoad != nil {
		takeOwn(wants, r.startLoads(ctx, toLoad, forMiss))
	}
}

// takeOwn gives wants what the loader of their own Get returned. Both lists are in the
// same order, but some wants may have no outcome.
func takeOwn(wants []*Want, outcomes []Outcome) {
	for _, w := range wants {
		if len(outcomes) > 0 && outcomes[0].flight == w.flight {
			w.Outcome, w.answered, outcomes = outcomes[0], true, outcomes[1:]
		}
	}
}

// wait returns when the flight of each unanswered want has finished, or when the read
// must end. Meanwhile it loads keys again whose loads seem to hang.
func (r *Read) wait(ctx context.Context, wants []*Want) {
	var since, nextCheck time.Time
	for rest := wants; len(rest) > 0; {
		w := rest[0]
		if w.answered || w.letGo || isClosed(w.flight.done) {
			rest = rest[1:]
			continue
		}
		now := time.Now()
		if since.IsZero() {
			since = now
		}
		if !now.Before(nextCheck) {
			if r.call.scope != nil {
				r.checkNestedWait(rest, now.Sub(since))
			}
			r.retryHung(ctx, rest)
			nextCheck = time.Now().Add(hangCheckEvery)
			continue
		}

		select {
		case <-w.flight.done:
		case <-time.After(nextCheck.Sub(now)):
		case <-ctx.Done():
			return
		case <-r.cache.untilClosed().Done():
			return
		}
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// leave takes wants off their flights, and returns those that got no answer.
func (r *Read) leave(ctx context.Context, wants []*Want) (unanswered []*Want) {
	t := &r.cache.flights
	timedOut := ctx.Err() != nil // the timeout of a client or a proxy arrives as a cancellation
	t.mu.Lock()
	defer t.mu.Unlock()
	ownKeys := keysInFailedBatchesLocked(wants)
	for _, w := range wants {
		f := w.flight
		f.countWaiter(w, -1)
		if !w.answered && f.offered && f.proof.covers(r.start, &w.seen) {
			w.take(&f.outcome, ownKeys)
		}
		if timedOut && f.phase < decided {
			f.hang.waiterTimedOut = true
		}
	}
	dropUnwantedLoadsLocked(wants)
	return slices.DeleteFunc(wants, func(w *Want) bool { return w.answered })
}

// take answers w with an outcome that is fresh for it, unless that is of no use.
func (w *Want) take(o *Outcome, ownKeys map[*load]int) {
	switch {
	case errors.Is(o.Err, errLeaseGone):
		// If each process waited for the next lease too, the last of N would wait for
		// N failing loads.
		w.sharing = max(w.sharing, sharesLocally)
	case o.marker < w.seen.marker:
		// A Clear came after the load began. It leaves leases alone, so the proof
		// cannot show that.
	case o.mustRetry(ownKeys):
		// Another caller's key may have failed the batch, so try this caller's keys alone.
		w.sharing = sharesNothing
	case w.role != follows && o.Value != nil:
		w.Outcome, w.answered = *o, true
	case o.private:
		w.sharing = sharesNothing
	default:
		w.Outcome, w.answered = *o, true
		w.Outcome.Value = nil // that is the leader's; this caller decodes its own
	}
}

// dropUnwantedLoadsLocked is for wants that have left. If they were the last to wait for
// a load, that leaves the queue, or may be cancelled for its slot.
func dropUnwantedLoadsLocked(left []*Want) {
	var last *load
	for _, w := range left {
		if l := w.flight.load; l != nil && l != last && w.flight.phase < decided {
			l.slots.Withdraw(&l.claim)
			l.slots.Reclaim()
			last = l
		}
	}
}

// offerLocked gives f an outcome, which callers that leave early can take. Until f is
// finished, a later offer replaces it.
func (f *flight) offerLocked(o Outcome, p proof) {
	if f.phase != finished {
		f.phase, f.outcome, f.proof, f.offered = decided, o, p, true
	}
}

// finish ends flights, and so wakes their callers. Those that get no answer look again.
func (t *flightTable) finish(flights ...*flight) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.finishLocked(flights...)
}

func (t *flightTable) finishLocked(flights ...*flight) {
	for _, f := range flights {
		if f.phase == finished {
			continue
		}
		if t.newest[f.query.Name] == f {
			delete(t.newest, f.query.Name)
		}
		f.phase = finished
		close(f.done)
	}
}

// finishDesertedLocked finishes the flights that nobody waits for, and returns those
// that are still under way.
func (t *flightTable) finishDesertedLocked(flights []*flight) []*flight {
	return slices.DeleteFunc(flights, func(f *flight) bool {
		if f.waiters == 0 {
			t.finishLocked(f)
		}
		return f.phase == finished
	})
}

// cancelLoads cancels every load, now and from now on.
func (t *flightTable) cancelLoads() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, slots := range t.slots {
		slots.Close()
	}
}

func (t *flightTable) startPolling(flights []*flight) {
	if !t.cache.tasks.Go(func() { t.poll(flights) }) {
		t.finish(flights...)
	}
}

// poll rereads keys that another process has leased, until those loads end. It does
// that for all the callers in this process.
func (t *flightTable) poll(flights []*flight) {
	c, ctx, since := t.cache, t.cache.tasks.Context(), time.Now()
	for len(flights) > 0 && task.Sleep(ctx, max(minPoll, min(time.Since(since)/pollFraction, maxPoll))) {
		t.mu.Lock()
		flights = t.finishDesertedLocked(flights)
		t.mu.Unlock()

		wants := wantsFor(flights)
		// Advance the clock before the lookup. A caller that arrives during it may have
		// come after a delete that the lookup does not show.
		began := t.tick()
		c.lookUp(ctx, wants)

		overdue := time.Since(since)-leaseTime > c.config.LoadTimeout
		flights = flights[:0]
		for _, w := range wants {
			if !t.endPoll(w.flight, &w.seen, began, overdue) {
				flights = append(flights, w.flight)
			}
		}
	}
	t.finish(flights...)
}

// wantsFor returns a want for each flight, with which to look its key up again.
func wantsFor(flights []*flight) []*Want {
	wants := make([]*Want, len(flights))
	for i, f := range flights {
		wants[i] = &Want{Query: f.query, waiter: waiter{flight: f}}
	}
	return wants
}

// endPoll finishes f, unless the lease that it waits for is still in force.
func (t *flightTable) endPoll(f *flight, seen *view, began uint64, overdue bool) (ended bool) {
	awaited := f.seen.lease()
	outcome, p := Outcome{marker: seen.marker}, proof{began: began}
	switch {
	case seen.state.IsHit():
		if seen.cell.Kind != entry.Lease { // a fill keeps its lease's token
			p.lease, p.deadline = seen.cell.Token, seen.cell.Deadline.Time()
		}
		if t.cache.decodable(seen) {
			outcome.answerWith(seen)
		}
	case seen.leaseToken() == awaited.Token && !overdue:
		awaited.LeaseUntil = seen.lease().LeaseUntil
		return false
	case seen.state == entry.Down && !overdue:
		// Nothing is known of that load.
	case awaited.Shape != seen.shape && !overdue:
		// That load was for another version of the program.
	case entry.Now() < awaited.LeaseUntil:
		// The lease went before its time, so the process that had it did not just die.
		outcome.Err = errLeaseGone
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if outcome.entry != nil || outcome.Err != nil {
		f.offerLocked(outcome, p)
	}
	t.finishLocked(f)
	return true
}
