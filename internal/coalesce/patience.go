package coalesce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/bestby-go/bestby/backend"
)

// leave withdraws a patient request. One that is still queued is never sent.
func (t ticket[In, Out]) leave() {
	b, l := t.batch, t.batch.line
	l.shard.mu.Lock()
	defer l.shard.mu.Unlock()
	if b.left == nil {
		b.left = map[int]bool{}
	}
	b.left[t.index] = true
	switch {
	case len(b.left) < len(b.in): // others still want the batch
	case b.cancel != nil: // it has been sent
		b.cancel()
	default:
		l.queue = slices.DeleteFunc(l.queue, func(queued *batch[In, Out]) bool { return queued == b })
	}
}

// sendPatiently is sendPromptly for a batch that only its callers, the driver or
// Close can end.
func (l *line[In, Out]) sendPatiently(b *batch[In, Out]) (took time.Duration) {
	s := l.shard
	ctx, cancel := context.WithCancel(backend.WithPatience(s.mux.tasks.Context()))
	defer cancel()
	b.cancel = cancel
	l.sends++
	thisSend, successesBefore := l.sends, l.successes
	left := maps.Clone(b.left) // more may leave while the mutex is released

	in := b.in
	if len(left) > 0 {
		in = nil
		for i, request := range b.in {
			if !left[i] {
				in = append(in, request)
			}
		}
	}
	out, took := l.call(ctx, in)
	b.out = out
	for _, i := range slices.Sorted(maps.Keys(left)) { // puts each reply at its request's index
		b.out = slices.Insert(b.out, i, l.failure(context.Canceled))
	}

	driverGaveUp := ctx.Err() == nil && took >= s.mux.timeout
	othersWereAnswered := l.successes > successesBefore
	switch {
	case slices.ContainsFunc(b.out, l.isAnswer):
		l.successes++
	case driverGaveUp && !othersWereAnswered:
		first := 0
		for left[first] {
			first++
		}
		l.failQueuedBefore(thisSend, l.errorOf(b.out[first]))
	}
	return took
}

// isAnswer reports whether out came from the server.
func (l *line[In, Out]) isAnswer(out Out) bool {
	err := l.errorOf(out)
	return err == nil || errors.Is(err, backend.ErrConflict) || errors.Is(err, backend.ErrTooLarge) || errors.Is(err, backend.ErrFull)
}

// failQueuedBefore fails the batches that waited through the whole of a send on
// which the driver gave up. Else each would wait out the driver's timeout in turn.
func (l *line[In, Out]) failQueuedBefore(send uint64, cause error) {
	err := fmt.Errorf("%s answers nothing, so the request was not sent: %w", l.shard.name, cause)
	for len(l.queue) > 0 && l.queue[0].sendsBefore < send {
		l.dequeue().finish(err)
	}
}
