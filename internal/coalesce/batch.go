package coalesce

import (
	"context"
	"sync/atomic"

	"github.com/bestby-go/bestby/backend"
)

// A batch is a group of requests that go to the server together. No request joins it
// once a lane has sent it, because the reply could then be older than that request.
type batch[In, Out any] struct {
	line  *line[In, Out]
	in    []In
	out   []Out
	bytes int
	since uint64 // the tick at which it began to wait

	err      error // fails the whole batch; a lane may then still be writing to out
	finished atomic.Bool
	done     chan struct{}
	lateDone chan struct{} // only for writes that the watchdog gave up on; closed once out is set

	// Only for patient batches.
	withdrawn   map[int]bool       // the indexes of the requests whose callers have gone
	cancel      context.CancelFunc // set when a lane takes the batch
	sendsBefore uint64             // the value of line.sends when the last request joined
}

func (b *batch[In, Out]) finish(err error) {
	b.err = err
	b.finished.Store(true)
	close(b.done)
}

// A place is a request's position in a batch. It is zero if the request joined no batch.
type place[In, Out any] struct {
	batch *batch[In, Out]
	index int
}

// wakeLane finds a lane for the batch. Only the batch's first request does that, so for
// any other it does nothing.
func (p place[In, Out]) wakeLane() {
	if p.batch == nil || p.index > 0 {
		return
	}
	l := p.batch.line
	l.shard.mu.Lock()
	defer l.shard.mu.Unlock()
	l.addLaneLocked()
}

func (p place[In, Out]) wait(ctx context.Context) Out {
	b, l := p.batch, p.batch.line
	switch { // the first two cases are cheaper than a select
	case b.finished.Load():
	case ctx.Done() == nil:
		<-b.done
	default:
		select {
		case <-b.done:
		case <-ctx.Done():
			if l.class.patient {
				p.withdraw()
			}
			return l.failure(ctx.Err())
		}
	}
	switch {
	case b.err == nil:
		return b.out[p.index]
	case b.lateDone != nil:
		return l.failure(&backend.LateError{Err: b.err, Outcome: p.lateAnswer})
	default:
		return l.failure(b.err)
	}
}

// lateAnswer waits for the server's answer to a write that has timed out. It serves as
// [backend.LateError.Outcome].
func (p place[In, Out]) lateAnswer(ctx context.Context) error {
	b := p.batch
	select {
	case <-b.lateDone:
	case <-ctx.Done():
	case <-b.line.shard.mux.tasks.Context().Done():
	}
	select {
	case <-b.lateDone: // prefer the answer, even if a context has ended too
		return b.line.errorOf(b.out[p.index])
	default:
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return errClosedUnanswered
}
