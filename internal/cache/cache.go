// Package cache is the protocol of aside.Cache, for keys and values of any type.
// Start with read.go. docs/architecture.md defines the words.
package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/codec"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/flight"
	"github.com/bestby-go/bestby/internal/invalidate"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/local"
	"github.com/bestby-go/bestby/internal/report"
	"github.com/bestby-go/bestby/internal/shared"
	"github.com/bestby-go/bestby/internal/task"
	"github.com/bestby-go/bestby/negative"
	"github.com/bestby-go/bestby/ttl"
)

const (
	// closeWait bounds Close when its context has no deadline.
	closeWait = 5 * time.Second

	// closeGrace is how long Close waits for a loader to heed its context.
	closeGrace = 250 * time.Millisecond
)

// Values is what needs the Cache's types. A key is a K, and a value a *V.
type Values interface {
	// Encode may also return what Decode would make of the payload.
	Encode(value any) (payload []byte, decoded any, err error)
	Decode(payload []byte) (value any, err error)

	// Policy returns the lifetime of a value, which may be invalid.
	Policy(key, value any) ttl.Policy

	// TagsFor returns the server keys of the tags that a value shows.
	TagsFor(key, value any) []string
}

// Config is the validated options of an aside.Cache.
type Config struct {
	Backend backend.Backend
	Space   entry.Space
	Report  *report.Reporter

	Values Values
	Shape  uint32
	Plan   *codec.Plan

	Loader, BatchLoader Loader // either may be nil
	MaxBatch, MaxLoads  int
	LoadTimeout         time.Duration

	Policy       ttl.Policy
	VariesPolicy bool // it has TTLFor
	HasTagsFor   bool
	Negative     negative.Policy
	ReplicaLag   time.Duration
	Local        local.Config
}

// Cache is safe for concurrent use.
type Cache struct {
	config        Config
	report        *report.Reporter
	keyspace      *keyspace.Keyspace
	local         *local.Tier
	memo          *local.Memo // or nil
	invalidations *invalidate.Client
	flights       *flight.Table[work, result]

	markers   markers
	missScore missScore

	auditing atomic.Bool
	sampling atomic.Pointer[chan Query] // set while an audit waits for a hit

	siblings        *siblings
	releaseSiblings func() (last bool)

	closed   atomic.Bool
	bypass   atomic.Bool
	tasks    *task.Group // goroutines that run only this library's code
	loaders  *task.Group // those that call a loader, which may hang
	reads    sync.Pool
	loadTime atomic.Int64 // follows the slowest recent loads

	// nestedBatch bounds batches once a batch loader has read a Cache; until then it is 0.
	nestedBatch atomic.Int64
}

// New returns a Cache. It waits for no I/O.
func New(config Config) (*Cache, error) {
	config.Local.Topics = []string{config.Space.Topic(), config.Space.TagTopic()}
	config.Local.Lost = func(err error) {
		config.Report.Warn("invalidations cannot be heard, so the local tier is bypassed", err)
	}
	tier, err := local.Open(config.Backend, config.Local)
	if err != nil {
		return nil, err
	}
	space := keyspace.Open(config.Backend, config.Space, config.Report, keyspace.Caching)
	c := &Cache{
		config:   config,
		report:   config.Report,
		keyspace: space,
		local:    tier,
		flights:  flight.NewTable[work, result](config.MaxLoads),
		tasks:    task.NewGroup(),
		loaders:  task.NewGroup(),
	}
	c.markers.init(config.Space.Marker())
	c.siblings, c.releaseSiblings = shared.Acquire(config.Backend.Shared(), newSiblings)
	c.siblings.add(c)
	if config.Plan.Copyable() && !tier.Enabled() { // a tier keeps its own, within its own bounds
		c.memo = local.OpenMemo(config.Backend.Shared())
	}
	c.invalidations = invalidate.Open(space, invalidate.Config{Lag: config.ReplicaLag, Forget: tier.Forget, Clear: c.clearSoon})
	return c, nil
}

// SetBypass is aside.Cache.SetBypass.
func (c *Cache) SetBypass(on bool) { c.bypass.Store(on) }

func (c *Cache) sharesBackend(other *Cache) bool {
	return c.config.Backend.Shared() == other.config.Backend.Shared()
}

// Invalidations returns what deletes this Cache's keys and tags.
func (c *Cache) Invalidations() *invalidate.Client { return c.invalidations }

// Lifetime is a context that ends when the Cache closes.
func (c *Cache) Lifetime() context.Context { return c.loaders.Context() }

// Usable returns the reason, if any, why a read cannot go on.
func (c *Cache) Usable(ctx context.Context) error {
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
	return c.awaitMarker(ctx)
}

// Close cancels loads, delivers what is owed, and stops all goroutines.
func (c *Cache) Close(ctx context.Context) error {
	if c.closed.Swap(true) {
		return nil
	}
	c.flights.Close()
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, closeWait)
		defer cancel()
	}
	err := c.awaitMarker(ctx)
	if err != nil && !errors.Is(err, invalidate.ErrLost) {
		err = fmt.Errorf("%w: %w", invalidate.ErrLost, err)
	}
	err = errors.Join(err, c.invalidations.Close(ctx))
	c.loaders.StopWithin(closeGrace)
	c.tasks.Stop()
	c.local.Close()
	if c.memo != nil {
		c.memo.Close()
	}
	c.keyspace.Close()
	c.siblings.remove(c)
	c.releaseSiblings()
	return err
}
