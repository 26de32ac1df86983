package cache

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
)

// This file is how a read inside a loader waits, without a deadlock and without
// repeating a slow query.
//
// Each depth of nesting has its own slots, so a load waits only for deeper ones. But a
// nested read also waits for other callers' loads, and those can wait for its own:
//
//  1. The load of A reads B, and waits for another caller's load of B.
//  2. That load reads A, and waits for the first.
//
// So a load whose nested read has waited for nestedWait gives way: it gives up its leases,
// and lets go of the nested reads that wait for it. They load its keys themselves, inside
// their own scopes, where a true cycle shows as ErrCycle. A load that waits for nobody
// never gives way, however slow its query is.
const nestedWait = time.Second

// ErrCycle is aside.ErrCycle.
var ErrCycle = errors.New("bestby: a loader reads the key that it is loading")

// A scope is a loader's context. A read that finds one in its own context is nested.
type scope struct {
	context.Context
	load  *load
	ended atomic.Bool // the loader has returned; a context can outlive that

	mu   sync.Mutex
	read readSet
}

type scopeKey struct{}

func (s *scope) enter(ctx context.Context, l *load) context.Context {
	s.Context, s.load = ctx, l
	return s
}

// Value implements [context.Context].
func (s *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// outer returns the scope of the loader that started s's load, or nil.
func (s *scope) outer() *scope { return s.load.call.scope }

// scopeOf returns the innermost scope of ctx that has not ended, or nil.
func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	for s != nil && s.ended.Load() {
		s = s.outer()
	}
	return s
}

// loadsKeysOf reports whether s is under way, for the same entries as c has.
func (s *scope) loadsKeysOf(c *Cache) bool {
	own := s.load.cache
	return own.config.Space == c.config.Space && own.commons == c.commons && !s.ended.Load()
}

// flightFor returns the flight for which s, or a scope around it, is loading a key, or
// nil. S may be nil.
func (s *scope) flightFor(c *Cache, name string) *flight {
	for ; s != nil; s = s.outer() {
		if !s.loadsKeysOf(c) {
			continue
		}
		if i := slices.IndexFunc(s.load.flights, func(f *flight) bool { return f.query.Name == name }); i >= 0 {
			return s.load.flights[i]
		}
	}
	return nil
}

// isRepeatedBy reports whether r asks for all the keys of s, or of a scope around it.
// A batch loader that reads only some of its keys is no cycle: the sets get smaller.
func (s *scope) isRepeatedBy(r *Read) bool {
	for ; s != nil; s = s.outer() {
		if len(s.load.flights) > len(r.Wants) || !s.loadsKeysOf(r.cache) {
			continue
		}
		asked := make(map[string]bool, len(r.Wants))
		for i := range r.Wants {
			asked[r.Wants[i].Query.Name] = true
		}
		if !slices.ContainsFunc(s.load.flights, func(f *flight) bool { return !asked[f.query.Name] }) {
			return true
		}
	}
	return false
}

// waitingLoads returns the load of s, and the loads around it that wait for that.
func (s *scope) waitingLoads() iter.Seq[*load] {
	return func(yield func(*load) bool) {
		for at := s; at != nil && !at.ended.Load() && yield(at.load); at = at.outer() {
			if at.load.purpose == forRefresh && at.load.call.mode == Load {
				return // it runs in the background
			}
		}
	}
}

// giveWay is for a scope whose read has waited too long. Its load, and those around it,
// still finish for their own callers, but store nothing.
func (s *scope) giveWay() {
	for l := range s.waitingLoads() {
		var returned []replacement
		for _, f := range l.flights {
			if !f.gaveWay.Swap(true) && f.ownsLease() {
				returned = append(returned, replacement{flight: f, entry: f.lease.previous()})
			}
		}
		if returned != nil {
			l.cache.replaceLeasesLater(returned)
		}
	}
}

// giveWayLater is giveWay after nestedWait, unless stop is called first.
func (s *scope) giveWayLater() (stop func() bool) { return time.AfterFunc(nestedWait, s.giveWay).Stop }

// isRetrying reports whether s's loader runs because an earlier load seems to hang.
func (s *scope) isRetrying() bool {
	for l := range s.waitingLoads() {
		if l.purpose == forRetry {
			return true
		}
	}
	return false
}

// mayFollowNested reports whether a nested read may wait for f.
func (r *Read) mayFollowNested(f *flight) bool {
	if f.gaveWay.Load() {
		return false
	}
	// A shallower slot may be one that the loaders around r have, or wait for.
	needsSlot := f.phase == preparing && f.seen.state != entry.Leased && (f.load == nil || f.load.claim.Waiting())
	return !needsSlot || f.depth >= r.call.depth
}

// checkNestedWait is called regularly while a nested read waits for wants.
func (r *Read) checkNestedWait(wants []*Want, waited time.Duration) {
	t, waitsForOthers := &r.cache.flights, false
	// The caller that timed out waited for the outer flight, so only that one knows of it.
	passOnTimeout := waited == 0 && r.call.scope.isRetrying()
	t.mu.Lock()
	for _, w := range wants {
		f := w.flight
		switch {
		case w.answered || f.phase >= decided:
		case w.role == follows && f.gaveWay.Load():
			w.letGo = true
		case w.role != loads || f.gaveWay.Load(): // another caller's retry may be what waits
			waitsForOthers = true
			f.hang.waiterTimedOut = f.hang.waiterTimedOut || passOnTimeout
		}
	}
	t.mu.Unlock()
	if waitsForOthers && waited >= nestedWait {
		r.call.scope.giveWay()
	}
}

// A batch loader may read one of its own keys, such as the parent of a folder. The nested
// read cannot wait for the batch, and cannot lease the key either. So its flight borrows
// the batch's lease, and fills that if it succeeds.

// skipCarriedValue is for a refresh, whose leases carry the previous values. A nested
// read must not take one of those: the batch is about to replace it.
func (r *Read) skipCarriedValue(w *Want) {
	if !w.seen.state.IsHit() || w.seen.cell.Kind != entry.Lease || w.seen.foreign != nil || r.call.mode == Peek {
		return
	}
	if f := r.call.scope.flightFor(r.cache, w.Query.Name); f != nil && f.lease.cell.Token == w.seen.cell.Token {
		w.seen.state = entry.Leased
	}
}

// borrowLease gives f the lease of an enclosing flight, if its leader saw that in force.
func (f *flight) borrowLease(c *Cache, enclosing *flight) bool {
	if enclosing == nil || enclosing.load.cache != c || !enclosing.lease.taken() {
		return false
	}
	if enclosing.lease.cell.Token != f.seen.leaseToken() {
		return false
	}
	f.lease, f.lender = enclosing.lease, cmp.Or(enclosing.lender, enclosing)
	return true
}

// ownsLease reports whether f has a lease that it did not borrow.
func (f *flight) ownsLease() bool { return f.lease.taken() && f.lender == nil }

// A nestedFill is what was stored under a lease that was borrowed.
type nestedFill struct {
	outcome Outcome
	began   uint64 // the flights' clock when its load began
}

// tellLender notes that l has stored o, if that was under a borrowed lease.
func (l *load) tellLender(o *Outcome) {
	if lender := o.flight.lender; lender != nil {
		lender.nestedFill.Store(&nestedFill{outcome: *o, began: l.clock})
	}
}

// adoptNestedFill is for an outcome whose lease is gone. If a later load has filled
// that, o becomes what was stored. A loader around l can then depend on it.
func (l *load) adoptNestedFill(o *Outcome) {
	filled := cmp.Or(o.flight.lender, o.flight).nestedFill.Load()
	if filled == nil || filled.began < l.clock || o.Err != nil {
		return
	}
	own := *o
	*o = filled.outcome
	o.flight, o.marker, o.Value = own.flight, own.marker, nil // each caller decodes its own
}
