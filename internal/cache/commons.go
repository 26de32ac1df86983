package cache

import (
	"slices"
	"sync"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/invalidate"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/local"
)

// commons is all that the Caches and Stores on one backend share. It is kept in the
// backend's Shared map.
type commons struct {
	mu      sync.RWMutex
	users   int               // the open Caches and Stores
	breaker *keyspace.Breaker // while there are any

	caches map[entry.Space][]*Cache // the open ones
	parts  *cacheParts              // while there are any
}

// cacheParts is the part of the commons that a Store does not need.
type cacheParts struct {
	hub   *invalidate.Hub
	fence *local.Fence
	memos *local.Memos

	// The commons' mutex guards these.
	closeBegan  time.Time // when a Close began to wait for the server; zero once one has succeeded
	closeRepaid uint64    // the hub's count at that time
}

type commonsKey struct{}

func commonsOf(b backend.Backend) *commons {
	stored, _ := b.Shared().LoadOrStore(commonsKey{}, &commons{caches: map[entry.Space][]*Cache{}})
	return stored.(*commons)
}

// ShareBreaker returns the backend's Breaker, for a Store. That must call release once.
func ShareBreaker(b backend.Backend) (breaker *keyspace.Breaker, release func()) {
	s := commonsOf(b)
	return s.addUser(), s.removeUser
}

func (s *commons) addUser() *keyspace.Breaker {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		s.breaker = keyspace.NewBreaker()
	}
	s.users++
	return s.breaker
}

func (s *commons) removeUser() {
	s.mu.Lock()
	s.users--
	breaker, wasLast := s.breaker, s.users == 0
	s.mu.Unlock()
	if wasLast {
		breaker.Close()
	}
}

// add lists c as open. Connect gives c what it shares, before other Caches can see it.
func (s *commons) add(c *Cache, connect func(*keyspace.Breaker, *cacheParts)) {
	breaker := s.addUser()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.parts == nil {
		fence := local.NewFence()
		s.parts = &cacheParts{hub: invalidate.NewHub(c.config.Backend, s, fence.Forget), fence: fence, memos: local.NewMemos()}
	}
	connect(breaker, s.parts)
	s.caches[c.config.Space] = append(s.caches[c.config.Space], c)
}

// remove undoes add. The last Cache stops what the Caches shared.
func (s *commons) remove(c *Cache) (wasLast bool) {
	defer s.removeUser()
	s.mu.Lock()
	space, parts := c.config.Space, s.parts
	s.caches[space] = slices.DeleteFunc(s.caches[space], func(other *Cache) bool { return other == c })
	if len(s.caches[space]) == 0 {
		delete(s.caches, space)
	}
	wasLast = len(s.caches) == 0
	if wasLast {
		s.parts = nil
	}
	s.mu.Unlock()

	if wasLast {
		c.invalidations.CloseHub()
		parts.fence.Close()
		parts.memos.Close()
	}
	return wasLast
}

// beginCloseWait returns the time from which a Close that owes something counts its wait.
// Caches that close during one outage share that time, so that their waits do not add up.
func (s *commons) beginCloseWait() time.Time {
	const oneShutdown = time.Minute
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.parts
	if repaid := p.hub.Repaid(); repaid != p.closeRepaid || time.Since(p.closeBegan) > oneShutdown {
		p.closeBegan, p.closeRepaid = time.Now(), repaid
	}
	return p.closeBegan
}

// endCloseWait notes that the server has answered, so the next Close waits afresh.
func (s *commons) endCloseWait() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.parts.closeBegan = time.Time{}
}

// onTopic returns the Caches that an invalidation on a topic reaches.
func (s *commons) onTopic(topic string) (reached []*Cache) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for space, caches := range s.caches {
		if topic == space.Topic() || topic == space.TagTopic() {
			reached = append(reached, caches...)
		}
	}
	return reached
}

// LongestLag implements [invalidate.Caches].
func (s *commons) LongestLag(topic string) (lag time.Duration) {
	for _, c := range s.onTopic(topic) {
		lag = max(lag, c.config.ReplicaLag)
	}
	return lag
}

// Clear implements [invalidate.Caches].
func (s *commons) Clear(topic string) {
	for _, c := range s.onTopic(topic) {
		c.markers.clearSoon()
	}
}

// marker returns the greatest version that the open Caches of a Space know of their marker.
func (s *commons) marker(of entry.Space) (version uint64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, c := range s.caches[of] {
		version = max(version, c.markers.own.Load())
	}
	return version
}

// lifetime returns the deadline and the grace that this process gives e, an entry of a
// Space. So a lowered TTL also reaches what was built from e.
func (s *commons) lifetime(of entry.Space, e *entry.Entry) (deadline, grace entry.Millis) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.caches[of]) == 0 {
		return e.Deadline, e.Grace
	}
	for _, c := range s.caches[of] {
		if c.config.HasTTLFor && e.Kind != entry.Absent {
			return e.Deadline, e.Grace // TTLFor needs the typed key, which a dependency lacks
		}
		deadline = max(deadline, c.latestDeadline(e, c.config.Policy))
		grace = max(grace, entry.Span(c.config.Policy.StaleIfError()))
	}
	return min(e.Deadline, deadline), min(e.Grace, grace)
}
