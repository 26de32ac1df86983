// Package cache is the protocol of aside.Cache, for keys and values of any type.
// docs/architecture.md defines its words.
//
// Three files tell the story of a read:
//
//   - read.go looks the keys up, judges what it finds, and answers the caller.
//   - flight.go lets the callers that missed share one answer for each key.
//   - load.go gets that answer: slot, lease, loader, fill.
//
// Each other file is one feature, which a reader of those three can skip.
package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/codec"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/invalidate"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/local"
	"github.com/bestby-go/bestby/internal/report"
	"github.com/bestby-go/bestby/internal/task"
	"github.com/bestby-go/bestby/negative"
	"github.com/bestby-go/bestby/ttl"
)

const (
	// closeWait bounds Close when its context has no deadline.
	closeWait = 5 * time.Second

	// endedCloseWait bounds Close when its context has already ended.
	endedCloseWait = time.Second

	// loaderExitWait is how long Close waits for a loader to heed its context.
	loaderExitWait = 250 * time.Millisecond
)

// Values is what needs the Cache's types. A key is a K, and a value a *V.
type Values interface {
	// Encode may also return what Decode would make of the payload.
	Encode(value any) (payload []byte, decoded any, err error)
	Decode(payload []byte) (value any, err error)

	// Policy returns the lifetime of a value, which may be invalid.
	Policy(key, value any) ttl.Policy

	// KeyText returns a key's text, as it is before any hashing.
	KeyText(key any) string

	// TagsFor returns the server keys of the tags that a value shows.
	TagsFor(key, value any) []string
}

// Loader is a user's function, for distinct keys.
type Loader interface {
	Load(ctx context.Context, keys []any) (Rows, error)
}

// Rows is what a Loader found.
type Rows struct {
	Values  []any // for each key a *V, or nil if it is absent
	Unasked int   // rows that it returned under other keys
	Batch   bool  // the loader takes several keys
}

// Config is the validated options of an aside.Cache.
type Config struct {
	Backend backend.Backend
	Space   entry.Space
	Report  *report.Reporter

	Values Values
	Shape  uint32
	Plan   *codec.Plan

	// Clones says that a clone of a value is just what decoding it again would give. A
	// user's codec may return something that callers are meant to share.
	Clones bool

	Loader, BatchLoader Loader // either may be nil
	MaxBatch, MaxLoads  int
	LoadTimeout         time.Duration

	Policy     ttl.Policy
	HasTTLFor  bool
	HasTagsFor bool
	Negative   negative.Policy
	ReplicaLag time.Duration
	Local      local.Config
}

// ValidPolicy reports a policy that a Cache cannot have.
func ValidPolicy(p ttl.Policy) error {
	if err := p.Validate(); err != nil || p.Idle() == 0 {
		return err
	}
	return errors.New("a sliding lifetime would keep a busy key old; it is for a Store")
}

// Cache is safe for concurrent use.
type Cache struct {
	config        Config
	report        *report.Reporter
	keyspace      *keyspace.Keyspace
	invalidations *invalidate.Client
	flights       flightTable
	reads         sync.Pool // of *Read

	// The state of the features.
	batching batching // batch.go
	markers  markers  // clear.go
	copies   copies   // copies.go
	memo     memo     // memo.go
	guess    guess    // guess.go
	loadTime loadTime // refresh.go
	sampler  sampler  // audit.go

	commons *commons
	closed  atomic.Bool
	bypass  atomic.Bool
	tasks   *task.Group // goroutines that run only this library's code
	loaders *task.Group // those that call a loader, which may hang
}

// New returns a Cache. It waits for no I/O.
func New(config Config) *Cache {
	c := &Cache{
		config:  config,
		report:  config.Report,
		commons: commonsOf(config.Backend),
		tasks:   task.NewGroup(),
		loaders: task.NewGroup(),
	}
	c.flights.init(c)
	c.batching.cache = c
	c.commons.add(c, func(breaker *keyspace.Breaker, parts *cacheParts) {
		c.keyspace = keyspace.New(config.Backend, breaker, config.Space, config.Report, keyspace.Caching)
		c.invalidations = parts.hub.NewClient(c.keyspace, config.ReplicaLag)
		c.markers.init(c, parts.fence)
		c.copies.init(c, parts.fence)
		c.memo.init(c, parts.memos)
	})
	return c
}

// SetBypass is aside.Cache.SetBypass.
func (c *Cache) SetBypass(on bool) { c.bypass.Store(on) }

// Invalidations returns what deletes this Cache's keys and tags.
func (c *Cache) Invalidations() *invalidate.Client { return c.invalidations }

// Clear is aside.Cache.Clear.
func (c *Cache) Clear(ctx context.Context) error { return c.markers.clear(ctx) }

// untilClosed is a context that ends when the Cache closes.
func (c *Cache) untilClosed() context.Context { return c.loaders.Context() }

// usable returns the reason, if any, why a read cannot go on.
func (c *Cache) usable(ctx context.Context) error {
	if c.closed.Load() {
		return keyspace.ErrClosed
	}
	return ctx.Err()
}

// Flush waits until the Cache owes neither a delete nor a Clear.
func (c *Cache) Flush(ctx context.Context) error {
	if err := c.invalidations.Flush(ctx); err != nil {
		return err
	}
	return c.markers.flush(ctx)
}

// Close cancels loads, delivers what is owed, and stops all goroutines.
func (c *Cache) Close(ctx context.Context) error {
	if c.closed.Swap(true) {
		return nil
	}
	c.flights.cancelLoads()
	began, owes := time.Now(), c.invalidations.Owed() > 0 || c.markers.restoring.Load()
	if owes {
		began = c.commons.beginCloseWait()
	}
	ctx, cancel := closeContext(ctx, began)
	defer cancel()
	errClear := c.markers.flush(ctx)
	if errClear != nil && !errors.Is(errClear, invalidate.ErrLost) {
		errClear = fmt.Errorf("%w: %w", invalidate.ErrLost, errClear)
	}
	errOwed := c.invalidations.Close(ctx)
	if owes && errClear == nil && errOwed == nil {
		c.commons.endCloseWait()
	}

	c.loaders.StopWithin(loaderExitWait)
	c.tasks.Stop()
	c.checkFlightsEnd()
	c.copies.close()
	c.memo.close()
	if wasLast := c.commons.remove(c); wasLast {
		errOwed = nil // nothing is owed any more: it has landed, or is lost
	}
	return errors.Join(errClear, cmp.Or(c.invalidations.TakeLoss(), errOwed))
}

// closeContext bounds a wait of Close that counts from began.
func closeContext(ctx context.Context, began time.Time) (context.Context, context.CancelFunc) {
	if ctx.Err() != nil { // as it often has at shutdown; the rows have changed all the same
		return context.WithDeadline(context.WithoutCancel(ctx), began.Add(endedCloseWait))
	}
	if _, bounded := ctx.Deadline(); bounded {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, began.Add(closeWait))
}
