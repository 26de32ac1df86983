// Package invalidate removes cached entries, and keeps them away while a Write
// is under way. What cannot be delivered is owed, and retried.
//
// A hold stands in a key's place on the server, and lists the processes that are
// writing its row. While it is there, nobody caches that key.
package invalidate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/shared"
	"github.com/bestby-go/bestby/internal/task"
)

// keepInvalidations covers the time for which a primary that has been replaced goes
// on taking writes, while other processes already cache on the new one.
const keepInvalidations = 30 * time.Second

// A hub is the invalidations of all the Caches on one backend. They share tags,
// and perhaps keys, so each heeds what the others hold and owe.
type hub struct {
	writer uint64 // stands for this process in holds
	tasks  *task.Group
	ledger ledger
	recent *keyspace.Journal[invalidation]

	mu       sync.Mutex
	clients  map[*Client]struct{}
	keys     map[string]*keyState // those that are held, or being sent
	renewing bool
}

func newHub(b backend.Backend) *hub {
	return &hub{
		writer:  entry.NewToken(),
		tasks:   task.NewGroup(),
		ledger:  ledger{debts: map[string]debt{}},
		recent:  keyspace.NewJournal(b, keepInvalidations, repeat),
		clients: map[*Client]struct{}{},
		keys:    map[string]*keyState{},
	}
}

// Client invalidates for one Cache.
type Client struct {
	keyspace *keyspace.Keyspace
	lag      entry.Millis
	forget   func(key string)
	clear    func()

	hub     *hub
	release func() (last bool)
	closed  atomic.Bool
	account account // guarded by the ledger's mutex
}

// Config is what a Client needs of its Cache.
type Config struct {
	Lag    time.Duration    // its ReplicaLag
	Forget func(key string) // drops a key or a tag from the backend's local tiers
	Clear  func()           // invalidates all its keys, without I/O
}

// Open returns a Client, to be closed once.
func Open(k *keyspace.Keyspace, config Config) *Client {
	c := &Client{keyspace: k, lag: entry.Span(config.Lag), forget: config.Forget, clear: config.Clear}
	c.hub, c.release = shared.Acquire(k.Backend.Shared(), func() *hub { return newHub(k.Backend) })
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	c.hub.clients[c] = struct{}{}
	return c
}

// A target is a key or a tag to invalidate.
type target struct {
	key, topic string
	lag        entry.Millis
}

func targetsOf(keys []string, topic string, lag entry.Millis) []target {
	targets := make([]target, len(keys))
	for i, key := range keys {
		targets[i] = target{key: key, topic: topic, lag: lag}
	}
	return targets
}

// Delete invalidates distinct keys.
func (c *Client) Delete(ctx context.Context, keys []string) error {
	return c.invalidate(ctx, targetsOf(keys, c.keyspace.Space.Topic(), c.lag))
}

// DeleteTags invalidates distinct tags, given by their server keys.
func (c *Client) DeleteTags(ctx context.Context, tags []string) error {
	topic := c.keyspace.Space.TagTopic()
	return c.invalidate(ctx, targetsOf(tags, topic, c.hub.longestLag(topic)))
}

// longestLag is that of the Caches that share a namespace, and so its tags.
func (h *hub) longestLag(tagTopic string) (lag entry.Millis) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for c := range h.clients {
		if c.lag > lag && c.keyspace.Space.TagTopic() == tagTopic {
			lag = c.lag
		}
	}
	return lag
}

// clearReach makes up for invalidations on a topic that found no room in the ledger.
// It clears each Cache of this process that they could have reached.
func (h *hub) clearReach(topic string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for c := range h.clients {
		if topic == c.keyspace.Space.Topic() || topic == c.keyspace.Space.TagTopic() {
			c.clear()
		}
	}
}

func (c *Client) invalidate(ctx context.Context, targets []target) error {
	if c.closed.Load() {
		return keyspace.ErrClosed
	}
	if w := writeOf(ctx); w != nil && w.hold(c, targets) {
		_ = c.deliver(ctx, targets) // an outage must not fail the transaction
		return nil
	}
	return c.deliver(ctx, targets)
}

// deliver sends targets, and puts in the ledger each one that did not land.
func (c *Client) deliver(ctx context.Context, targets []target) (err error) {
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // the row has changed all the same
	}
	var missed []debt
	var cause error
	for i, failure := range c.send(ctx, targets, heedBreaker) {
		if failure != nil {
			late, _ := errors.AsType[*backend.LateError](failure)
			missed, cause = append(missed, debt{target: targets[i], late: late}), failure
		}
	}
	if missed != nil {
		err = fmt.Errorf("%w: %w", c.owe(missed, cause), cause)
	}
	// Only now: a read between an earlier forget and the delete would put the old
	// value back into the local tier.
	for _, t := range targets {
		c.forget(t.key)
	}
	return err
}

// An invalidation is one that has landed.
type invalidation struct {
	client *Client
	target target
}

// repeat makes invalidations again, in a new life of their server. What fails is
// owed, and so no more the journal's concern.
func repeat(ctx context.Context, _ []string, again []invalidation) []error {
	targets := map[*Client][]target{}
	for _, one := range again {
		targets[one.client] = append(targets[one.client], one.target)
	}
	for c, own := range targets {
		_ = c.deliver(ctx, own)
	}
	return make([]error, len(again))
}

// Close waits for what c owes. What is left stays in the ledger while another
// Cache is open, and is lost after that.
func (c *Client) Close(ctx context.Context) error {
	c.closed.Store(true)
	pending := c.awaitPaid(ctx)

	c.hub.mu.Lock()
	delete(c.hub.clients, c)
	c.hub.mu.Unlock()
	if c.release() {
		c.hub.recent.Close()
		c.hub.tasks.Stop()
		c.writeOff()
		pending = nil
	}
	if err := c.takeLoss(); err != nil {
		return err
	}
	return pending
}
