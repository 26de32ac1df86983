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

// withdraw takes back a patient request whose caller has gone. If the request is still
// queued, it is never sent.
func (p place[In, Out]) withdraw() {
	b, l := p.batch, p.batch.line
	l.shard.mu.Lock()
	defer l.shard.mu.Unlock()
	if b.withdrawn == nil {
		b.withdrawn = map[int]bool{}
	}
	b.withdrawn[p.index] = true
	switch {
	case len(b.withdrawn) < len(b.in): // other callers still wait for the batch
	case b.cancel != nil: // it has been sent
		b.cancel()
	default:
		l.queue = slices.DeleteFunc(l.queue, func(queued *batch[In, Out]) bool { return queued == b })
	}
}

// sendPatientlyLocked sends the requests of b that were not withdrawn, and sets b.out. The
// watchdog does not end this call: only the callers, the driver's timeout or Close can.
func (l *line[In, Out]) sendPatientlyLocked(b *batch[In, Out]) (took time.Duration) {
	s := l.shard
	ctx, cancel := context.WithCancel(backend.WithPatience(s.mux.tasks.Context()))
	defer cancel()
	b.cancel = cancel
	l.sends++
	thisSend, successesBefore := l.sends, l.successes
	withdrawn := maps.Clone(b.withdrawn) // more may be withdrawn while the mutex is released

	in := b.in
	if len(withdrawn) > 0 {
		in = nil
		for i, request := range b.in {
			if !withdrawn[i] {
				in = append(in, request)
			}
		}
	}
	out, took := l.callServerLocked(ctx, in)
	b.out = out
	for _, i := range slices.Sorted(maps.Keys(withdrawn)) { // puts each reply at its request's index
		b.out = slices.Insert(b.out, i, l.failure(context.Canceled))
	}

	driverGaveUp := ctx.Err() == nil && took >= s.mux.timeout
	othersWereAnswered := l.successes > successesBefore
	switch {
	case slices.ContainsFunc(b.out, l.isAnswer):
		l.successes++
	case driverGaveUp && !othersWereAnswered:
		first := 0
		for withdrawn[first] {
			first++
		}
		l.failQueuedBeforeLocked(thisSend, l.errorOf(b.out[first]))
	}
	return took
}

func (l *line[In, Out]) isAnswer(out Out) bool { return IsAnswer(l.errorOf(out)) }

// IsAnswer reports whether a request's error, or nil, came from a server that works.
func IsAnswer(err error) bool {
	return err == nil || errors.Is(err, backend.ErrConflict) || errors.Is(err, backend.ErrTooLarge) || errors.Is(err, backend.ErrFull)
}

// failQueuedBeforeLocked is called when the driver has timed out on the send with the given
// number. It fails the batches whose requests all joined before that send began. Otherwise
// each of them would wait out the same timeout in turn.
func (l *line[In, Out]) failQueuedBeforeLocked(send uint64, cause error) {
	err := fmt.Errorf("%s answers nothing, so the request was not sent: %w", l.shard.name, cause)
	for len(l.queue) > 0 && l.queue[0].sendsBefore < send {
		l.dequeueLocked().finish(err)
	}
}
