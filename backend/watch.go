package backend

import (
	"context"
	"time"
)

// Heartbeat is the longest pause between calls of [Listener.Alive] on a
// healthy subscription, apart from network delay.
const Heartbeat = 400 * time.Millisecond

// Watcher is a [Backend] that delivers the announcements of [Op.Topic].
type Watcher interface {
	// Watch subscribes to topics and blocks. It returns an error when ctx ends,
	// when the backend closes, and whenever an announcement may have been lost:
	// it never reconnects. It calls l from one goroutine at a time, and not
	// after it has returned.
	Watch(ctx context.Context, topics []string, l Listener) error
}

// Listener receives what a [Watcher] hears. Its methods do not block.
type Listener interface {
	// Announced reports that an op on key was applied.
	Announced(key string)

	// Alive is first called once the subscription is in place. Each call promises that
	// every announcement made between that moment and asOf has been delivered.
	Alive(asOf time.Time)
}

// PermitListener is a Listener that answers reads from copies only while it has a permit.
// A [Watcher] that makes writers wait for such listeners (see [Op.Topic]) calls Permit in
// place of Alive. Any other Watcher treats it as a plain Listener.
type PermitListener interface {
	Listener

	// Permit is first called once the subscription is in place. It allows copies from
	// after that moment to be served until the given time. The zero Time ends the permit.
	Permit(until time.Time)
}
