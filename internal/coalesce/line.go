package coalesce

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
)

// maxBatchBytes keeps a large value from delaying the small ones around it.
const maxBatchBytes = 128 << 10

// To a near server, more lanes only mean smaller batches. To a far one, too few
// make a request wait for the round trip of another. So a line gets nearLanes, and
// one more for each laneSpacing of its round trip.
const (
	nearLanes   = 3
	laneSpacing = 64 * time.Microsecond
)

// A lane is a goroutine that sends one batch at a time.
type lane[In, Out any] struct {
	wake    chan struct{}
	sending *batch[In, Out] // nil once that is answered or abandoned
}

// An operation is what a line does with its batches: it reads, or it writes.
type operation[In, Out any] struct {
	send    func(context.Context, []In, []Out)
	failure func(error) Out
	errorOf func(Out) error
	writes  bool // a write's answer matters even after the timeout
}

// A line is a queue of batches and the lanes that serve it. The shard's mutex
// guards it.
type line[In, Out any] struct {
	operation[In, Out]
	shard    *Shard
	class    *class
	maxLanes int
	maxBatch int

	queue    []*batch[In, Out]
	lanes    []*lane[In, Out]
	idle     []*lane[In, Out] // a stack, so that light traffic reuses the lane that ran last
	lastSize int              // of the last batch that was sent

	// triesAlone says that a lone read is worth trying: the last batch was one
	// request, and was answered quickly. It may be read without the mutex.
	triesAlone atomic.Bool

	// roundTrip estimates the network's delay. It follows the quickest replies, because
	// the slower ones include time in queues.
	roundTrip time.Duration

	sends, successes uint64 // how many patient batches were sent, and how many answered
}

func (l *line[In, Out]) busyLanesLocked() int { return len(l.lanes) - len(l.idle) }

// allowedLanesLocked returns how many lanes may be busy. That is usually fewer than
// maxLanes, so that requests gather in the next batch.
func (l *line[In, Out]) allowedLanesLocked() int {
	nextBatchIsFull := len(l.queue) > 1 || l.maxBatch == 1
	lanesSeemStuck := l.shard.tick > l.class.lastReply+1
	if nextBatchIsFull || lanesSeemStuck {
		return l.maxLanes
	}
	return nearLanes + int(l.roundTrip/laneSpacing)
}

// join adds a request to the last batch, or to a new one. The caller must then call
// wakeLane on the place.
func (l *line[In, Out]) join(request In, size int) (place[In, Out], error) {
	s := l.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed != nil {
		return place[In, Out]{}, s.closed
	}
	var b *batch[In, Out]
	if len(l.queue) > 0 {
		b = l.queue[len(l.queue)-1]
	}
	if b == nil || len(b.in) == l.maxBatch || b.bytes+size > maxBatchBytes {
		b = &batch[In, Out]{line: l, in: make([]In, 0, l.lastSize), since: s.tick, done: make(chan struct{})}
		l.queue = append(l.queue, b)
		s.startWatchdogLocked()
	}
	b.in = append(b.in, request)
	b.bytes += size
	b.sendsBefore = l.sends
	return place[In, Out]{batch: b, index: len(b.in) - 1}, nil
}

// addLaneLocked puts one more lane to work, if a batch waits and the line may use one.
func (l *line[In, Out]) addLaneLocked() {
	if len(l.queue) == 0 || l.busyLanesLocked() >= l.allowedLanesLocked() {
		return
	}
	switch last := len(l.idle) - 1; {
	case last >= 0:
		l.idle[last].wake <- struct{}{}
		l.idle = l.idle[:last]
	case len(l.lanes) < l.maxLanes:
		ln := &lane[In, Out]{wake: make(chan struct{}, 1)}
		l.lanes = append(l.lanes, ln)
		l.shard.mux.tasks.Go(func() { l.serve(ln) })
	}
}

// serve runs a lane until it is retired, or its shard is closed.
func (l *line[In, Out]) serve(ln *lane[In, Out]) {
	s := l.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.closed == nil {
		if l.worthYieldingLocked() {
			s.mu.Unlock()
			runtime.Gosched()
			s.mu.Lock()
		}
		if len(l.queue) > 0 {
			l.sendNextLocked(ln)
		} else if s.closed == nil {
			l.idle = append(l.idle, ln)
			s.mu.Unlock()
			_, woken := <-ln.wake
			s.mu.Lock()
			if !woken { // retireIdleLocked has closed the channel
				return
			}
		}
	}
}

// worthYieldingLocked reports whether a lane should let other goroutines run first, so
// that they can add to the next batch. With only one caller, that would be a mere delay.
func (l *line[In, Out]) worthYieldingLocked() bool {
	if len(l.queue) != 1 || len(l.queue[0].in) == l.maxBatch {
		return false
	}
	return l.lastSize > 1 || l.busyLanesLocked() > 1
}

func (l *line[In, Out]) dequeueLocked() *batch[In, Out] {
	b := l.queue[0]
	l.queue[0] = nil
	if len(l.queue) == 1 {
		l.queue = l.queue[:0]
	} else {
		l.queue = l.queue[1:]
	}
	return b
}

// sendNextLocked sends the first batch of the queue, and wakes its callers. It releases
// the mutex while it waits for the server.
func (l *line[In, Out]) sendNextLocked(ln *lane[In, Out]) {
	s, b := l.shard, l.dequeueLocked()
	l.lastSize, ln.sending = len(b.in), b
	l.addLaneLocked()

	var took time.Duration
	if l.class.patient {
		took = l.sendPatientlyLocked(b)
	} else {
		took = l.sendPromptlyLocked(b)
	}

	// A quicker reply counts at once. Slower ones raise the estimate by about 3% each.
	l.roundTrip = min(took, l.roundTrip+l.roundTrip/32+time.Microsecond)
	l.triesAlone.Store(len(b.in) == 1 && s.isQuick(took) && l.errorOf(b.out[0]) == nil)
	switch {
	case ln.sending != nil: // its callers still wait
		ln.sending, l.class.lastReply = nil, s.tick
		s.mu.Unlock()
		b.finish(nil)
		s.mu.Lock()
	case b.lateDone != nil: // the watchdog has given its callers a LateError
		close(b.lateDone)
	}
}

// sendPromptlyLocked sends b and sets b.out. The watchdog cancels a read that times out. It
// lets a write go on, because the caller can still wait for the late answer.
func (l *line[In, Out]) sendPromptlyLocked(b *batch[In, Out]) (took time.Duration) {
	ctx := l.shard.ctx
	if l.writes {
		ctx = l.shard.mux.tasks.Context()
	}
	b.out, took = l.callServerLocked(ctx, b.in)
	return took
}

// callServerLocked releases the mutex during the call, and takes it again.
func (l *line[In, Out]) callServerLocked(ctx context.Context, in []In) (out []Out, took time.Duration) {
	l.shard.mu.Unlock()
	defer l.shard.mu.Lock()
	out = make([]Out, len(in))
	sent := time.Now()
	l.send(ctx, in, out)
	return out, time.Since(sent)
}

// waitingSinceLocked returns the tick at which the oldest batch began to wait, or nothingWaits.
func (l *line[In, Out]) waitingSinceLocked() uint64 {
	since := uint64(nothingWaits)
	if len(l.queue) > 0 {
		since = l.queue[0].since
	}
	for _, ln := range l.lanes {
		if ln.sending != nil {
			since = min(since, ln.sending.since)
		}
	}
	return since
}

// abandonLocked fails every batch, with one error for those in the queue and one for those on a lane.
func (l *line[In, Out]) abandonLocked(unsent, sent error) {
	for _, b := range l.queue {
		b.finish(unsent)
	}
	for _, ln := range l.lanes {
		if ln.sending != nil {
			if l.writes && l.shard.closed == nil {
				ln.sending.lateDone = make(chan struct{})
			}
			ln.sending.finish(sent)
			ln.sending = nil
		}
	}
	l.queue = nil
	l.retireIdleLocked()
}

func (l *line[In, Out]) retireIdleLocked() {
	for _, ln := range l.idle {
		close(ln.wake)
	}
	l.lanes = slices.DeleteFunc(l.lanes, func(ln *lane[In, Out]) bool { return slices.Contains(l.idle, ln) })
	l.idle = nil
}
