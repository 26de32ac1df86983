package cache

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/task"
)

// This file loads keys before anybody misses them: refresh-ahead, and KeepWarm.

const (
	// A caller of Get refreshes only if it has this much time left, and this many times
	// what a slow load takes. A query that is cut short can cost it its connection.
	minRefreshRoom  = 100 * time.Millisecond
	refreshRoomRate = 3

	minWarmRetry = 50 * time.Millisecond
	maxWarmPause = 30 * time.Second
)

// refreshDue reloads the hits that are near their deadline.
func (r *Read) refreshDue(ctx context.Context) {
	c := r.cache
	var due []*Want
	for i := range r.Wants {
		if w := &r.Wants[i]; w.seen.state == entry.Due {
			due = append(due, w)
		}
	}
	if due == nil {
		return
	}
	for part := range slices.Chunk(due, c.batching.limit(&r.call)) {
		if c.usable(ctx) == nil && (r.call.mode == Load || c.loadTime.fitsIn(ctx)) {
			r.refresh(ctx, part)
		}
	}
}

func (r *Read) refresh(ctx context.Context, due []*Want) {
	var flights []*flight
	wants := map[*flight]*Want{}
	for _, w := range due {
		if f := r.cache.flights.newRefresh(r, w); f != nil {
			flights, wants[f] = append(flights, f), w
		}
	}
	if flights == nil {
		return
	}
	for _, o := range r.startLoads(ctx, flights, forRefresh) {
		// After a failure the caller of Get keeps the cached value, if that is still on time.
		if w := wants[o.flight]; o.Err == nil || entry.Now() >= w.seen.cell.Deadline {
			w.Outcome = o
		}
	}
}

// newRefresh returns a flight with no waiter, or nil if w's key has one already.
func (t *flightTable) newRefresh(r *Read, w *Want) *flight {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.newest[w.Query.Name] != nil {
		return nil
	}
	f := r.newFlight(w)
	f.seen.maybeCached = true
	t.newest[w.Query.Name] = f
	return f
}

// loadTime follows the slowest recent loads. It is an estimate, so a lost update does
// no harm.
type loadTime struct{ slowest atomic.Int64 }

// note forgets a slow load gradually.
func (t *loadTime) note(took time.Duration) {
	t.slowest.Store(max(int64(took), t.slowest.Load()/8*7))
}

// fitsIn reports whether a caller has time for a load that it does not need.
func (t *loadTime) fitsIn(caller context.Context) bool {
	deadline, bounded := caller.Deadline()
	return !bounded || time.Until(deadline) >= max(minRefreshRoom, refreshRoomRate*time.Duration(t.slowest.Load()))
}

// KeepWarm is aside.Cache.KeepWarm. It reads past the local tier.
func (c *Cache) KeepWarm(ctx context.Context, mode Mode, loader Loader, query func() Query) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(c.untilClosed(), stop)()

	for retry := minWarmRetry; ; {
		call, err := c.Begin(ctx, mode, loader)
		if err != nil {
			return err
		}
		r := c.NewRead(call)
		r.Add(query())
		r.Run(running)
		pause, err := (r.Wants[0].Outcome.freshUntil() - entry.Now()).Duration(), r.Wants[0].Outcome.Err
		r.Release()

		if pause > 0 {
			retry = minWarmRetry
		} else { // it failed, was not stored, or is being refreshed
			pause, retry = retry, min(2*retry, maxWarmPause)
		}
		if err != nil && c.usable(ctx) == nil {
			c.report.Log(slog.LevelWarn, "KeepWarm could not load a key", "error", err, "retry", pause)
		}
		task.Sleep(running, min(pause, maxWarmPause))
	}
}
