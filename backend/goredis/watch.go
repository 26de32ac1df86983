package goredis

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

const (
	ownPing     = "bestby"
	pongTimeout = 3 * backend.Heartbeat
)

// Watch implements [backend.Watcher] with publish and subscribe.
func (b *Backend) Watch(ctx context.Context, topics []string, l backend.Listener) error {
	if coalesce.Context(b.mux).Err() != nil {
		return backend.ErrClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(coalesce.Context(b.mux), func() { cancel(backend.ErrClosed) })()

	subscription, err := b.subscribe(ctx, topics...)
	if err != nil {
		return err
	}
	w := watch{subscription: subscription, pinged: make(chan time.Time, 1), answered: make(chan struct{}, 1)}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.ping(ctx) })
	group.Go(func() error { return w.receive(ctx, l) })
	<-ctx.Done()
	_ = subscription.Close() // only this interrupts Receive
	_ = group.Wait()
	return context.Cause(ctx)
}

// watch has one ping in flight at a time. Its pong comes after everything that
// was published before it was sent. The client's own health check never waits
// for a pong, and hides reconnects.
type watch struct {
	subscription *redis.PubSub
	pinged       chan time.Time
	answered     chan struct{}
}

func (w watch) ping(ctx context.Context) error {
	for {
		sent := time.Now()
		w.pinged <- sent
		if err := w.subscription.Ping(ctx, ownPing); err != nil {
			return err
		}
		select {
		case <-w.answered:
		case <-time.After(pongTimeout):
			return errors.New("goredis: the subscription went silent")
		case <-ctx.Done():
			return nil
		}
		select {
		case <-time.After(time.Until(sent.Add(backend.Heartbeat * 9 / 10))):
		case <-ctx.Done():
			return nil
		}
	}
}

func (w watch) receive(ctx context.Context, l backend.Listener) error {
	vouched := false
	for {
		received, err := w.subscription.Receive(ctx)
		if err != nil {
			return err
		}
		switch received := received.(type) {
		case *redis.Message:
			l.Announced(received.Payload)
		case *redis.Subscription:
			if vouched {
				return errors.New("goredis: the subscription was interrupted")
			}
		case *redis.Pong:
			if received.Payload == ownPing {
				vouched = true
				l.Alive(<-w.pinged)
				w.answered <- struct{}{}
			}
		}
	}
}
