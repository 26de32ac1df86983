package sim

import (
	"context"
	"sync"
	"time"

	"github.com/bestby-go/bestby/backend"
)

// A watchingLink is a link that also carries announcements, in order and late.
type watchingLink struct{ *link }

// A message is an announcement, or a heartbeat if it has no key.
type message struct {
	sent time.Time
	key  string
}

// A wire holds the messages that are on their way. It has room for far more than a delay's worth.
type wire chan message

func (w wire) Announced(key string) { w <- message{time.Now(), key} }
func (w wire) Alive(time.Time)      { w <- message{sent: time.Now()} }

func (l watchingLink) Watch(ctx context.Context, topics []string, listener backend.Listener) error {
	ctx, stop := context.WithCancel(ctx)
	messages := make(wire, 1024)
	var subscription sync.WaitGroup
	defer subscription.Wait()
	defer stop()
	for n := range l.world.shards {
		subscription.Go(func() {
			_ = l.world.shards[n].current().Watch(ctx, topics, messages) // it ends with ctx, or at a restart
			stop()
		})
	}

	nextBeat := time.Now().Add(backend.Heartbeat) // no Ticker: see task.Sleep
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(max(1, time.Until(nextBeat))):
			nextBeat = time.Now().Add(backend.Heartbeat)
			messages.Alive(time.Now())
		case m := <-messages:
			if err := l.deliver(ctx, m, listener); err != nil {
				return err
			}
		}
	}
}

// deliver loses m during an outage of the first shard, which carries the subscription.
func (l watchingLink) deliver(ctx context.Context, m message, listener backend.Listener) error {
	if !sleep(ctx, time.Until(m.sent.Add(l.world.scenario.Announcements))) {
		return ctx.Err()
	}
	switch {
	case l.outageOf(0) != none:
		for l.outageOf(0) == requestLost && sleep(ctx, 100*ms) {
			continue // a silent link reports nothing until it is back
		}
		return errBroken
	case m.key == "":
		listener.Alive(m.sent)
	default:
		listener.Announced(m.key)
	}
	return nil
}
