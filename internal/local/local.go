// Package local is the in-process tier in front of a Cache.
package local

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/bestby-go/bestby/internal/entry"
)

const useSample = 8

// Tier holds a T for the keys that are most worth it.
type Tier[K comparable, T any] struct {
	fence
	maxAge time.Duration
	items  *otter.Cache[K, *item[T]]
}

type item[T any] struct {
	clock                  uint64 // when the read that fetched it began
	stripe                 *atomic.Uint64
	tags                   []*atomic.Uint64
	freshUntil, staleUntil time.Duration // since origin
	value                  T
}

// New returns a tier of at most size items, each served for at most maxAge.
func New[K comparable, T any](size int, maxAge time.Duration) (*Tier[K, T], error) {
	t := &Tier[K, T]{maxAge: maxAge}
	t.init(size)
	var err error
	// Upkeep runs in the caller, so that the tier has no goroutine of its own.
	t.items, err = otter.New(&otter.Options[K, *item[T]]{MaximumSize: size, Executor: func(upkeep func()) { upkeep() }})
	return t, err
}

func (it *item[T]) invalidated() bool {
	for _, tag := range it.tags {
		if tag.Load() > it.clock {
			return true
		}
	}
	return it.stripe.Load() > it.clock
}

// Get returns key's T, which the caller must not change, or nil.
func (t *Tier[K, T]) Get(key K) *T {
	// Telling otter of a use costs as much as all the rest, and a sample ranks
	// the keys as well.
	var it *item[T]
	if rand.Uint32()%useSample == 0 {
		it, _ = t.items.GetIfPresent(key)
	} else if quiet, found := t.items.GetEntryQuietly(key); found {
		it = quiet.Value
	}
	if it == nil {
		return nil
	}
	// Liveness is read first: a new subscription flushes before it goes live.
	if now := time.Since(t.origin); now >= it.freshUntil || int64(now) >= t.liveUntil.Load() || t.flushed.Load() > it.clock || it.invalidated() {
		return nil
	}
	return &it.value
}

// LastGood is Get for when nothing else answers: it asks only that the item is
// within its grace, and not known to be invalidated.
func (t *Tier[K, T]) LastGood(key K) *T {
	it, found := t.items.GetIfPresent(key)
	if !found || time.Since(t.origin) >= it.staleUntil || it.invalidated() {
		return nil
	}
	return &it.value
}

// Ticket marks the start of a read from the backend.
type Ticket struct {
	clock uint64
	at    time.Duration
}

// Ticket is to be taken before the read whose result is put.
func (t *Tier[K, T]) Ticket() Ticket { return Ticket{t.clock.Load(), time.Since(t.origin)} }

// Source is where a T came from, and how long it lasts.
type Source struct {
	Key                    string
	Tags                   []string
	FreshUntil, StaleUntil entry.Millis
}

// Put keeps value for key.
func (t *Tier[K, T]) Put(key K, value T, ticket Ticket, from Source) {
	now := time.Now()
	sinceOrigin := func(m entry.Millis) time.Duration {
		wall := entry.At(now)
		return now.Sub(t.origin) + (m - wall).Duration() - now.Sub(wall.Time())
	}
	it := &item[T]{clock: ticket.clock, stripe: t.stripe(from.Key), value: value, staleUntil: sinceOrigin(from.StaleUntil)}
	it.freshUntil = ticket.at + min(sinceOrigin(from.FreshUntil)-ticket.at, t.maxAge)
	for _, tag := range from.Tags {
		it.tags = append(it.tags, t.stripe(tag))
	}
	t.items.Set(key, it)
}

// Remove drops key.
func (t *Tier[K, T]) Remove(key K) { t.items.Invalidate(key) }

// Close frees the items.
func (t *Tier[K, T]) Close() {
	t.items.InvalidateAll()
	t.items.StopAllGoroutines()
}
