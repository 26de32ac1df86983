package flight

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Errors of [Table.Admit].
var (
	// ErrOverloaded is aside.ErrOverloaded.
	ErrOverloaded = errors.New("bestby: too many loads are under way")

	errDeserted = errors.New("nobody waits for the load")
)

// TryAdmit gives a a slot if one is free.
func (t *Table[W, A]) TryAdmit(a *Attempt[W, A]) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.tryAdmit(a)
}

func (t *Table[W, A]) tryAdmit(a *Attempt[W, A]) bool {
	if !a.terms.Exempt {
		if t.free == 0 {
			return false
		}
		t.free--
	}
	t.stopGathering(a)
	a.status = admitted
	return true
}

// Admit waits for a slot, for at most limit.
func (t *Table[W, A]) Admit(ctx context.Context, a *Attempt[W, A], limit time.Duration) error {
	if !t.enqueue(a, limit) {
		return nil
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	var cause error
	select {
	case err := <-a.verdict:
		return err
	case <-timer.C:
		cause = ErrOverloaded
	case <-ctx.Done():
		cause = ctx.Err()
	}
	t.mu.Lock()
	if a.status == queued {
		t.dequeue(a, cause)
	}
	t.mu.Unlock()
	return <-a.verdict
}

// enqueue reports false if a is admitted at once.
func (t *Table[W, A]) enqueue(a *Attempt[W, A], limit time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.status == admitted || t.tryAdmit(a) {
		return false
	}
	a.status, a.place, a.verdict = queued, t.queue.PushFront(a), make(chan error, 1)
	a.starvesAt = time.Now().Add(limit / 2)
	if a.deserted() || t.closed {
		t.dequeue(a, errDeserted)
	}
	t.reclaim()
	return true
}

// dequeue admits a, unless err is set.
func (t *Table[W, A]) dequeue(a *Attempt[W, A], err error) {
	t.queue.Remove(a.place)
	t.stopGathering(a)
	a.status = ended
	if err == nil {
		a.status, a.Flights = admitted, t.landDeserted(a.Flights)
	}
	a.verdict <- err
}

func (a *Attempt[W, A]) deserted() bool {
	return !slices.ContainsFunc(a.Flights, func(f *Flight[W, A]) bool { return f.waiters > 0 })
}

// dismissDeserted takes out of the queue the attempts that seats were the last to
// wait for.
func (t *Table[W, A]) dismissDeserted(seats []Seat[W, A]) {
	var last *Attempt[W, A]
	for _, s := range seats {
		a := s.Flight.first
		if a != nil && a != last && a.status == queued && a.deserted() {
			t.dequeue(a, errDeserted)
		}
		last = a
	}
}

// reclaim cancels expendable attempts until a slot is on its way to each one in
// the queue. It spares the oldest quarter: if all queries are slower than all
// callers, some must still finish, or nothing would ever be cached.
func (t *Table[W, A]) reclaim() {
	wanted := t.queue.Len()
	if wanted == 0 {
		return
	}
	now, spared := time.Now(), t.slots/4
	for e := t.running.Front(); e != nil && wanted > 0; e = e.Next() {
		switch a := e.Value.(*Attempt[W, A]); {
		case a.status == cancelled:
			wanted--
		case spared > 0:
			spared--
		case a.expendable(now):
			a.status = cancelled
			a.cancel()
			wanted--
		}
	}
}

// End frees a's slot. It is called when the loader has really returned, so that
// the database never sees more queries than there are slots.
func (t *Table[W, A]) End(a *Attempt[W, A]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.status == running || a.status == cancelled {
		t.running.Remove(a.place)
	}
	hadSlot := a.status >= admitted && a.status != ended && !a.terms.Exempt
	a.status = ended
	t.endBatch(a)
	switch {
	case !hadSlot:
	case t.queue.Len() == 0:
		t.free++
	default:
		t.dequeue(t.nextInQueue(), nil)
	}
}

// nextInQueue prefers the newest: under overload the oldest is about to time out, and
// serving in order would make every caller do so. But a pool of workers always has a
// newer key, so attempts that have waited half their limit get every second slot.
func (t *Table[W, A]) nextInQueue() *Attempt[W, A] {
	oldest := t.queue.Back().Value.(*Attempt[W, A])
	if !t.servedOldest && !time.Now().Before(oldest.starvesAt) {
		t.servedOldest = true
		return oldest
	}
	t.servedOldest = false
	return t.queue.Front().Value.(*Attempt[W, A])
}

// Close cancels every attempt, now and from now on.
func (t *Table[W, A]) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for t.queue.Len() > 0 {
		t.dequeue(t.queue.Front().Value.(*Attempt[W, A]), errDeserted)
	}
	for e := t.running.Front(); e != nil; e = e.Next() {
		e.Value.(*Attempt[W, A]).cancel()
	}
}
