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

// A batch takes requests until a lane sends it, and never after: a reply that
// is already on its way may be older than the request.
type batch[In, Out any] struct {
	line  *line[In, Out]
	in    []In
	out   []Out
	bytes int
	born  uint64 // the shard's tick

	err      error // if set, out is not to be read
	finished atomic.Bool
	done     chan struct{}
}

type ticket[In, Out any] struct {
	batch *batch[In, Out]
	index int
}

func (b *batch[In, Out]) wait(ctx context.Context) error {
	if b.finished.Load() {
		return b.err
	}
	ended := ctx.Done()
	if ended == nil {
		<-b.done
		return b.err
	}
	select {
	case <-b.done:
		return b.err
	case <-ended:
		return ctx.Err()
	}
}

func (b *batch[In, Out]) finish(err error) {
	b.err = err
	b.finished.Store(true)
	close(b.done)
}

// A lane is a goroutine that sends one batch at a time.
type lane[In, Out any] struct {
	wake    chan struct{}
	sending *batch[In, Out] // nil once that is answered or abandoned
}

// A line is a queue of batches and the lanes that serve it. The shard's mutex
// guards it.
type line[In, Out any] struct {
	shard    *Shard
	send     func(context.Context, []In, []Out)
	maxLanes int
	maxBatch int

	queue    []*batch[In, Out]
	lanes    []*lane[In, Out]
	idle     []*lane[In, Out] // a stack, so that light traffic stays on a warm lane
	lastSize int

	// roundTrip follows the quickest replies, which have not queued anywhere.
	roundTrip time.Duration
}

func (l *line[In, Out]) busyLanes() int { return len(l.lanes) - len(l.idle) }

// allowedLanes is all of them if the next batch cannot grow, or if those in use
// seem stuck.
func (l *line[In, Out]) allowedLanes() int {
	if len(l.queue) > 1 || l.maxBatch == 1 || l.shard.tick > l.shard.answered+1 {
		return l.maxLanes
	}
	return nearLanes + int(l.roundTrip/laneSpacing)
}

// join adds a request to the last batch, or to a new one. Whoever gets the
// first place in a batch must call wake.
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
		b = &batch[In, Out]{line: l, in: make([]In, 0, l.lastSize), born: s.tick, done: make(chan struct{})}
		l.queue = append(l.queue, b)
		s.startWatchdog()
	}
	b.in = append(b.in, request)
	b.bytes += size
	return ticket[In, Out]{b, len(b.in) - 1}, nil
}

func (l *line[In, Out]) wake() {
	s := l.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	l.addLane()
}

func (l *line[In, Out]) addLane() {
	switch last := len(l.idle) - 1; {
	case len(l.queue) == 0 || l.busyLanes() >= l.allowedLanes():
	case last >= 0:
		l.idle[last].wake <- struct{}{}
		l.idle = l.idle[:last]
	case len(l.lanes) < l.maxLanes:
		n := &lane[In, Out]{wake: make(chan struct{}, 1)}
		l.lanes = append(l.lanes, n)
		l.shard.mux.tasks.Go(func() { l.serve(n) })
	}
}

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
			if s.mu.Lock(); !wanted {
				return
			}
		}
	}
}

// worthYielding reports whether callers that are ready to run are likely to
// add to the next batch. A lone caller is spared the cost.
func (l *line[In, Out]) worthYielding() bool {
	if len(l.queue) != 1 || len(l.queue[0].in) == l.maxBatch {
		return false
	}
	return l.lastSize > 1 || l.busyLanes() > 1
}

// sendNext releases the mutex while it waits for the server.
func (l *line[In, Out]) sendNext(n *lane[In, Out]) {
	s, b := l.shard, l.queue[0]
	l.queue[0] = nil
	if len(l.queue) == 1 {
		l.queue = l.queue[:0]
	} else {
		l.queue = l.queue[1:]
	}
	l.lastSize, n.sending = len(b.in), b
	ctx := s.ctx
	l.addLane()
	s.mu.Unlock()

	b.out = make([]Out, len(b.in))
	sent := time.Now()
	l.send(ctx, b.in, b.out)
	took := time.Since(sent)

	s.mu.Lock()
	l.roundTrip = min(took, l.roundTrip+l.roundTrip/32+time.Microsecond)
	if n.sending != nil {
		n.sending, s.answered = nil, s.tick
		s.mu.Unlock()
		b.finish(nil)
		s.mu.Lock()
	}
}

// oldest returns the tick of the batch that has waited longest.
func (l *line[In, Out]) oldest() uint64 {
	born := uint64(nothingWaits)
	if len(l.queue) > 0 {
		born = l.queue[0].born
	}
	for _, n := range l.lanes {
		if n.sending != nil {
			born = min(born, n.sending.born)
		}
	}
	return born
}

// abandon fails every batch.
func (l *line[In, Out]) abandon(unsent, sent error) {
	for _, b := range l.queue {
		b.finish(unsent)
	}
	for _, n := range l.lanes {
		if n.sending != nil {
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
