package coalesce

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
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

// A job is what a line does: reading or writing.
type job[In, Out any] struct {
	send    func(context.Context, []In, []Out)
	failure func(error) Out
	errorOf func(Out) error
	writes  bool // so its answer matters even when it is late
}

// A line is a queue of batches and the lanes that serve it. The shard's mutex
// guards it.
type line[In, Out any] struct {
	job[In, Out]
	shard    *Shard
	class    *class
	maxLanes int
	maxBatch int

	queue    []*batch[In, Out]
	lanes    []*lane[In, Out]
	idle     []*lane[In, Out] // a stack, so that light traffic stays on a warm lane
	lastSize int              // of the last batch that was sent

	// triesAlone says that a lone read is worth trying: the last batch was one
	// request, and was answered quickly. It may be read without the mutex.
	triesAlone atomic.Bool

	// roundTrip follows the quickest replies, which have not queued anywhere.
	roundTrip time.Duration

	sends, successes uint64 // how many patient batches were sent, and how many answered
}

func (l *line[In, Out]) busyLanes() int { return len(l.lanes) - len(l.idle) }

// allowedLanes holds some lanes back, so that requests gather in the next batch.
func (l *line[In, Out]) allowedLanes() int {
	nextBatchIsFull := len(l.queue) > 1 || l.maxBatch == 1
	lanesSeemStuck := l.shard.tick > l.class.answered+1
	if nextBatchIsFull || lanesSeemStuck {
		return l.maxLanes
	}
	return nearLanes + int(l.roundTrip/laneSpacing)
}

// join adds a request to the last batch, or to a new one. The caller must then call
// wakeLane on the ticket.
func (l *line[In, Out]) join(request In, size int) (ticket[In, Out], error) {
	s := l.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ticket[In, Out]{}, backend.ErrClosed
	}
	var b *batch[In, Out]
	if len(l.queue) > 0 {
		b = l.queue[len(l.queue)-1]
	}
	if b == nil || len(b.in) == l.maxBatch || b.bytes+size > maxBatchBytes {
		b = &batch[In, Out]{line: l, in: make([]In, 0, l.lastSize), since: s.tick, done: make(chan struct{})}
		l.queue = append(l.queue, b)
		s.startWatchdog()
	}
	b.in = append(b.in, request)
	b.bytes += size
	b.sendsBefore = l.sends
	return ticket[In, Out]{batch: b, index: len(b.in) - 1}, nil
}

// addLane puts one more lane to work, if a batch waits and the line may use one.
func (l *line[In, Out]) addLane() {
	if len(l.queue) == 0 || l.busyLanes() >= l.allowedLanes() {
		return
	}
	switch last := len(l.idle) - 1; {
	case last >= 0:
		l.idle[last].wake <- struct{}{}
		l.idle = l.idle[:last]
	case len(l.lanes) < l.maxLanes:
		n := &lane[In, Out]{wake: make(chan struct{}, 1)}
		l.lanes = append(l.lanes, n)
		l.shard.mux.tasks.Go(func() { l.serve(n) })
	}
}

// serve runs a lane until it is retired, or its shard is closed.
func (l *line[In, Out]) serve(n *lane[In, Out]) {
	s := l.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.closed {
		if l.worthYielding() {
			s.mu.Unlock()
			runtime.Gosched()
			s.mu.Lock()
		}
		if len(l.queue) > 0 {
			l.sendNext(n)
		} else if !s.closed {
			l.idle = append(l.idle, n)
			s.mu.Unlock()
			_, wanted := <-n.wake
			s.mu.Lock()
			if !wanted {
				return
			}
		}
	}
}

// worthYielding reports whether callers that are ready to run are likely to
// add to the next batch. A caller with no company is spared the cost.
func (l *line[In, Out]) worthYielding() bool {
	if len(l.queue) != 1 || len(l.queue[0].in) == l.maxBatch {
		return false
	}
	return l.lastSize > 1 || l.busyLanes() > 1
}

func (l *line[In, Out]) dequeue() *batch[In, Out] {
	b := l.queue[0]
	l.queue[0] = nil
	if len(l.queue) == 1 {
		l.queue = l.queue[:0]
	} else {
		l.queue = l.queue[1:]
	}
	return b
}

// sendNext releases the mutex while it waits for the server.
func (l *line[In, Out]) sendNext(n *lane[In, Out]) {
	s, b := l.shard, l.dequeue()
	l.lastSize, n.sending = len(b.in), b
	l.addLane()

	var took time.Duration
	if l.class.patient {
		took = l.sendPatiently(b)
	} else {
		took = l.sendPromptly(b)
	}

	// A quicker reply counts at once. Slower ones raise the estimate by about 3% each.
	l.roundTrip = min(took, l.roundTrip+l.roundTrip/32+time.Microsecond)
	l.triesAlone.Store(len(b.in) == 1 && s.isQuick(took) && l.errorOf(b.out[0]) == nil)
	switch {
	case n.sending != nil: // its callers still wait
		n.sending, l.class.answered = nil, s.tick
		s.mu.Unlock()
		b.finish(nil)
		s.mu.Lock()
	case b.late != nil: // the watchdog has failed them
		close(b.late)
	}
}

// sendPromptly fills b.out. A stall ends the context of reads, but not of writes,
// whose outcome can still be asked for.
func (l *line[In, Out]) sendPromptly(b *batch[In, Out]) (took time.Duration) {
	ctx := l.shard.ctx
	if l.writes {
		ctx = l.shard.mux.tasks.Context()
	}
	b.out, took = l.call(ctx, b.in)
	return took
}

// call releases the mutex while the server works.
func (l *line[In, Out]) call(ctx context.Context, in []In) (out []Out, took time.Duration) {
	l.shard.mu.Unlock()
	defer l.shard.mu.Lock()
	out = make([]Out, len(in))
	sent := time.Now()
	l.send(ctx, in, out)
	return out, time.Since(sent)
}

// oldest returns the tick of the batch that has waited longest.
func (l *line[In, Out]) oldest() uint64 {
	since := uint64(nothingWaits)
	if len(l.queue) > 0 {
		since = l.queue[0].since
	}
	for _, n := range l.lanes {
		if n.sending != nil {
			since = min(since, n.sending.since)
		}
	}
	return since
}

// abandon fails every batch, with one error for those in the queue and one for those on a lane.
func (l *line[In, Out]) abandon(unsent, sent error) {
	for _, b := range l.queue {
		b.finish(unsent)
	}
	for _, n := range l.lanes {
		if n.sending != nil {
			if l.writes && !l.shard.closed {
				n.sending.late = make(chan struct{})
			}
			n.sending.finish(sent)
			n.sending = nil
		}
	}
	l.queue = nil
	l.retireIdle()
}

func (l *line[In, Out]) retireIdle() {
	for _, n := range l.idle {
		close(n.wake)
	}
	l.lanes = slices.DeleteFunc(l.lanes, func(n *lane[In, Out]) bool { return slices.Contains(l.idle, n) })
	l.idle = nil
}
