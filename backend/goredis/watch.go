package goredis

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

const pongTimeout = 3 * backend.Heartbeat

var errNewPrimary = errors.New("goredis: the subscription's server is no longer the primary")

type subscription struct {
	pubsub *redis.PubSub
	check  func() error // fails once its server may have stopped hearing every write
}

// subscribeToPrimary is for servers that do not pass announcements to each other. A
// subscription stays on the old primary after a failover, and that still answers pings.
// So the check asks the connections that writes use whether their server is the same.
func subscribeToPrimary(ctx context.Context, topics []string, primary func() (*node, error)) (subscription, error) {
	identify := func() (*node, uint64, error) {
		n, err := primary()
		if err != nil {
			return nil, 0, err
		}
		t, err := n.roundTrip(ctx, nil, false)
		return n, t.life, err
	}
	subscribed, subscribedLife, err := identify()
	if err != nil {
		return subscription{}, err
	}
	check := func() error {
		n, life, err := identify()
		if err == nil && (n != subscribed || life != subscribedLife) {
			return errNewPrimary
		}
		return err
	}
	return subscription{pubsub: subscribed.bounded().Subscribe(ctx, topics...), check: check}, nil
}

// A watch has one ping in flight at a time. Its pong comes after everything that
// was published before it was sent. The client's own health check never waits
// for a pong, and hides reconnects.
type watch struct {
	ctx      context.Context
	end      context.CancelCauseFunc
	received chan any
	pings    chan string // their payloads
}

// Watch implements [backend.Watcher] with publish and subscribe.
func (b *Backend) Watch(ctx context.Context, topics []string, l backend.Listener) error {
	w, tasks := watch{received: make(chan any, 64), pings: make(chan string, 1)}, coalesce.Tasks(b.mux)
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
	return w.listen(len(topics), l)
}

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
func (w watch) listen(unconfirmed int, l backend.Listener) error {
	var pinged time.Time
	payload := rand.Text()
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
			case w.pings <- payload:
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
				if received.Payload == payload {
					payload = rand.Text()
					l.Alive(pinged)
					due, silence = time.After(time.Until(pinged.Add(backend.Heartbeat*9/10))), nil
				}
			}
		}
	}
}
