package aside

import (
	"cmp"
	"context"
	"fmt"
	"slices"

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

func (s source[K, V]) load(ctx context.Context, keys []K) (map[K]V, error) {
	if s.many != nil {
		return s.many(ctx, keys)
	}
	value, err := s.one(ctx, keys[0])
	if err != nil {
		return nil, err
	}
	return map[K]V{keys[0]: value}, nil
}

func (c *Cache[K, V]) loaderFor(from source[K, V], callerKeys []K) cache.Loader {
	keys := append([]K(nil), callerKeys...) // the load may outlive the call
	return func(ctx context.Context, indexes []int) ([]cache.Loaded, error) {
		asked, seen := make([]K, 0, len(indexes)), make(map[K]bool, len(indexes))
		for _, i := range indexes {
			if !seen[keys[i]] {
				asked, seen[keys[i]] = append(asked, keys[i]), true
			}
		}
		values, err := from.load(ctx, asked)
		switch {
		case err == nil:
		case !c.options.Negative.IsAbsent(err):
			return nil, err
		case len(asked) == 1:
			values = nil
		default:
			// Not wrapped: callers who share this load would take it for their own absence.
			return nil, fmt.Errorf("bestby: a loader of %d keys returned %q, which does not say for which; leave absent keys out of the map", len(asked), err.Error())
		}

		loaded := slices.Repeat([]cache.Loaded{{Absent: true}}, len(indexes))
		for n, i := range indexes {
			if value, found := values[keys[i]]; found {
				loaded[n] = cache.Loaded{Policy: c.policyFor(keys[i], value)}
				loaded[n].Payload, loaded[n].Err = c.encode(value)
			}
		}
		return loaded, nil
	}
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
