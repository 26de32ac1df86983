package cache

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A group is the Caches of one process that share a backend and a namespace.
// They share tags, and perhaps keys, so each heeds what the others invalidate.
type group struct {
	debts atomic.Int64 // in all their ledgers

	mu      sync.RWMutex
	members []*Cache
}

type groupKey string

func groupOf(c *Cache) *group {
	g, _ := c.Backend.Shared().LoadOrStore(groupKey(c.Space.TagTopic()), &group{})
	return g.(*group)
}

func (g *group) add(c *Cache) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members = append(g.members, c)
}

func (g *group) remove(c *Cache) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members = slices.DeleteFunc(g.members, func(member *Cache) bool { return member == c })
}

func (g *group) owes(key string) bool {
	if g.debts.Load() == 0 {
		return false
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.ContainsFunc(g.members, func(c *Cache) bool { return c.ledger.has(key) })
}

func (g *group) forget(targets []target) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, c := range g.members {
		for i := 0; c.Forget != nil && i < len(targets); i++ {
			c.Forget(targets[i].key)
		}
	}
}

func (g *group) longestLag() (lag time.Duration) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, c := range g.members {
		lag = max(lag, c.ReplicaLag)
	}
	return lag
}
