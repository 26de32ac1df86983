package coalesce

import (
	"context"
	"sync/atomic"

	"github.com/bestby-go/bestby/backend"
)

// A batch takes requests until a lane sends it, and never after: a reply that
// is already on its way may be older than the request.
type batch[In, Out any] struct {
	line  *line[In, Out]
	in    []In
	out   []Out
	bytes int
	since uint64 // the tick at which it began to wait

	err      error // fails the whole batch; a lane may then still be writing to out
	finished atomic.Bool
	done     chan struct{}
	late     chan struct{} // only for writes that the watchdog gave up on; closed once out is filled

	// Only for patient batches.
	left        map[int]bool       // the requests whose callers have gone
	cancel      context.CancelFunc // set when a lane takes the batch
	sendsBefore uint64             // the line's sends when the last request joined
}

func (b *batch[In, Out]) finish(err error) {
	b.err = err
	b.finished.Store(true)
	close(b.done)
}

// A ticket is one request's place in a batch. The zero ticket is for a request that got none.
type ticket[In, Out any] struct {
	batch *batch[In, Out]
	index int
}

// wakeLane finds a lane for the batch, if t has its first place.
func (t ticket[In, Out]) wakeLane() {
	if t.batch == nil || t.index > 0 {
		return
	}
	l := t.batch.line
	l.shard.mu.Lock()
	defer l.shard.mu.Unlock()
	l.addLane()
}

func (t ticket[In, Out]) wait(ctx context.Context) Out {
	b, l := t.batch, t.batch.line
	switch { // the first two cases are cheaper than a select
	case b.finished.Load():
	case ctx.Done() == nil:
		<-b.done
	default:
		select {
		case <-b.done:
		case <-ctx.Done():
			if l.class.patient {
				t.leave()
			}
			return l.failure(ctx.Err())
		}
	}
	switch {
	case b.err == nil:
		return b.out[t.index]
	case b.late != nil:
		return l.failure(&backend.LateError{Err: b.err, Outcome: t.outcome})
	default:
		return l.failure(b.err)
	}
}

// outcome is [backend.LateError.Outcome].
func (t ticket[In, Out]) outcome(ctx context.Context) error {
	b := t.batch
	select {
	case <-b.late:
	case <-ctx.Done():
	case <-b.line.shard.mux.tasks.Context().Done():
	}
	select {
	case <-b.late: // an answer that has come wins
		return b.line.errorOf(b.out[t.index])
	default:
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return errClosedUnanswered
}
