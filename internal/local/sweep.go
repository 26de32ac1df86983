package local

import (
	"math"
	"time"

	"github.com/bestby-go/bestby/internal/task"
)

// The pause between two sweeps grows with their cost, so that they take at most a
// hundredth of a core.
const (
	minSweepPause  = time.Second
	sweepPauseRate = 100

	never time.Duration = math.MaxInt64
)

func (t *Tier) sweepSoon() {
	select {
	case t.needsSweep <- struct{}{}:
	default:
	}
}

// sweep frees the copies that can no longer be served. It sleeps while there are none.
func (t *Tier) sweep() {
	ctx, pause := t.sweeper.Context(), minSweepPause
	for next := never; ; {
		var expiry <-chan time.Time
		if next != never {
			expiry = time.After(max(1, next-t.fence.Now()))
		}
		select {
		case <-t.needsSweep:
		case <-expiry:
		case <-ctx.Done():
		}
		if !task.Sleep(ctx, pause) {
			return
		}
		began := time.Now()
		next = t.freeDead()
		pause = max(minSweepPause, sweepPauseRate*time.Since(began))
	}
}

// freeDead returns when the next of the remaining copies expires.
func (t *Tier) freeDead() (next time.Duration) {
	now, next := t.fence.Now(), never
	for hash, c := range t.copies.All() {
		if expires := max(c.freshUntil, c.staleUntil); expires <= now || c.invalidated() {
			t.copies.Invalidate(hash) // at worst this drops a newer copy
		} else {
			next = min(next, expires)
		}
	}
	t.copies.CleanUp()
	return next
}
