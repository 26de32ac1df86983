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

// A watch is one subscription. The client cannot be interrupted, so converse does the I/O
// on other goroutines, while listen keeps the time and calls the listener.
//
// It has one ping under way at a time. Its pong comes after everything that was published
// before it was sent. The client's own health check never waits for a pong, and hides
// reconnects.
type watch struct {
	ctx      context.Context
	end      context.CancelCauseFunc
	topics   []string
	channels []string      // the topics, and then the keys of the permits
	holder   *permitHolder // nil if it has no permits

	pings    chan string    // to converse: their payloads
	acks     chan []roundID // to converse: the rounds that have been heard
	renewals chan []roundID // to listen: what the renewal before a ping returned
	received chan any       // to listen
	stopped  chan struct{}  // closed when the listener serves no more copies

	// The rest is listen's.
	listener    backend.Listener
	permitted   backend.PermitListener // the same, if it has permits
	log         roundLog
	unconfirmed int       // of the channels
	pinged      time.Time // when it asked for the last ping
	payload     string    // of that ping
	pingDue     <-chan time.Time
	silence     <-chan time.Time
}

// Watch implements [backend.Watcher] with publish and subscribe. On one primary, it gives
// permits to a [backend.PermitListener].
func (b *Backend) Watch(ctx context.Context, topics []string, l backend.Listener) error {
	tasks := coalesce.Tasks(b.mux)
	w := &watch{
		topics: topics, channels: topics, listener: l,
		pings: make(chan string, 1), acks: make(chan []roundID, 1), renewals: make(chan []roundID),
		received: make(chan any, 64), stopped: make(chan struct{}),
	}
	if permitted, ok := l.(backend.PermitListener); ok && b.topology.hasOnePrimary() {
		w.permitted, w.holder = permitted, newPermitHolder(topics)
		w.channels = slices.Concat(topics, w.holder.keys)
	}
	w.ctx, w.end = context.WithCancelCause(ctx)
	defer context.AfterFunc(tasks.Context(), func() { w.end(backend.ErrClosed) })()

	left := make(chan struct{})
	started := tasks.Go(func() {
		defer close(left)
		if s, err := b.topology.subscribe(w.ctx, w.channels); err != nil {
			w.end(err)
		} else {
			w.converse(s)
		}
	})
	err := w.listen()
	w.end(err)
	if w.holder != nil && started {
		w.permitted.Permit(time.Time{})
		close(w.stopped)
		// The process may be about to exit, and should then delay no writer.
		select {
		case <-left:
		case <-time.After(min(b.Timeout(), permitTime)):
		}
	}
	return err
}

// converse passes on what the server sends, and sends what listen asks for.
func (w *watch) converse(s subscription) {
	var receiving sync.WaitGroup
	defer receiving.Wait()
	defer s.pubsub.Close() // only this interrupts Receive
	receiving.Go(func() { w.receive(s.pubsub) })
	for w.ctx.Err() == nil {
		var err error
		select {
		case payload := <-w.pings:
			err = w.ping(s, payload)
		case heard := <-w.acks:
			err = w.holder.acknowledge(w.ctx, s, heard)
		case <-w.ctx.Done():
		}
		if err != nil {
			w.end(err)
		}
	}
	if w.holder != nil {
		<-w.stopped // once the permits are back, writers no longer wait for this listener
		w.holder.leave(w.ctx, s)
	}
}

func (w *watch) receive(pubsub *redis.PubSub) {
	for w.ctx.Err() == nil {
		received, err := pubsub.Receive(w.ctx)
		if err != nil {
			w.end(err)
			return
		}
		select {
		case w.received <- received:
		case <-w.ctx.Done():
		}
	}
}

// ping first checks that the server is still the primary, and renews the permits.
func (w *watch) ping(s subscription, payload string) error {
	if w.holder == nil {
		if err := s.send(w.ctx, nil); err != nil {
			return err
		}
		return s.pubsub.Ping(w.ctx, payload)
	}
	rounds, err := w.holder.renew(w.ctx, s)
	if err != nil {
		return err
	}
	select {
	case w.renewals <- rounds:
	case <-w.ctx.Done():
	}
	return s.pubsub.Ping(w.ctx, payload)
}

// listen returns why the subscription has ended.
func (w *watch) listen() error {
	w.unconfirmed, w.silence = len(w.channels), time.After(subscribeTimeout)
	for {
		received := w.received
		if joining := w.holder != nil && !w.pinged.IsZero() && w.log.heard == nil; joining {
			received = nil // rounds must wait until the first renewal says where they start
		}
		select {
		case <-w.ctx.Done():
			return context.Cause(w.ctx)
		case <-w.silence:
			return errors.New("goredis: the subscription went silent")
		case <-w.pingDue:
			w.pinged, w.payload, w.silence = time.Now(), rand.Text(), time.After(pongTimeout)
			w.pings <- w.payload // the last one has been answered, so there is room
		case rounds := <-w.renewals:
			w.log.noteRenewal(rounds)
		case message := <-received:
			if err := w.handle(message); err != nil {
				return err
			}
		}
	}
}

func (w *watch) handle(message any) error {
	switch message := message.(type) {
	case *redis.Message:
		return w.hear(message)
	case *redis.Subscription:
		return w.confirm(message.Channel)
	case *redis.Pong:
		if message.Payload == w.payload && w.payload != "" {
			return w.vouch()
		}
	}
	return nil
}

func (w *watch) hear(message *redis.Message) error {
	i := slices.Index(w.channels, message.Channel)
	if i < 0 {
		return nil // see subscribeWithOwnChannel
	}
	if i < len(w.topics) {
		w.listener.Announced(message.Payload)
		return nil
	}
	news, err := w.log.hear(i-len(w.topics), message.Payload)
	if news {
		select {
		case <-w.acks: // this one takes its place
		default:
		}
		w.acks <- slices.Clone(w.log.heard)
	}
	return err
}

// confirm starts the pings once each channel is confirmed. After a failed SUBSCRIBE the
// client reconnects, and would answer pings while it hears nothing.
func (w *watch) confirm(channel string) error {
	if !slices.Contains(w.channels, channel) {
		return nil // see subscribeWithOwnChannel
	}
	w.unconfirmed--
	if w.unconfirmed < 0 { // the client has reconnected, and subscribed again
		return errors.New("goredis: the subscription was interrupted")
	}
	if w.unconfirmed == 0 {
		w.pingDue = time.After(0)
	}
	return nil
}

// vouch tells the listener that the last ping has been answered.
func (w *watch) vouch() error {
	interval := pingInterval
	if w.holder == nil {
		w.listener.Alive(w.pinged)
	} else {
		if err := w.log.checkCaughtUp(); err != nil {
			return err
		}
		w.permitted.Permit(w.pinged.Add(permitTime - permitMargin))
		interval = renewEvery
	}
	w.payload, w.silence, w.pingDue = "", nil, time.After(time.Until(w.pinged.Add(interval)))
	return nil
}
