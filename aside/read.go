package aside

import (
	"context"
	"fmt"

	"github.com/bestby-go/bestby/internal/cache"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/local"
)

// outcome is the result of a read for one key.
type outcome[V any] struct {
	value      V
	err        error
	absent     bool
	freshUntil entry.Millis
}

// read is the one read path: the local tier, then the backend, then the loader.
func (c *Cache[K, V]) read(ctx context.Context, keys []K, from source[K, V], out []outcome[V]) {
	if err := c.core.Usable(ctx); err != nil {
		for i := range out {
			out[i].err = err
		}
		return
	}
	scope := cache.ScopeOf(ctx)
	tier := c.local
	if from.warming || scope.InWrite() {
		tier = nil
	}

	var r *cache.Read
	localHits := 0
	for i := range keys {
		if tier != nil && c.serveCopy(tier.Get(keys[i]), &out[i]) {
			localHits++
			continue
		}
		if r == nil {
			r = c.core.NewRead()
		}
		c.addItem(r, i, keys[i], &out[i])
	}
	c.core.Report.Count(EventLocalHit, localHits)
	if r != nil {
		c.fetch(ctx, scope, r, keys, from, tier, out)
		c.core.Release(r)
	}
}

func (c *Cache[K, V]) addItem(r *cache.Read, index int, key K, out *outcome[V]) {
	var name string
	if name, out.err = c.namer.Name(key); out.err != nil {
		return
	}
	r.Items = append(r.Items, cache.Item{Index: index, Key: name})
	if c.options.Tags != nil {
		r.Items[len(r.Items)-1].Tags = tagKeys(c.options.Tags(key), c.space.Tag)
	}
}

// fetch answers the items of r, and brings the local tier up to date.
func (c *Cache[K, V]) fetch(ctx context.Context, scope *cache.Scope, r *cache.Read, keys []K, from source[K, V], tier *localTier[K, V], out []outcome[V]) {
	var ticket local.Ticket
	if tier != nil {
		ticket = tier.Ticket()
	}
	due, err := c.core.Lookup(ctx, scope, r)
	misses := 0
	for i := range r.Items {
		it := &r.Items[i]
		if it.Hit() && !c.serve(&it.Answer, &out[it.Index]) {
			it.Reject()
		}
		if !it.Hit() {
			it.Err = err
			misses++
		}
	}
	c.core.Report.Count(EventHit, len(r.Items)-misses)
	c.core.Report.Count(EventMiss, misses)

	loads := err == nil && !from.isZero()
	if loads && (misses > 0 || due) {
		c.core.Load(ctx, scope, r, c.loaderFor(from, keys))
	}
	for i := range r.Items {
		it := &r.Items[i]
		key, result := keys[it.Index], &out[it.Index]
		switch {
		case it.Hit():
		case err == nil && !loads:
			*result = outcome[V]{err: missOf(it)}
			continue
		case it.Err != nil && it.Down && tier != nil && ctx.Err() == nil && c.serveCopy(tier.LastGood(key), result):
			c.core.Report.Warn("a load failed, and the last good value is served", it.Err)
			it.Stale = true
		default:
			c.serve(&it.Answer, result)
		}
		if it.Stale {
			c.core.Report.Count(EventStale, 1)
			markStale(ctx)
		}
		if tier != nil && !it.Down {
			tier.update(key, it, result, ticket)
		}
	}
}

func missOf(it *cache.Item) error {
	if it.Down {
		return fmt.Errorf("%w: %w", ErrMiss, ErrUnavailable)
	}
	return ErrMiss
}

// serve decodes an answer, and reports whether that gave a value or an absence.
func (c *Cache[K, V]) serve(a *cache.Answer, out *outcome[V]) bool {
	switch out.freshUntil = a.FreshUntil; {
	case a.Err != nil:
		out.err = a.Err
	case a.Absent:
		c.serveAbsence(out)
	default:
		out.value, out.err = c.decode(a.Payload)
	}
	return out.err == nil || out.absent
}

func (c *Cache[K, V]) serveAbsence(out *outcome[V]) {
	out.absent, out.err = true, c.absent
	c.core.Report.Count(EventAbsent, 1)
}

func (c *Cache[K, V]) serveCopy(kept *localValue[V], out *outcome[V]) bool {
	switch {
	case kept == nil:
		return false
	case kept.absent:
		c.serveAbsence(out)
		return true
	}
	out.err = c.local.copyOut(kept, &out.value)
	return out.err == nil
}
