package local

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/task"
)

const (
	// trust is how long copies are served after the last moment for which a subscription
	// without permits has vouched.
	trust = 1500 * time.Millisecond

	minRetry, maxRetry = 50 * time.Millisecond, time.Second

	stripeCount = 1 << 18
)

// Fence knows when each key and tag of a backend was last invalidated, in bounded
// memory: those that share a stripe invalidate each other. Copies are checked as
// they are read, so one that is put after its invalidation is still never served.
type Fence struct {
	seed    maphash.Seed
	origin  time.Time
	clock   atomic.Uint64
	stripes atomic.Pointer[[stripeCount]atomic.Uint64] // the clock at the last invalidation; nil until a tier needs it

	subscription atomic.Pointer[subscription] // the current one, or nil

	mu     sync.Mutex // also keeps stripes from going back
	tiers  []*Tier
	topics []string
	tasks  *task.Group
	hangUp context.CancelFunc // ends the loop that keeps up the subscription
}

// NewFence returns the Fence for all the Tiers on one backend.
func NewFence() *Fence {
	return &Fence{seed: maphash.MakeSeed(), origin: time.Now(), tasks: task.NewGroup()}
}

// Close ends the subscription.
func (f *Fence) Close() { f.tasks.Stop() }

// Now is a clock that never goes back, and is quick to read.
func (f *Fence) Now() time.Duration { return time.Since(f.origin) }

func (f *Fence) stripe(key string) *atomic.Uint64 {
	return &f.stripes.Load()[maphash.String(f.seed, key)%stripeCount]
}

// Forget invalidates a key or a tag in every Tier.
func (f *Fence) Forget(key string) {
	if f.stripes.Load() == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stripe(key).Store(f.clock.Add(1))
	for _, t := range f.tiers {
		t.sweepSoon()
	}
}

// A subscription is one call of Watch.
type subscription struct {
	fence     *Fence
	began     atomic.Uint64 // the clock when it first stood; anything before may have been missed
	liveUntil atomic.Int64  // since the fence's origin
}

// Announced implements [backend.Listener].
func (s *subscription) Announced(key string) { s.fence.Forget(key) }

// Alive implements [backend.Listener].
func (s *subscription) Alive(asOf time.Time) { s.Permit(asOf.Add(trust)) }

// Permit implements [backend.PermitListener].
func (s *subscription) Permit(until time.Time) {
	if s.began.Load() == 0 && !until.IsZero() {
		s.began.Store(s.fence.clock.Add(1))
	}
	s.liveUntil.Store(int64(until.Sub(s.fence.origin)))
}

// vouchesFor reports whether every invalidation since clock has been heard, until
// a moment ago.
func (f *Fence) vouchesFor(clock uint64, now time.Duration) bool {
	s := f.subscription.Load()
	return s != nil && int64(now) < s.liveUntil.Load() && s.began.Load() <= clock
}

// add starts to fence t.
func (f *Fence) add(t *Tier) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stripes.Load() == nil {
		f.stripes.Store(new([stripeCount]atomic.Uint64))
	}
	f.tiers = append(f.tiers, t)
}

// subscribe makes the subscription again if any of topics is new.
func (f *Fence) subscribe(w backend.Watcher, topics []string, lost func(error)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(f.topics, topics))))
	if len(all) == len(f.topics) || len(f.tiers) == 0 {
		return
	}
	if f.hangUp != nil {
		f.hangUp()
	}
	f.subscription.Store(nil)
	ctx, hangUp := context.WithCancel(f.tasks.Context())
	f.topics, f.hangUp = all, hangUp
	f.tasks.Go(func() { f.watch(ctx, w, all, lost) })
}

func (f *Fence) remove(t *Tier) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tiers = slices.DeleteFunc(f.tiers, func(other *Tier) bool { return other == t })
	if len(f.tiers) == 0 && f.hangUp != nil { // or writers would go on waiting for this process
		f.hangUp()
		f.topics, f.hangUp = nil, nil
	}
}

func (f *Fence) watch(ctx context.Context, w backend.Watcher, topics []string, lost func(error)) {
	reported := false // that there is no subscription
	for pause := minRetry; ; pause = min(2*pause, maxRetry) {
		s := &subscription{fence: f}
		if !f.makeCurrent(ctx, s) {
			return
		}
		err := w.Watch(ctx, topics, s)
		s.liveUntil.Store(0)
		if ctx.Err() != nil {
			return
		}
		if s.began.Load() != 0 {
			pause, reported = minRetry, false
		}
		if !reported {
			lost(err)
			reported = true
		}
		task.Sleep(ctx, pause)
	}
}

// makeCurrent reports false if a loop with more topics has taken over.
func (f *Fence) makeCurrent(ctx context.Context, s *subscription) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	f.subscription.Store(s)
	return true
}
