// Package local keeps values inside the process. A Tier's copies are served with no
// request to the backend. A Memo's are served once the backend has shown the same entry.
package local

import (
	"hash/maphash"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/task"
)

const (
	useSample = 8

	// bookkeeping is about what a copy costs beyond its key and value.
	bookkeeping = 256
)

// Config is the settings of one Cache's tier.
type Config struct {
	Size, MaxBytes int
	MaxAge         time.Duration

	Topics []string    // where its invalidations are announced
	Lost   func(error) // is told when they cannot be heard
}

// leastWeight is the least that a copy weighs, so that the limit on bytes bounds their
// number too.
func (c *Config) leastWeight() int { return max(1, min(c.MaxBytes/c.Size, math.MaxInt32)) }

// Tier holds copies of the keys that are most worth it.
type Tier struct {
	config  Config
	fence   *Fence          // the backend's
	watcher backend.Watcher // nil if the backend announces nothing

	copies     *otter.Cache[uint64, *Copy] // by the hash of their key
	sweeper    *task.Group
	needsSweep chan struct{} // a copy has been put or invalidated since the last sweep
}

// Value is what a Tier keeps for a key. Nobody may change it.
type Value struct {
	Absent  bool
	Decoded any    // nil if the type cannot be copied
	Payload []byte // is then decoded for each caller
}

// Copy is a Value, and how long it may be served.
type Copy struct {
	Value Value

	key     string
	weight  uint32
	clock   uint64           // when the read that fetched it began
	stripes []*atomic.Uint64 // of its key, and of the others that end it

	// These count from the fence's origin.
	freshUntil, staleUntil time.Duration
	pausedUntil            atomic.Int64 // its load has failed, and is not tried again before
}

// Open returns a Tier, to be closed once. Its Size must be positive.
func Open(b backend.Backend, fence *Fence, config Config) *Tier {
	t := &Tier{config: config, fence: fence, sweeper: task.NewGroup(), needsSweep: make(chan struct{}, 1)}
	t.copies = otter.Must(&otter.Options[uint64, *Copy]{
		MaximumWeight: uint64(min(config.MaxBytes, config.leastWeight()*config.Size)),
		Weigher:       func(_ uint64, c *Copy) uint32 { return c.weight },
		Executor:      inCaller,
	})
	t.watcher, _ = backend.As[backend.Watcher](b)
	fence.add(t)
	t.Hear(config.Topics)
	t.sweeper.Go(t.sweep)
	return t
}

// Hear subscribes to further topics. If any is new, no earlier Ticket is honoured.
func (t *Tier) Hear(topics []string) {
	if t.watcher != nil {
		t.fence.subscribe(t.watcher, topics, t.config.Lost)
	}
}

func (c *Copy) invalidated() bool {
	for _, stripe := range c.stripes {
		if stripe.Load() > c.clock {
			return true
		}
	}
	return false
}

// inCaller runs otter's upkeep, so that otter starts no goroutine.
func inCaller(upkeep func()) { upkeep() }

// sampledGet tells otter of only a few uses. Telling costs as much as all the rest,
// and a sample ranks the keys as well.
func sampledGet[T any](table *otter.Cache[uint64, *T], hash uint64) *T {
	if rand.Uint32()%useSample == 0 {
		found, _ := table.GetIfPresent(hash)
		return found
	}
	quiet, _ := table.GetEntryQuietly(hash)
	return quiet.Value
}

// Get returns key's copy if it is fresh, or nil.
func (t *Tier) Get(key []byte, now time.Duration) *Copy {
	c := sampledGet(t.copies, maphash.Bytes(t.fence.seed, key))
	if c == nil || c.key != string(key) {
		return nil
	}
	if now >= c.freshUntil || t.watcher != nil && !t.fence.vouchesFor(c.clock, now) || c.invalidated() {
		return nil
	}
	return c
}

// LastGood is Get for when nothing else answers: it asks only that the copy is
// within its grace, and not known to be invalidated.
func (t *Tier) LastGood(key string) *Copy {
	c, found := t.copies.GetIfPresent(maphash.String(t.fence.seed, key))
	if !found || c.key != key || t.fence.Now() >= c.staleUntil || c.invalidated() {
		return nil
	}
	return c
}

// Pause notes that c's key should not be loaded again for d.
func (t *Tier) Pause(c *Copy, d time.Duration) { c.pausedUntil.Store(int64(t.fence.Now() + d)) }

// Paused reports whether a Pause of c still lasts.
func (t *Tier) Paused(c *Copy) bool { return int64(t.fence.Now()) < c.pausedUntil.Load() }

// Ticket says when a read from the backend began.
type Ticket struct {
	clock uint64
	at    time.Duration
}

// Ticket notes the time. Call it before the read, so that an invalidation during the
// read drops the copy.
func (t *Tier) Ticket() Ticket { return Ticket{clock: t.fence.clock.Load(), at: t.fence.Now()} }

// Source is where a Value came from, and how long it lasts.
type Source struct {
	Key                    string
	EndedBy                []string // the other keys whose invalidation ends it
	Bytes                  int      // that the Value takes
	FreshUntil, StaleUntil entry.Millis
}

// Put keeps value.
func (t *Tier) Put(value Value, ticket Ticket, from Source) {
	now := time.Now()
	sinceOrigin := func(m entry.Millis) time.Duration {
		wall := entry.At(now)
		return now.Sub(t.fence.origin) + (m - wall).Duration() - now.Sub(wall.Time())
	}
	c := &Copy{Value: value, key: from.Key, clock: ticket.clock, staleUntil: sinceOrigin(from.StaleUntil)}
	c.freshUntil = ticket.at + min(sinceOrigin(from.FreshUntil)-ticket.at, t.config.MaxAge)
	c.stripes = append(c.stripes, t.fence.stripe(from.Key))
	for _, tag := range from.EndedBy {
		c.stripes = append(c.stripes, t.fence.stripe(tag))
	}
	c.weight = uint32(min(max(t.config.leastWeight(), bookkeeping+len(from.Key)+from.Bytes), math.MaxInt32))

	t.copies.Set(maphash.String(t.fence.seed, from.Key), c)
	t.sweepSoon()
}

// Remove drops key's copy.
func (t *Tier) Remove(key string) { t.copies.Invalidate(maphash.String(t.fence.seed, key)) }

// Close frees the copies.
func (t *Tier) Close() {
	t.fence.remove(t)
	t.sweeper.Stop()
	t.copies.InvalidateAll()
	t.copies.StopAllGoroutines()
}
