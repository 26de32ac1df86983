// Package admit decides which load runs next. It does no I/O, and knows of a load only
// whether anybody still waits for it.
//
// A load needs a slot to run. It asks for one with a claim, which waits in a queue
// while all are taken. A claim for a batch can gather keys until it has its slot.
//
// Like a sync.Cond, Slots work under their user's mutex. That must be locked for every
// method of this package, and is locked when they call a [Load].
package admit

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// Errors of [Slots.Take].
var (
	// ErrOverloaded is aside.ErrOverloaded.
	ErrOverloaded = errors.New("bestby: too many loads are under way")

	errDeserted = errors.New("nobody waits for the load")
)

// Load is what a [Claim] is for.
type Load interface {
	// Awaited reports whether anybody waits for a load that has not started.
	Awaited() bool

	// Expendable reports whether a load that runs may be cancelled for its slot.
	Expendable() bool
}

type state uint8

const (
	created   state = iota
	queued          // it waits for a slot
	admitted        // it has a slot, or needs none
	running         // its loader has been called
	cancelled       // its loader has been told to return
	ended
)

// Claim is one load's request for a slot. It must be ended with [Slots.Release].
type Claim struct {
	Load   Load
	Exempt bool // it runs without a slot

	state     state
	place     *list.Element // in the queue, or among the running
	verdict   chan error    // while it is queued
	starvesAt time.Time     // when it will have waited there for half its limit
	cancel    context.CancelFunc
	batch     batch
}

// Waiting reports whether c is still to get its slot.
func (c *Claim) Waiting() bool { return c.state < admitted }

// Slots bounds the loads that run at one time.
type Slots struct {
	mu     sync.Locker
	size   int
	free   int
	closed bool

	queue        list.List // of the claims that wait, newest first
	running      list.List // of those whose loader has been called, oldest first
	servedOldest bool      // the last slot went to the back of the queue

	gathering *Claim // the batch that still takes keys, or nil
	batches   int    // those that have had their turn, and have not ended
}

// New returns so many slots, guarded by mu.
func New(size int, mu sync.Locker) *Slots { return &Slots{mu: mu, size: size, free: size} }

// HasFree reports whether a claim would get a slot at once.
func (s *Slots) HasFree() bool { return s.free > 0 }

// TryTake gives c a slot if one is free.
func (s *Slots) TryTake(c *Claim) bool {
	if !c.Exempt {
		if s.free == 0 {
			return false
		}
		s.free--
	}
	s.stopGathering(c)
	c.state = admitted
	return true
}

// Take waits for at most limit until c has a slot. It unlocks the mutex meanwhile.
// It also fails if ctx ends, or once nobody waits for c's load. It reports whether c
// had to queue.
func (s *Slots) Take(ctx context.Context, c *Claim, limit time.Duration) (waited bool, err error) {
	s.awaitTurn(c)
	if c.state == admitted || s.TryTake(c) {
		return false, nil
	}
	c.state, c.place, c.verdict = queued, s.queue.PushFront(c), make(chan error, 1)
	c.starvesAt = time.Now().Add(limit / 2)
	s.Withdraw(c)
	s.Reclaim()

	timer := time.NewTimer(limit)
	defer timer.Stop()
	s.mu.Unlock()
	var cause error
	select {
	case err = <-c.verdict:
		s.mu.Lock()
		return true, err
	case <-timer.C:
		cause = ErrOverloaded
	case <-ctx.Done():
		cause = ctx.Err()
	}
	s.mu.Lock()
	if c.state == queued {
		s.dequeue(c, cause)
	}
	return true, <-c.verdict
}

// dequeue gives c a slot, unless err is set.
func (s *Slots) dequeue(c *Claim, err error) {
	s.queue.Remove(c.place)
	s.stopGathering(c)
	c.state = admitted
	if err != nil {
		c.state = ended
	}
	c.verdict <- err
}

// Prefer moves c to the front of the queue, because its load has a new waiter.
func (s *Slots) Prefer(c *Claim) {
	if c.state == queued {
		s.queue.MoveToFront(c.place)
	}
}

// Withdraw takes c out of the queue if nobody waits for its load any longer.
func (s *Slots) Withdraw(c *Claim) {
	if c.state == queued && (s.closed || !c.Load.Awaited()) {
		s.dequeue(c, errDeserted)
	}
}

// Start notes that c's loader is about to be called. The Slots call cancel if they
// need the slot for another load, or are closed.
func (s *Slots) Start(c *Claim, cancel context.CancelFunc) {
	c.state, c.cancel, c.place = running, cancel, s.running.PushBack(c)
	if s.closed {
		cancel()
	}
	s.Reclaim()
}

// Reclaim cancels expendable loads until a slot is on its way to each claim in the
// queue. It spares the oldest quarter: if all queries are slower than all callers, some
// must still finish, or nothing would ever be cached.
func (s *Slots) Reclaim() {
	needed, spared := s.queue.Len(), s.size/4
	for e := s.running.Front(); e != nil && needed > 0; e = e.Next() {
		switch c := e.Value.(*Claim); {
		case c.state == cancelled:
			needed--
		case spared > 0:
			spared--
		case !c.Exempt && c.Load.Expendable():
			c.state = cancelled
			c.cancel()
			needed--
		}
	}
}

// Release ends c, and frees its slot if it has one. Call it only when the loader has
// really returned, so that the database never sees more queries than there are slots.
func (s *Slots) Release(c *Claim) {
	if c.state == running || c.state == cancelled {
		s.running.Remove(c.place)
	}
	hadSlot := !c.Waiting() && c.state != ended && !c.Exempt
	c.state = ended
	s.stopGathering(c)
	s.endBatch(c)
	switch {
	case !hadSlot:
	case s.queue.Len() == 0:
		s.free++
	default:
		s.dequeue(s.next(), nil)
	}
}

// next prefers the newest claim: under overload the oldest is about to time out, and
// serving in order would make every caller do so. But a pool of workers always has a
// newer key, so claims that have waited half their limit get every second slot.
func (s *Slots) next() *Claim {
	oldest := s.queue.Back().Value.(*Claim)
	if !s.servedOldest && !time.Now().Before(oldest.starvesAt) {
		s.servedOldest = true
		return oldest
	}
	s.servedOldest = false
	return s.queue.Front().Value.(*Claim)
}

// Close cancels every load, now and from now on.
func (s *Slots) Close() {
	s.closed = true
	for s.queue.Len() > 0 {
		s.dequeue(s.queue.Front().Value.(*Claim), errDeserted)
	}
	for e := s.running.Front(); e != nil; e = e.Next() {
		e.Value.(*Claim).cancel()
	}
}
