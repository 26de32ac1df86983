package aside

import (
	"cmp"
	"context"

	"github.com/bestby-go/bestby/internal/cache"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/ttl"
)

// This file leads from K and V to package cache, which knows neither, and back.
// It is compiled again for each pair of types, so it does nothing else.

func (c *Cache[K, V]) readOne(ctx context.Context, key K, mode cache.Mode, load cache.Loader) (value V, err error) {
	call, err := c.core.Begin(ctx, mode, load)
	if err != nil {
		return value, err
	}
	name, err := c.typed.namer.Append(make([]byte, 0, entry.MaxKey), key)
	if err != nil {
		return value, err
	}
	var kept cache.Outcome
	if c.core.Local(ctx, &call, name, &kept) {
		return c.open(&kept)
	}
	r := c.core.NewRead(call)
	r.Add(c.query(key, string(name)))
	r.Run(ctx)
	value, err = c.open(&r.Wants[0].Outcome)
	r.Release()
	return value, err
}

func (c *Cache[K, V]) readMany(ctx context.Context, wanted []K, mode cache.Mode, load cache.Loader) (map[K]V, error) {
	call, err := c.core.Begin(ctx, mode, load)
	if err != nil {
		return nil, err
	}
	found := make(map[K]V, len(wanted))
	collect := func(key K, o *cache.Outcome) {
		if value, failure := c.open(o); failure == nil {
			found[key] = value
		} else if !o.Absent {
			err = cmp.Or(err, failure)
		}
	}

	buffer := make([]byte, 0, entry.MaxKey)
	for start := 0; start < len(wanted); start += cache.MaxWants {
		part, r := wanted[start:min(len(wanted), start+cache.MaxWants)], c.core.NewRead(call)
		for _, key := range part {
			name, failure := c.typed.namer.Append(buffer, key)
			if kept := (cache.Outcome{Err: failure}); failure != nil || c.core.Local(ctx, &call, name, &kept) {
				collect(key, &kept)
			} else {
				r.Add(c.query(key, string(name)))
			}
		}
		r.Run(ctx)
		for i := range r.Wants {
			collect(r.Wants[i].Query.Key.(K), &r.Wants[i].Outcome)
		}
		r.Release()
	}
	return found, err
}

func (c *Cache[K, V]) query(key K, name string) cache.Query {
	q := cache.Query{Key: key, Name: name}
	if c.options.Tags != nil {
		q.Tags = tagKeys(c.options.Tags(key), c.typed.space.Tag)
	}
	return q
}

// open returns the caller's own value.
func (c *Cache[K, V]) open(o *cache.Outcome) (value V, err error) {
	switch {
	case o.Err != nil:
		return value, o.Err
	case o.Absent:
		return value, c.absent
	case o.Shared && !c.typed.plan.Flat():
		// Detach needs a pointer, which would move value to the heap. So clone into a
		// pooled V, and leave that zero again.
		own, reused := c.scratch.Get().(*V)
		if !reused {
			own = new(V)
		}
		*own = *o.Value.(*V)
		c.typed.plan.Detach(own, o.Value)
		var zero V
		value, *own = *own, zero
		c.scratch.Put(own)
		return value, nil
	}
	return *o.Value.(*V), nil
}

// values implements [cache.Values].
type values[K comparable, V any] struct{ cache *Cache[K, V] }

func (v values[K, V]) Encode(value any) (payload []byte, decoded any, err error) {
	if v.cache.options.Codec == nil {
		return v.cache.typed.plan.MarshalAndClone(value)
	}
	payload, err = v.cache.typed.encode(*value.(*V))
	return payload, nil, err
}

func (v values[K, V]) Decode(payload []byte) (any, error) {
	value, err := v.cache.typed.decode(payload)
	return &value, err
}

func (v values[K, V]) Policy(key, value any) ttl.Policy {
	o := &v.cache.options
	if o.TTLFor != nil {
		if own := o.TTLFor(key.(K), *value.(*V)); !own.IsZero() {
			return own
		}
	}
	return o.TTL
}

func (v values[K, V]) KeyText(key any) string { return v.cache.typed.namer.Text(new(key.(K))) }

func (v values[K, V]) TagsFor(key, value any) []string {
	if v.cache.options.TagsFor == nil {
		return nil
	}
	return tagKeys(v.cache.options.TagsFor(key.(K), *value.(*V)), v.cache.typed.space.Tag)
}

// loader and batchLoader implement [cache.Loader].
type (
	loader[K comparable, V any]      func(context.Context, K) (V, error)
	batchLoader[K comparable, V any] func(context.Context, []K) (map[K]V, error)
)

func (load loader[K, V]) Load(ctx context.Context, keys []any) (cache.Rows, error) {
	value, err := load(ctx, keys[0].(K))
	return cache.Rows{Values: []any{&value}}, err
}

func (load batchLoader[K, V]) Load(ctx context.Context, keys []any) (cache.Rows, error) {
	asked := make([]K, len(keys))
	for i, key := range keys {
		asked[i] = key.(K)
	}
	found, err := load(ctx, asked)
	rows := cache.Rows{Values: make([]any, len(keys)), Unasked: len(found), Batch: true}
	for i, key := range keys { // the loader may have sorted asked
		if value, ok := found[key.(K)]; ok {
			rows.Values[i] = &value
			rows.Unasked--
		}
	}
	return rows, err
}
