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
	"github.com/bestby-go/bestby/internal/task"
)

// keepInvalidations covers the time for which a primary that has been replaced goes
// on taking writes, while other processes already cache on the new one.
const keepInvalidations = 30 * time.Second

// Caches is the open Caches on a backend. A topic stands for those of them that an
// invalidation on it reaches.
type Caches interface {
	// LongestLag returns the greatest ReplicaLag among those on a topic.
	LongestLag(topic string) time.Duration

	// Clear invalidates all the keys of those on a topic, without waiting.
	Clear(topic string)
}

// Hub is the invalidations of all the Caches on one backend. They share tags,
// and perhaps keys, so each heeds what the others hold and owe.
type Hub struct {
	caches Caches
	forget func(key string)
	writer uint64 // stands for this process in holds
	tasks  *task.Group
	ledger ledger
	recent *keyspace.Journal[invalidation]

	mu       sync.Mutex
	keys     map[string]*keyState // those that are held, or being sent
	holders  map[*holder]struct{}
	renewing bool
}

// NewHub returns a Hub, which [Client.CloseHub] stops. Forget drops a key or a tag from
// the local tiers of the Caches.
func NewHub(b backend.Backend, caches Caches, forget func(key string)) *Hub {
	return &Hub{
		caches:  caches,
		forget:  forget,
		writer:  entry.NewToken(),
		tasks:   task.NewGroup(),
		ledger:  ledger{debts: map[string]debt{}},
		recent:  keyspace.NewJournal(b, keepInvalidations, repeat),
		keys:    map[string]*keyState{},
		holders: map[*holder]struct{}{},
	}
}

// Client invalidates for one Cache.
type Client struct {
	keyspace *keyspace.Keyspace
	hub      *Hub
	lag      entry.Millis
	closed   atomic.Bool
	account  account // guarded by the ledger's mutex
}

// NewClient returns the Client of a Cache with this ReplicaLag.
func (h *Hub) NewClient(k *keyspace.Keyspace, lag time.Duration) *Client {
	return &Client{keyspace: k, hub: h, lag: entry.Span(lag)}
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
	return c.invalidate(ctx, targetsOf(tags, topic, entry.Span(c.hub.caches.LongestLag(topic))))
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
		err = fmt.Errorf("%w: %w", c.owe(ctx, missed, cause), cause)
	}
	// Drop the local copies after the delete. If they went before it, a read in between
	// would fetch the old value, and keep that as a copy.
	for _, t := range targets {
		c.hub.forget(t.key)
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

// Close refuses further invalidations, and waits for what c owes. What is left stays in
// the ledger for as long as the Hub runs.
func (c *Client) Close(ctx context.Context) error {
	c.closed.Store(true)
	return c.awaitPaid(ctx)
}

// CloseHub is for the last Client. It stops the Hub, and counts all that any Client
// still owes as lost to c.
func (c *Client) CloseHub() {
	c.hub.recent.Close()
	c.hub.tasks.Stop()
	c.writeOff()
}
