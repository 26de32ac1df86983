package local

import (
	"context"
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/task"
)

const (
	// trust is how long the tier is used after the last moment for which the
	// subscription has vouched.
	trust = 1500 * time.Millisecond

	minRetry, maxRetry = 50 * time.Millisecond, time.Second
)

// A fence knows when each key and tag was last invalidated, in bounded memory:
// those that share a stripe invalidate each other. Items are checked as they are
// read, so one that is inserted after its invalidation is still never served.
type fence struct {
	seed      maphash.Seed
	origin    time.Time
	stripes   []atomic.Uint64 // the clock at the last invalidation
	flushed   atomic.Uint64   // the clock when the subscription last began
	liveUntil atomic.Int64    // since origin

	mu       sync.Mutex // keeps stripes from going back
	clock    atomic.Uint64
	watching bool
}

func (f *fence) init(size int) {
	f.seed, f.origin = maphash.MakeSeed(), time.Now()
	f.stripes = make([]atomic.Uint64, 16*max(1<<10, min(size, 1<<16)))
	f.liveUntil.Store(math.MaxInt64)
}

func (f *fence) stripe(key string) *atomic.Uint64 {
	return &f.stripes[maphash.String(f.seed, key)%uint64(len(f.stripes))]
}

// Announced implements [backend.Listener]: it invalidates a key or a tag.
func (f *fence) Announced(key string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stripe(key).Store(f.clock.Add(1))
}

// Alive implements [backend.Listener].
func (f *fence) Alive(asOf time.Time) {
	if !f.watching {
		f.watching = true
		f.flushed.Store(f.clock.Add(1)) // anything may have been missed until now
	}
	f.liveUntil.Store(int64(asOf.Sub(f.origin) + trust))
}

// Watch makes the tier depend on a subscription, which it keeps up in tasks.
func (f *fence) Watch(tasks *task.Group, w backend.Watcher, topics []string, lost func(error)) {
	f.liveUntil.Store(0)
	tasks.Go(func() { f.watch(tasks.Context(), w, topics, lost) })
}

func (f *fence) watch(ctx context.Context, w backend.Watcher, topics []string, lost func(error)) {
	for pause := minRetry; ; pause = min(2*pause, maxRetry) {
		err := w.Watch(ctx, topics, f)
		f.liveUntil.Store(0)
		if ctx.Err() != nil {
			return
		}
		if lost(err); f.watching {
			f.watching, pause = false, minRetry
		}
		task.Sleep(ctx, pause)
	}
}
