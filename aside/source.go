package aside

import (
	"cmp"
	"context"
	"fmt"

	"github.com/bestby-go/bestby/internal/cache"
	"github.com/bestby-go/bestby/ttl"
)

// source is the loader of a read: for one key, for many, or none.
type source[K comparable, V any] struct {
	one     func(context.Context, K) (V, error)
	many    func(context.Context, []K) (map[K]V, error)
	warming bool
}

func (s source[K, V]) isZero() bool { return s.one == nil && s.many == nil }

func (c *Cache[K, V]) loaderFor(from source[K, V], callerKeys []K) cache.Loader {
	keys := append([]K(nil), callerKeys...) // the load may outlive the call
	return func(ctx context.Context, indexes []int) ([]cache.Loaded, error) {
		if from.many != nil {
			return c.loadMany(ctx, from.many, keys, indexes)
		}
		value, err := from.one(ctx, keys[0])
		if err != nil && !c.options.Negative.IsAbsent(err) {
			return nil, err
		}
		return []cache.Loaded{c.loaded(keys[0], value, err == nil)}, nil
	}
}

func (c *Cache[K, V]) loadMany(ctx context.Context, load func(context.Context, []K) (map[K]V, error), keys []K, indexes []int) ([]cache.Loaded, error) {
	asked, seen := make([]K, 0, len(indexes)), make(map[K]bool, len(indexes))
	for _, i := range indexes {
		if !seen[keys[i]] {
			asked, seen[keys[i]] = append(asked, keys[i]), true
		}
	}
	values, err := load(ctx, asked)
	switch {
	case err == nil:
	case !c.options.Negative.IsAbsent(err):
		return nil, err
	case len(asked) > 1:
		// Not wrapped: callers who share this load would take it for their own absence.
		return nil, fmt.Errorf("bestby: a loader of %d keys returned %q, which does not say for which; leave absent keys out of the map", len(asked), err.Error())
	}
	results := make([]cache.Loaded, len(indexes))
	for n, i := range indexes {
		value, found := values[keys[i]]
		results[n] = c.loaded(keys[i], value, found && err == nil)
	}
	return results, nil
}

func (c *Cache[K, V]) loaded(key K, value V, found bool) cache.Loaded {
	if !found {
		return cache.Loaded{Absent: true}
	}
	payload, err := c.encode(value)
	return cache.Loaded{Payload: payload, Policy: c.policyFor(key, value), Err: err}
}

func (c *Cache[K, V]) policyFor(key K, value V) ttl.Policy {
	if c.options.TTLFor == nil {
		return c.options.TTL
	}
	policy := cmp.Or(c.options.TTLFor(key, value), c.options.TTL)
	if err := validForCache(policy); err != nil {
		c.core.Report.Warn("TTLFor returned an invalid policy, so the value is not cached", err)
		return ttl.Policy{}
	}
	return policy
}
