package aside

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/cache"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/local"
)

var (
	errNilLoader = errors.New("bestby: the loader is nil")
	errNoLoader  = errors.New("bestby: the Cache has neither a Loader nor a BatchLoader")
)

// Cache holds copies of data whose truth is elsewhere. It is safe for concurrent
// use, and every caller gets a value of its own.
//
// It has no Set, because two writers can set in the wrong order. To update a
// key, call Delete; to prime it, Load.
type Cache[K comparable, V any] struct {
	typed   typed[K, V]
	options CacheOptions[K, V]
	core    *cache.Cache
	absent  error
	scratch sync.Pool // zeroed *V, which spare each copy an allocation
}

// NewCache checks the options and the types K and V. It waits for no I/O.
func NewCache[K comparable, V any](b backend.Backend, o CacheOptions[K, V]) (*Cache[K, V], error) {
	form := entry.Readable
	if o.HashKeys {
		form = entry.Hashed
	}
	t, err := newTyped[K](b, sharedOptions[V]{
		name: o.Name, namespace: o.Namespace, form: form, codec: o.Codec, logger: o.Logger, observer: o.Observer,
	})
	if err != nil {
		return nil, named("Cache", o.Name, err)
	}
	c := &Cache[K, V]{typed: t, options: o, absent: o.Negative.Err()}
	config := cache.Config{
		Backend:     b,
		Space:       t.space,
		Report:      t.report,
		Values:      values[K, V]{c},
		Shape:       t.plan.Shape(t.codec),
		Plan:        t.plan,
		Clones:      t.plan.Copyable() && t.builtInCodec,
		MaxBatch:    cmp.Or(o.MaxBatch, defaultMaxBatch),
		MaxLoads:    cmp.Or(o.MaxLoads, defaultMaxLoads),
		LoadTimeout: cmp.Or(o.LoadTimeout, defaultLoadTimeout),
		Policy:      o.TTL,
		HasTTLFor:   o.TTLFor != nil,
		HasTagsFor:  o.TagsFor != nil,
		Negative:    o.Negative,
		ReplicaLag:  o.ReplicaLag,
		Local: local.Config{
			Size:     o.Local.Size,
			MaxBytes: cmp.Or(o.Local.MaxBytes, defaultMaxBytes),
			MaxAge:   cmp.Or(o.Local.MaxAge, defaultMaxAge),
		},
	}
	if o.Loader != nil {
		config.Loader = loader[K, V](o.Loader)
	}
	if o.BatchLoader != nil {
		config.BatchLoader = batchLoader[K, V](o.BatchLoader)
	}
	if err := validate(&config, o.Local); err != nil {
		return nil, named("Cache", o.Name, err)
	}
	c.core = cache.New(config)
	return c, nil
}

// Load returns key's value from the cache, or else from the Cache's Loader or
// BatchLoader. An absent row is [ErrNotFound]. Any other error of the loader goes
// to all who wait for that load, and is not remembered.
//
// The loader runs on a goroutine of its own, with none of ctx's values. If ctx
// ends first, Load returns, and the load goes on and is stored. A loader that reads
// a Cache must pass on the context that it was given. Its result then hits only while
// each entry that it read does; see [Untracked].
func (c *Cache[K, V]) Load(ctx context.Context, key K) (value V, err error) {
	if !c.hasLoader() {
		return value, errNoLoader
	}
	return c.readOne(ctx, key, cache.Load, nil)
}

// LoadMany is [Cache.Load] for a batch. Absent keys are left out of the map. If a
// load fails, LoadMany returns the values that it has with the error.
func (c *Cache[K, V]) LoadMany(ctx context.Context, keys []K) (map[K]V, error) {
	if !c.hasLoader() {
		return nil, errNoLoader
	}
	return c.readMany(ctx, keys, cache.Load, nil)
}

func (c *Cache[K, V]) hasLoader() bool {
	return c.options.Loader != nil || c.options.BatchLoader != nil
}

// Get is [Cache.Load] for a loader that needs something from the request, such as
// its connection. It runs load on the caller's goroutine, with a context derived
// from ctx, and never after it has returned. If ctx ends, the load is cancelled,
// and a caller that waited for it runs its own loader.
//
// Other callers of the key get load's result, so that must depend on the key alone.
func (c *Cache[K, V]) Get(ctx context.Context, key K, load func(context.Context, K) (V, error)) (value V, err error) {
	if load == nil {
		return value, errNilLoader
	}
	return c.readOne(ctx, key, cache.Get, loader[K, V](load))
}

// GetMany is [Cache.Get] for a batch, with results as for [Cache.LoadMany]. It gives
// load only the keys that missed, perhaps in several calls.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K, load func(context.Context, []K) (map[K]V, error)) (map[K]V, error) {
	if load == nil {
		return nil, errNilLoader
	}
	return c.readMany(ctx, keys, cache.Get, batchLoader[K, V](load))
}

// Peek is [Cache.Get] without a loader. It returns [ErrMiss] if nothing is cached;
// during an outage, that error also matches [ErrUnavailable].
func (c *Cache[K, V]) Peek(ctx context.Context, key K) (V, error) {
	return c.readOne(ctx, key, cache.Peek, nil)
}

// KeepWarm loads key now and again at each refresh or expiry, even with no
// traffic. However many processes call it, one loads. A failure is logged and
// retried with backoff, and a deleted key is reloaded within 30 s. If load is nil,
// it uses the Cache's own loader.
//
// It blocks until ctx ends or the Cache closes, and returns that error.
func (c *Cache[K, V]) KeepWarm(ctx context.Context, key K, load func(context.Context, K) (V, error)) error {
	name, err := c.typed.namer.Name(key)
	query := func() cache.Query { return c.query(key, name) }
	switch {
	case err != nil:
		return err
	case load != nil:
		return c.core.KeepWarm(ctx, cache.Get, loader[K, V](load), query)
	case c.hasLoader():
		return c.core.KeepWarm(ctx, cache.Load, nil, query)
	}
	return errNoLoader
}

// Delete invalidates keys in every process, along with loads that are under way.
// Call it before the commit inside [Write], or else after the commit. It is sent even
// if ctx has already ended. If it does not land, the error matches [ErrPending].
//
// If any process has a local tier in this namespace, on one Redis primary, Delete waits for
// each to drop its copies. One that does not answer delays it by at most half a second.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	c.typed.report.Count(EventInvalidation, len(keys))
	names, err := c.typed.serverKeys(keys)
	return cmp.Or(c.core.Invalidations().Delete(ctx, names), err)
}

// DeleteTag is [Cache.Delete] for all keys with any of these tags, in every Cache
// of the namespace. Its cost does not depend on their number.
func (c *Cache[K, V]) DeleteTag(ctx context.Context, tags ...string) error {
	c.typed.report.Count(EventInvalidation, len(tags))
	return c.core.Invalidations().DeleteTags(ctx, tagKeys(tags, c.typed.space.Tag))
}

// Clear is [Cache.Delete] for every key of this Cache, in every process. Its cost
// does not depend on their number. It takes a second, which is how long other
// processes may go without looking. Inside [Write] it returns nil at once, and is
// made again at the end.
//
// If it does not land, the error matches [ErrPending]. It then holds in this process,
// and is retried until the Cache closes.
func (c *Cache[K, V]) Clear(ctx context.Context) error { return c.core.Clear(ctx) }

// SetBypass makes this process's reads go to their loader, and store nothing, until
// it is turned off. Invalidations go on, so the cache is right when it is used again.
func (c *Cache[K, V]) SetBypass(on bool) { c.core.SetBypass(on) }

// Flush waits until the Cache owes no invalidation. If ctx ends first, the error
// matches [ErrPending]. If any was given up since the last Flush, it matches [ErrLost].
func (c *Cache[K, V]) Flush(ctx context.Context) error {
	return named("Cache", c.options.Name, c.core.Flush(ctx))
}

// ServerKey returns the name of key on the server, or "" if its MarshalText fails.
func (c *Cache[K, V]) ServerKey(key K) string {
	name, _ := c.typed.namer.Name(key)
	return name
}

// Stats returns the counters.
func (c *Cache[K, V]) Stats() Stats { return statsOf(c.typed.report, c.core.Invalidations().Owed()) }

// Close cancels loads, flushes, and stops all goroutines. It flushes until ctx ends,
// and for at most 5 s if ctx has no deadline. If ctx has already ended, it flushes for
// a second. While the server is down, the Caches of one backend share those 5 s, or that second.
//
// What is still owed then is [ErrPending], and is retried while another Cache on the backend
// is open; the last one to close reports it with [ErrLost]. The backend stays open.
func (c *Cache[K, V]) Close(ctx context.Context) error {
	return named("Cache", c.options.Name, c.core.Close(ctx))
}

// named says which Cache or Store an error is about.
func named(kind, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("bestby: %s %q: %w", kind, name, err)
}
