package goredis

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

const (
	pingInterval     = backend.Heartbeat * 9 / 10
	pongTimeout      = 3 * backend.Heartbeat
	subscribeTimeout = 4 * pongTimeout
)

// A watch has at most one unanswered ping. The pong comes after everything that was
// published before the ping was sent. The client's own health check never waits
// for a pong, and hides reconnects.
type watch struct {
	ctx      context.Context
	end      context.CancelCauseFunc
	received chan any
	pings    chan string // their payloads
	topics   []string
}

// Watch implements [backend.Watcher] with publish and subscribe.
func (b *Backend) Watch(ctx context.Context, topics []string, l backend.Listener) error {
	tasks := coalesce.Tasks(b.mux)
	w := watch{topics: topics, received: make(chan any, 64), pings: make(chan string, 1)}
	w.ctx, w.end = context.WithCancelCause(ctx)
	defer w.end(nil)
	defer context.AfterFunc(tasks.Context(), func() { w.end(backend.ErrClosed) })()

	// The client cannot be interrupted, so its I/O is on other goroutines.
	tasks.Go(func() {
		if s, err := b.topology.subscribe(w.ctx, topics); err != nil {
			w.end(err)
		} else {
			w.converse(s)
		}
	})
	return w.listen(l)
}

// converse does the I/O: it passes on what the server sends, and sends the pings that listen asks for.
func (w watch) converse(s subscription) {
	var receiving sync.WaitGroup
	defer receiving.Wait()
	defer s.pubsub.Close() // only this interrupts Receive
	receiving.Go(func() {
		for w.ctx.Err() == nil {
			received, err := s.pubsub.Receive(w.ctx)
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
		case payload := <-w.pings:
			if err := s.check(); err != nil {
				w.end(err)
			} else if err := s.pubsub.Ping(w.ctx, payload); err != nil {
				w.end(err)
			}
		case <-w.ctx.Done():
			return
		}
	}
}

// listen pings only once each topic is confirmed: after a failed SUBSCRIBE the
// client reconnects, and would answer pings while it hears nothing.
func (w watch) listen(l backend.Listener) error {
	unconfirmed := len(w.topics)
	var pinged time.Time
	payload := rand.Text()
	var pingDue <-chan time.Time
	for silence := time.After(subscribeTimeout); ; {
		select {
		case <-w.ctx.Done():
			return context.Cause(w.ctx)
		case <-silence:
			return errors.New("goredis: the subscription went silent")
		case <-pingDue:
			pinged, silence = time.Now(), time.After(pongTimeout)
			select {
			case w.pings <- payload:
			default: // one is waiting to be sent
			}
		case received := <-w.received:
			switch received := received.(type) {
			case *redis.Message:
				if slices.Contains(w.topics, received.Channel) {
					l.Announced(received.Payload)
				}
			case *redis.Subscription:
				if !slices.Contains(w.topics, received.Channel) {
					break // see subscribeWithOwnChannel
				}
				unconfirmed--
				if unconfirmed < 0 { // the client has reconnected, and subscribed again
					return errors.New("goredis: the subscription was interrupted")
				}
				if unconfirmed == 0 {
					pingDue = time.After(0)
				}
			case *redis.Pong:
				if received.Payload == payload {
					payload = rand.Text()
					l.Alive(pinged)
					pingDue, silence = time.After(time.Until(pinged.Add(pingInterval))), nil
				}
			}
		}
	}
}
