package aside

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/cache"
	"github.com/bestby-go/bestby/internal/codec"
	"github.com/bestby-go/bestby/internal/entry"
)

var errNoLoader = errors.New("bestby: the loader is nil")

// Cache holds copies of data whose truth is elsewhere. It is safe for concurrent
// use, and every caller gets a value of its own.
//
// It has no Set, because two writers can set in the wrong order. To update a
// key, call Delete; to prime it, Get.
type Cache[K comparable, V any] struct {
	typed[K, V]
	options CacheOptions[K, V]
	core    *cache.Cache
	local   *localTier[K, V] // nil without Local
	absent  error
}

// NewCache checks the options and the types K and V. It waits for no I/O.
func NewCache[K comparable, V any](b backend.Backend, o CacheOptions[K, V]) (*Cache[K, V], error) {
	t, err := newTyped[K](b, sharedOptions[V]{o.Name, o.Namespace, false, o.Codec, o.Logger, o.Observer})
	c := &Cache[K, V]{typed: t, options: o, absent: o.Negative.Err()}
	if err = cmp.Or(err, o.validate(b)); err == nil && o.Local.Size > 0 {
		c.local, err = newLocalTier(&c.typed, o.Local)
	}
	if err != nil {
		return nil, fmt.Errorf("bestby: Cache %q: %w", o.Name, err)
	}

	config := cache.Config{
		Keyspace:       t.keyspace,
		Space:          t.space,
		Shape:          codec.Shape[V](t.codec),
		Policy:         o.TTL,
		MaxGrace:       entry.Span(o.TTL.StaleIfError()),
		AbsentLifetime: o.Negative.Lifetime(),
		ReplicaLag:     o.ReplicaLag,
		LoadTimeout:    cmp.Or(o.LoadTimeout, defaultLoadTimeout),
		MaxLoads:       cmp.Or(o.MaxLoads, defaultMaxLoads),
		Decodes: func(payload []byte) bool {
			_, err := t.decode(payload)
			return err == nil
		},
	}
	if o.TTLFor != nil {
		config.MaxGrace = entry.Forever
	}
	if c.local != nil {
		config.Forget = c.local.Announced
	}
	c.core = cache.New(config)
	if watcher, ok := b.(backend.Watcher); ok && c.local != nil {
		c.local.Watch(c.core.Tasks, watcher, []string{t.space.Topic(), t.space.TagTopic()}, func(err error) {
			c.core.Report.Warn("invalidations cannot be heard, so the local tier is bypassed", err)
		})
	}
	return c, nil
}

// Get returns key's value from the cache, or else from load. For an absent row,
// load returns [ErrNotFound], sql.ErrNoRows or one of Negative.Errors. Any other
// error goes to all who wait for that load, and is not remembered.
//
// Callers of one key share one load, so it must depend on the key alone. It keeps
// the values of the context that began it, but has its own timeout: each caller
// leaves when its own context ends. A loader that reads a Cache must pass on the
// context that it was given.
func (c *Cache[K, V]) Get(ctx context.Context, key K, load func(context.Context, K) (V, error)) (V, error) {
	var out [1]outcome[V]
	if load == nil {
		return out[0].value, errNoLoader
	}
	c.read(ctx, []K{key}, source[K, V]{one: load}, out[:])
	return out[0].value, out[0].err
}

// GetMany is [Cache.Get] for a batch. It gives load only the keys that missed,
// perhaps in several calls. Absent keys are left out of both maps. If a load
// fails, GetMany returns the values that it has with the error.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K, load func(context.Context, []K) (map[K]V, error)) (map[K]V, error) {
	if load == nil {
		return nil, errNoLoader
	}
	if err := c.core.Usable(ctx); err != nil {
		return nil, err
	}
	out := make([]outcome[V], len(keys))
	c.read(ctx, keys, source[K, V]{many: load}, out)
	values := make(map[K]V, len(keys))
	var err error
	for i := range out {
		if out[i].err == nil {
			values[keys[i]] = out[i].value
		} else if !out[i].absent {
			err = cmp.Or(err, out[i].err)
		}
	}
	return values, err
}

// Peek is [Cache.Get] without a loader. It returns [ErrMiss] if nothing is cached;
// during an outage, that error also matches [ErrUnavailable].
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (V, error) {
	var out [1]outcome[V]
	c.read(ctx, []K{key}, source[K, V]{}, out[:])
	return out[0].value, out[0].err
}

// Delete invalidates keys in every process, along with loads that are under way.
// Call it before the commit inside [Write], or else after the commit. It is sent even
// if ctx has already ended. If it does not land, the error matches [ErrPending].
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	names, err := c.serverKeys(keys)
	return cmp.Or(c.core.Delete(ctx, names), err)
}

// DeleteTag is [Cache.Delete] for all keys with any of these tags, in every Cache
// of the namespace. Its cost does not depend on their number.
func (c *Cache[K, V]) DeleteTag(ctx context.Context, tags ...string) error {
	return c.core.DeleteTags(ctx, tagKeys(tags, c.space.Tag))
}

// Flush waits until no invalidation is owed. If ctx ends first, the error matches
// [ErrPending]. If any was given up since the last Flush, it matches [ErrLost].
func (c *Cache[K, V]) Flush(ctx context.Context) error { return c.core.Flush(ctx) }

// ServerKey returns the name of key on the server, or "" if its MarshalText fails.
func (c *Cache[K, V]) ServerKey(key K) string {
	name, _ := c.namer.Name(key)
	return name
}

// Stats returns the counters.
func (c *Cache[K, V]) Stats() Stats { return statsOf(c.core.Report, c.core.Owed()) }

// Close flushes until ctx ends, cancels loads and stops all goroutines. It reports
// lost invalidations with [ErrLost]. The backend stays open.
func (c *Cache[K, V]) Close(ctx context.Context) error {
	if c.local != nil {
		defer c.local.Close()
	}
	return c.core.Close(ctx)
}
