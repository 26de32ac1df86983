package cache

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
)

// ErrCycle is aside.ErrCycle.
var ErrCycle = errors.New("bestby: a loader reads the key that it is loading")

// Scope is the Write or the loader within which a call is made. Outside both it
// is nil.
type Scope struct {
	outer *Scope
	ended atomic.Bool // a context can outlive its Write or its load

	write *write

	group *group
	keys  []string // being loaded
}

type scopeKey struct{}

// ScopeOf returns the innermost scope of ctx.
func ScopeOf(ctx context.Context) *Scope {
	s, _ := ctx.Value(scopeKey{}).(*Scope)
	return s
}

func (s *Scope) enter(ctx context.Context) context.Context {
	s.outer = ScopeOf(ctx)
	return context.WithValue(ctx, scopeKey{}, s)
}

func (s *Scope) find(matches func(*Scope) bool) *Scope {
	for s != nil && (s.ended.Load() || !matches(s)) {
		s = s.outer
	}
	return s
}

func (s *Scope) writing() *write {
	if s = s.find(func(s *Scope) bool { return s.write != nil }); s == nil {
		return nil
	}
	return s.write
}

// InWrite reports whether reads must go straight to their loader.
func (s *Scope) InWrite() bool { return s != nil && s.writing() != nil }

func (s *Scope) inLoader() bool {
	return s.find(func(s *Scope) bool { return s.write == nil }) != nil
}

// repeats reports whether items include all the keys of an enclosing load. A
// batch loader that reads some of its keys is no cycle: the sets get smaller.
func (s *Scope) repeats(g *group, items []Item) bool {
	var asked map[string]bool
	return s.find(func(s *Scope) bool {
		if s.group != g {
			return false
		}
		if asked == nil {
			asked = make(map[string]bool, len(items))
			for i := range items {
				asked[items[i].Key] = true
			}
		}
		return !slices.ContainsFunc(s.keys, func(key string) bool { return !asked[key] })
	}) != nil
}
