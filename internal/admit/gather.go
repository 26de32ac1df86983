package admit

import "time"

// Keys are gathered by back pressure, and not by a delay. A batch has its turn at once,
// however small, if no other is running. Beside one it needs secondBatch keys, beside
// two twice that, and so on. With its turn it asks for a slot, and it goes on taking
// keys until it has one.
const (
	secondBatch = 16

	// maxTurnWait keeps slow or hung batches from holding up other keys.
	maxTurnWait = 5 * time.Millisecond
)

// A batch is the part of a Claim that gathers keys.
type batch struct {
	keys    int
	turn    chan struct{} // closed when it has its turn; nil if the Claim is for no batch
	hasTurn bool
}

// Gathering returns the load of the batch that takes further keys, or nil.
func (s *Slots) Gathering() Load {
	if s.gathering == nil {
		return nil
	}
	return s.gathering.Load
}

// Gather counts one more key for c, which is either new or the claim of [Slots.Gathering].
// A batch that has reached limit takes no more.
func (s *Slots) Gather(c *Claim, limit int) {
	if c.batch.turn == nil {
		c.batch.turn, s.gathering = make(chan struct{}), c
	}
	c.batch.keys++
	s.Prefer(c)
	if c.batch.keys >= limit {
		s.giveTurn(c)
		s.stopGathering(c)
	}
	s.considerTurn()
}

// awaitTurn returns when c should ask for a slot. It unlocks the mutex meanwhile.
func (s *Slots) awaitTurn(c *Claim) {
	if c.batch.turn == nil || c.batch.hasTurn {
		return
	}
	timer := time.NewTimer(maxTurnWait)
	defer timer.Stop()
	s.mu.Unlock()
	select {
	case <-c.batch.turn:
	case <-timer.C:
	}
	s.mu.Lock()
	s.giveTurn(c)
}

func (s *Slots) considerTurn() {
	c := s.gathering
	if c == nil {
		return
	}
	if s.batches == 0 || c.batch.keys>>(s.batches-1) >= secondBatch {
		s.giveTurn(c)
	}
}

func (s *Slots) giveTurn(c *Claim) {
	if !c.batch.hasTurn {
		c.batch.hasTurn = true
		s.batches++
		close(c.batch.turn)
	}
}

func (s *Slots) stopGathering(c *Claim) {
	if s.gathering == c {
		s.gathering = nil
	}
}

func (s *Slots) endBatch(c *Claim) {
	if c.batch.hasTurn {
		c.batch = batch{}
		s.batches--
		s.considerTurn()
	}
}
