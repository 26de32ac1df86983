package flight

import (
	"container/list"
	"context"
	"slices"
	"time"
)

// FirstPause is how long an attempt runs before it can be taken for hung.
const FirstPause = time.Second

type status uint8

const (
	created   status = iota
	queued           // it waits for a slot
	admitted         // it has a slot, or needs none
	running          // its loader has been called
	cancelled        // its loader has been told to return
	ended
)

// Terms say how an attempt runs.
type Terms struct {
	Detached bool // on a goroutine of its own, and not on its caller's
	Exempt   bool // without a slot
}

// Attempt is one call of a loader, for one or more flights.
type Attempt[W, A any] struct {
	Flights []*Flight[W, A] // fixed once it is admitted
	terms   Terms

	// The Table's mutex guards the rest.
	status    status
	place     *list.Element // in the queue, or among the running
	verdict   chan error    // while it is queued
	starvesAt time.Time     // when it will have waited there for half its limit
	turn      chan struct{} // while it is a batch that waits for its turn
	batch     bool          // it counts in Table.batches
	began     time.Time
	cancel    context.CancelFunc
}

// NewAttempt returns the first attempt of flights. It must be ended with End.
func (t *Table[W, A]) NewAttempt(flights []*Flight[W, A], terms Terms) *Attempt[W, A] {
	a := &Attempt[W, A]{Flights: flights, terms: terms}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range flights {
		f.first = a
	}
	return a
}

// Retry returns another attempt, already admitted, for those of flights that seem
// to hang. It returns nil if none does, or if no slot is free.
func (t *Table[W, A]) Retry(flights []*Flight[W, A], terms Terms) *Attempt[W, A] {
	t.mu.Lock()
	defer t.mu.Unlock()
	var hung []*Flight[W, A]
	now := time.Now()
	for _, f := range flights {
		if f.phase == loading && f.inVain && !now.Before(f.retryAt) {
			hung = append(hung, f)
		}
	}
	if hung == nil {
		return nil
	}
	a := &Attempt[W, A]{Flights: hung, terms: terms}
	if !t.tryAdmit(a) {
		return nil
	}
	for _, f := range hung {
		f.inVain, f.pause = false, 2*f.pause
		f.retryAt = now.Add(f.pause)
		f.attempts++
	}
	return a
}

// Begin is called just before a's loader, for those of its flights that are still
// to be loaded. It returns the clock for the proof of their answers. The Table
// calls cancel if it needs the slot, or is closed.
func (t *Table[W, A]) Begin(a *Attempt[W, A], flights []*Flight[W, A], leaseOf func(*W) uint64, cancel context.CancelFunc) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	began := t.Tick()
	a.Flights, a.status, a.began, a.cancel = flights, running, time.Now(), cancel
	a.place = t.running.PushBack(a)
	for _, f := range flights {
		if f.phase == preparing {
			f.phase, f.attempts = loading, 1
			f.pause, f.retryAt = FirstPause, a.began.Add(FirstPause)
		}
		if f.phase == loading {
			f.proof = Proof{Began: began, Lease: leaseOf(&f.Work)}
		}
	}
	if t.closed {
		cancel()
	}
	t.reclaim()
	return began
}

// Decides is called once for each flight of an attempt that has a result. The
// first success decides a flight, and a failure only if no other attempt runs.
// Whoever decides a flight must land it.
func (t *Table[W, A]) Decides(f *Flight[W, A], succeeded bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	f.attempts--
	if f.phase != loading || !succeeded && f.attempts > 0 {
		return false
	}
	f.phase = answered
	return true
}

// expendable reports whether a's slot is better spent on another load: nobody
// waits for it, or it seems to hang and those who asked for it have left.
func (a *Attempt[W, A]) expendable(now time.Time) bool {
	if !a.terms.Detached || a.terms.Exempt {
		return false
	}
	hung := now.Sub(a.began) >= FirstPause
	return !slices.ContainsFunc(a.Flights, func(f *Flight[W, A]) bool {
		if hung {
			return f.phase == loading && f.founders > 0
		}
		return f.phase == loading && f.waiters > 0
	})
}
