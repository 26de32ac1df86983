package goredis

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

const pongTimeout = 3 * backend.Heartbeat

// A watch has one ping in flight at a time. Its pong comes after everything that
// was published before it was sent. The client's own health check never waits
// for a pong, and hides reconnects.
type watch struct {
	ctx      context.Context
	end      context.CancelCauseFunc
	received chan any
	pings    chan string // their receipts
}

// Watch implements [backend.Watcher] with publish and subscribe.
func (b *Backend) Watch(ctx context.Context, topics []string, l backend.Listener) error {
	w, tasks := watch{received: make(chan any, 64), pings: make(chan string, 1)}, coalesce.Tasks(b.mux)
	w.ctx, w.end = context.WithCancelCause(ctx)
	defer w.end(nil)
	defer context.AfterFunc(tasks.Context(), func() { w.end(backend.ErrClosed) })()

	// The client cannot be interrupted, so its I/O is on other goroutines.
	tasks.Go(func() {
		if subscription, err := b.subscribe(w.ctx, topics...); err != nil {
			w.end(err)
		} else {
			w.converse(subscription)
		}
	})
	return w.listen(len(topics), l)
}

func (w watch) converse(subscription *redis.PubSub) {
	var receiving sync.WaitGroup
	defer receiving.Wait()
	defer subscription.Close() // only this interrupts Receive
	receiving.Go(func() {
		for w.ctx.Err() == nil {
			received, err := subscription.Receive(w.ctx)
			if err != nil {
				w.end(err)
				return
			}
			select {
			case w.received <- received:
			case <-w.ctx.Done():
			}
		}
	})
	for {
		select {
		case receipt := <-w.pings:
			if err := subscription.Ping(w.ctx, receipt); err != nil {
				w.end(err)
			}
		case <-w.ctx.Done():
			return
		}
	}
}

// listen pings only once each topic is confirmed: after a failed SUBSCRIBE the
// client reconnects, and would answer pings while it hears nothing.
func (w watch) listen(unconfirmed int, l backend.Listener) error {
	var pinged time.Time
	receipt := newReceipt()
	var due <-chan time.Time
	for silence := time.After(4 * pongTimeout); ; {
		select {
		case <-w.ctx.Done():
			return context.Cause(w.ctx)
		case <-silence:
			return errors.New("goredis: the subscription went silent")
		case <-due:
			pinged, silence = time.Now(), time.After(pongTimeout)
			select {
			case w.pings <- receipt:
			default: // one is waiting to be sent
			}
		case received := <-w.received:
			switch received := received.(type) {
			case *redis.Message:
				l.Announced(received.Payload)
			case *redis.Subscription:
				if unconfirmed--; unconfirmed < 0 {
					return errors.New("goredis: the subscription was interrupted")
				} else if unconfirmed == 0 {
					due = time.After(0)
				}
			case *redis.Pong:
				if received.Payload == receipt {
					receipt = newReceipt()
					l.Alive(pinged)
					due, silence = time.After(time.Until(pinged.Add(backend.Heartbeat*9/10))), nil
				}
			}
		}
	}
}
