package cache

import (
	"slices"
	"sync"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
)

// siblings is the open Caches on one backend, by the keys of their markers.
type siblings struct {
	mu     sync.RWMutex
	caches map[string][]*Cache
}

func newSiblings() *siblings { return &siblings{caches: map[string][]*Cache{}} }

func (s *siblings) add(c *Cache) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.caches[c.markers.key] = append(s.caches[c.markers.key], c)
}

func (s *siblings) remove(c *Cache) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := c.markers.key
	if s.caches[key] = slices.DeleteFunc(s.caches[key], func(other *Cache) bool { return other == c }); len(s.caches[key]) == 0 {
		delete(s.caches, key)
	}
}

// cleared returns the greatest version that the Caches with a marker know of it.
func (s *siblings) cleared(marker string) (version uint64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, c := range s.caches[marker] {
		version = max(version, c.markers.own.Load())
	}
	return version
}

// deadlineOf returns until when this process would serve e, an entry of the Cache with
// that marker. So a lowered TTL also reaches what was built from e.
func (s *siblings) deadlineOf(marker string, e *entry.Entry) entry.Millis {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.caches[marker]) == 0 {
		return e.Deadline
	}
	var latest entry.Millis
	for _, c := range s.caches[marker] {
		absent := e.Kind == entry.Absent
		if c.config.VariesPolicy && !absent {
			return e.Deadline // TTLFor needs the typed key, which a dependency lacks
		}
		latest = max(latest, c.deadlineOf(c.config.Policy, absent, time.UnixMicro(int64(e.Born))))
	}
	return min(e.Deadline, latest)
}
