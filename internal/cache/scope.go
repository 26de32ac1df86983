package cache

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
)

// ErrCycle is aside.ErrCycle.
var ErrCycle = errors.New("bestby: a loader reads the key that it is loading")

// A scope is the call of a loader within which a read is made.
type scope struct {
	outer   *scope
	cache   *Cache
	flights []*keyFlight // what it loads
	afresh  bool         // its reads go past the cache
	basis   basis
	ended   atomic.Bool // a context can outlive its load
}

type scopeKey struct{}

// scopeOf returns the innermost scope of ctx that has not ended, or nil.
func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	for s != nil && s.ended.Load() {
		s = s.outer
	}
	return s
}

func (s *scope) enter(ctx context.Context) context.Context {
	return context.WithValue(ctx, scopeKey{}, s)
}

// loadsKeysOf reports whether s is under way, for the same entries as c has.
func (s *scope) loadsKeysOf(c *Cache) bool {
	return s.cache.config.Space == c.config.Space && s.cache.sharesBackend(c) && !s.ended.Load()
}

// loads reports whether s, or a scope around it, is loading a key.
func (s *scope) loads(c *Cache, name string) bool {
	for ; s != nil; s = s.outer {
		if s.loadsKeysOf(c) && slices.ContainsFunc(s.flights, func(f *keyFlight) bool { return f.Work.item.Query.Name == name }) {
			return true
		}
	}
	return false
}

// repeats reports whether items include all the keys of an enclosing load. A
// batch loader that reads some of its keys is no cycle: the sets get smaller.
func (s *scope) repeats(c *Cache, items []Item) bool {
	for ; s != nil; s = s.outer {
		if len(s.flights) > len(items) || !s.loadsKeysOf(c) {
			continue
		}
		asked := make(map[string]bool, len(items))
		for i := range items {
			asked[items[i].Query.Name] = true
		}
		if !slices.ContainsFunc(s.flights, func(f *keyFlight) bool { return !asked[f.Work.item.Query.Name] }) {
			return true
		}
	}
	return false
}
