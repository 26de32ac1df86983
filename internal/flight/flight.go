// Package flight decides who shares which load, and which load runs next. It does
// no I/O.
//
// A flight gets one answer for one key, for all the callers that may share it. An
// attempt is one call of a loader, for one or more flights; it needs a slot. A
// flight has a second attempt only if its first seems to hang.
package flight

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"
)

type phase uint8

const (
	preparing phase = iota // it waits for a slot, a lease, or another process's load
	loading                // a loader has been called
	answered               // the answer is known, and is being stored
	landed                 // it is over, with or without an answer
)

// Table is the flights and the slots of one Cache. A flight carries a W, which is
// what its attempts need to know, and ends with an answer A.
type Table[W, A any] struct {
	// clock orders events within the process. A caller notes it before its first
	// read; a load or a poll advances it before it begins.
	clock atomic.Uint64

	mu      sync.Mutex
	flights map[string]*Flight[W, A] // the newest for each key
	closed  bool

	slots   int
	free    int       // of those
	queue   list.List // the attempts that wait for a slot, newest first
	running list.List // the attempts whose loader has been called, oldest first

	servedOldest bool // the last slot went to the back of the queue

	gathering *Attempt[W, A] // the batch that still takes flights, or nil
	batches   int            // the gathered batches that have had their turn, and not ended
}

// NewTable returns a Table with so many slots.
func NewTable[W, A any](slots int) *Table[W, A] {
	return &Table[W, A]{flights: map[string]*Flight[W, A]{}, slots: slots, free: slots}
}

// Now reads the clock.
func (t *Table[W, A]) Now() uint64 { return t.clock.Load() }

// Tick advances the clock, and returns a time later than every earlier Now.
func (t *Table[W, A]) Tick() uint64 { return t.clock.Add(1) }

// Flight gets one answer for one key, for all the callers that may share it.
type Flight[W, A any] struct {
	Work W // the leader's, until the flight is loading; read-only after that
	key  string
	done chan struct{}

	// The Table's mutex guards the rest.
	phase    phase
	storable bool           // its leader meant to take a lease
	first    *Attempt[W, A] // nil while it waits for another process
	attempts int            // that are running
	proof    Proof          // of the answer, or else of the latest attempt
	answer   A
	offered  bool
	next     *Flight[W, A] // where its unanswered callers went

	waiters  int
	founders int  // the waiters that came before the load began
	inVain   bool // a waiter has given up since the last attempt began
	pause    time.Duration
	retryAt  time.Time
}

// Done is closed when f lands.
func (f *Flight[W, A]) Done() <-chan struct{} { return f.done }

// Proof says for which callers an answer is fresh.
type Proof struct {
	Began    uint64    // the clock when the load, or the read that answered, began
	Lease    uint64    // the token of the lease under which it was loaded, or 0
	Deadline time.Time // of the value; zero if it has none
}

// Caller is what one reader knows of one key.
type Caller struct {
	Start    uint64    // the clock before its first read
	Lease    uint64    // the token of the lease that it saw in force, or 0
	SeenAt   time.Time // when it saw that
	Storable bool      // it would take a lease
	Nested   bool      // it is inside a loader, and so needs no slot
}

// covers reports whether an answer is fresh for c. Sharing by key alone would not be:
//
//  1. A load begins, and reads the old row.
//  2. Another process changes the row and deletes the key.
//  3. A caller arrives here, joins the load, and gets the old row.
//
// So the load must have begun after the caller did. Or else the caller must have
// seen its lease still in force, which a delete would have removed, and must have
// come before the answer's deadline.
func (p Proof) covers(c Caller) bool {
	if p.Began > c.Start {
		return true
	}
	sawLease := p.Lease != 0 && p.Lease == c.Lease
	return sawLease && (p.Deadline.IsZero() || c.SeenAt.Before(p.Deadline))
}

// admits reports whether c should wait for f, and not lead a flight of its own.
func (f *Flight[W, A]) admits(c Caller) bool {
	switch {
	case f.phase == preparing:
		// Its load is yet to begin. But the slot that it waits for may be that of
		// the loader around c.
		return !c.Nested || f.first == nil || f.first.status >= admitted
	case f.proof.covers(c):
		return true
	case f.proof.Lease != 0:
		return false // an invalidation has overtaken it
	default:
		// It has no lease, so its answer will be of no use to c. If c would get no
		// lease either, it waits its turn, and the database sees one query at a time.
		return !c.Storable || f.storable
	}
}

// Seat is a caller's place on a flight.
type Seat[W, A any] struct {
	Flight  *Flight[W, A]
	Leads   bool // the flight is new, and the caller must see that it lands
	caller  Caller
	founder bool
}

func newFlight[W, A any](key string, storable bool) *Flight[W, A] {
	return &Flight[W, A]{key: key, storable: storable, done: make(chan struct{})}
}

func (f *Flight[W, A]) seat(c Caller, leads bool) Seat[W, A] {
	s := Seat[W, A]{Flight: f, Leads: leads, caller: c, founder: f.phase == preparing}
	f.waiters++
	if s.founder {
		f.founders++
	}
	return s
}

// Board seats c on the flight for key, or on a new one. The caller must Leave.
//
// Previous is the flight that c has just left without an answer, or nil. Its
// callers stay together, even if their next flight lands before the last has woken.
func (t *Table[W, A]) Board(key string, c Caller, previous *Flight[W, A]) Seat[W, A] {
	t.mu.Lock()
	defer t.mu.Unlock()
	if previous != nil && previous.next != nil && previous.next.offered && previous.next.proof.covers(c) {
		return previous.next.seat(c, false)
	}
	f := t.flights[key]
	leads := f == nil || !f.admits(c)
	if leads {
		f = newFlight[W, A](key, c.Storable)
		t.flights[key] = f
	} else if f.first != nil && f.first.status == queued {
		t.queue.MoveToFront(f.first.place) // it now has the newest waiter
	}
	if previous != nil {
		previous.next = f
	}
	return f.seat(c, leads)
}

// BoardAlone seats c on a new flight that nobody else can join.
func (t *Table[W, A]) BoardAlone(key string, c Caller) Seat[W, A] {
	return newFlight[W, A](key, c.Storable).seat(c, true)
}

// Idle reports whether key has no flight, and a new one would get a slot at once.
func (t *Table[W, A]) Idle(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.free > 0 && t.flights[key] == nil
}

// Launch returns a flight with no waiter, or nil if key has one already.
func (t *Table[W, A]) Launch(key string) *Flight[W, A] {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.flights[key] != nil {
		return nil
	}
	t.flights[key] = newFlight[W, A](key, true)
	return t.flights[key]
}

// Leave gives up seats. It calls take, under the mutex, with each answer that is
// known and is fresh for its seat.
func (t *Table[W, A]) Leave(seats []Seat[W, A], gaveUp bool, take func(seat int, answer *A)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	unanswered := false
	for i, s := range seats {
		f := s.Flight
		f.waiters--
		if s.founder {
			f.founders--
		}
		if f.offered && f.proof.covers(s.caller) {
			take(i, &f.answer)
		}
		if f.phase < answered {
			unanswered = true
			f.inVain = f.inVain || gaveUp
		}
	}
	if unanswered {
		t.dismissDeserted(seats)
		t.reclaim()
	}
}

// Offer gives f its answer, which callers that leave early can take. Until f lands,
// a later offer replaces it.
func (t *Table[W, A]) Offer(f *Flight[W, A], answer A, proof Proof) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.phase != landed {
		f.phase, f.answer, f.proof, f.offered = answered, answer, proof, true
	}
}

// Land ends flights. The callers of one that has no answer try again.
func (t *Table[W, A]) Land(flights ...*Flight[W, A]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range flights {
		t.land(f)
	}
}

func (t *Table[W, A]) land(f *Flight[W, A]) {
	if f.phase == landed {
		return
	}
	if t.flights[f.key] == f {
		delete(t.flights, f.key)
	}
	f.phase = landed
	close(f.done)
}

// LandDeserted lands the flights that nobody waits for, and returns the others.
func (t *Table[W, A]) LandDeserted(flights []*Flight[W, A]) []*Flight[W, A] {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.landDeserted(flights)
}

func (t *Table[W, A]) landDeserted(flights []*Flight[W, A]) (awaited []*Flight[W, A]) {
	for _, f := range flights {
		if f.waiters == 0 {
			t.land(f)
		} else {
			awaited = append(awaited, f)
		}
	}
	return awaited
}
