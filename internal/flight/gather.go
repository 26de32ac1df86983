package flight

import "time"

// Misses of different keys are gathered by back pressure, and not by a delay. A batch
// leaves at once, however small, if no other is running. Beside one it needs
// secondBatch keys, beside two twice that, and so on.
const (
	secondBatch = 16

	// maxTurnWait keeps slow or hung batches from holding up other keys.
	maxTurnWait = 5 * time.Millisecond
)

// Gather adds flights to batches of at most limit. It returns the batches that are
// new, for the caller to run: AwaitTurn first, and then as any attempt.
func (t *Table[W, A]) Gather(flights []*Flight[W, A], limit int) (started []*Attempt[W, A]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range flights {
		if t.gathering == nil {
			t.gathering = &Attempt[W, A]{terms: Terms{Detached: true}, turn: make(chan struct{})}
			started = append(started, t.gathering)
		}
		a := t.gathering
		a.Flights, f.first = append(a.Flights, f), a
		if a.status == queued {
			t.queue.MoveToFront(a.place)
		}
		if len(a.Flights) >= limit {
			t.giveTurn(a)
			t.gathering = nil
		}
	}
	t.considerTurn()
	return started
}

// AwaitTurn returns when the batch a should ask for a slot. It goes on taking
// flights until it has one.
func (t *Table[W, A]) AwaitTurn(a *Attempt[W, A]) {
	select {
	case <-a.turn:
		return
	default:
	}
	timer := time.NewTimer(maxTurnWait)
	defer timer.Stop()
	select {
	case <-a.turn:
	case <-timer.C:
		t.mu.Lock()
		defer t.mu.Unlock()
		t.giveTurn(a)
	}
}

func (t *Table[W, A]) considerTurn() {
	a := t.gathering
	if a == nil {
		return
	}
	if t.batches == 0 || len(a.Flights)>>(t.batches-1) >= secondBatch {
		t.giveTurn(a)
	}
}

func (t *Table[W, A]) giveTurn(a *Attempt[W, A]) {
	if !a.batch {
		a.batch = true
		t.batches++
		close(a.turn)
	}
}

func (t *Table[W, A]) stopGathering(a *Attempt[W, A]) {
	if t.gathering == a {
		t.gathering = nil
	}
}

func (t *Table[W, A]) endBatch(a *Attempt[W, A]) {
	if a.batch {
		a.batch = false
		t.batches--
		t.considerTurn()
	}
}
