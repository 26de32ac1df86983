package cache

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
)

// This file is stale-if-error: what becomes of the previous value when a load fails.

const (
	// failurePause is the least time for which the last good value is served after a
	// failed load, before the next one.
	failurePause = time.Second

	// fairChance is how long a load must have run for its caller's deadline to say
	// something of the database.
	fairChance = 100 * time.Millisecond
)

// previous returns the value that a lease carries, as an entry of its own.
func (l *lease) previous() *entry.Entry {
	e := l.cell.Entry
	e.Kind, e.Token, e.LeaseUntil = entry.Value, entry.NewToken(), 0
	return &e
}

// blamesDatabase reports whether o shows that its key cannot be loaded just now.
func (o *Outcome) blamesDatabase() bool { return o.Err != nil && !o.cancelled && !o.everyoneRetries() }

// restored returns the previous value of an outcome that has failed, or is stale. It
// puts the next load off, or every read would try again.
func (l *load) restored(o *Outcome) *entry.Entry {
	e, now, took := o.flight.lease.previous(), entry.Now(), time.Since(l.began)
	pausedUntil := now + entry.Span(max(failurePause, took))
	// Under Get, a database that hangs shows only as callers who run out of time.
	tooSlow := errors.Is(o.Err, context.DeadlineExceeded) && took >= fairChance
	switch {
	case now < e.Deadline:
		e.RefreshAt = now + (e.Deadline-now+3)/4
		if len(e.Dependencies) > 0 {
			e.LeaseUntil = min(pausedUntil, e.Deadline) // see refreshWithDependencies
		}
	case o.blamesDatabase() || tooSlow:
		e.RefreshAt = pausedUntil
	}
	return e
}

// fallBack answers failed outcomes with the last good value, where the policy allows.
// It looks that value up again, so that a deleted one is never served.
func (l *load) fallBack(ctx context.Context, outcomes []Outcome) {
	c := l.cache
	mayHaveGrace := c.config.HasTTLFor || c.config.Policy.StaleIfError() > 0
	failed := outcomes[0].blamesDatabase() // a load fails as a whole
	if !failed || !mayHaveGrace || l.call.direct {
		return
	}
	wants := wantsFor(l.flights)
	c.lookUp(ctx, wants)
	for i := range outcomes {
		o, v := &outcomes[i], &wants[i].seen
		o.down = v.state == entry.Down
		if !v.hasServableValue() || v.cell.Grace == 0 || !c.decodable(v) {
			continue
		}
		if o.Stale = !v.state.IsHit(); o.Stale {
			c.warnOfStale(o.Err)
		}
		o.answerWith(v)
	}
}

func (c *Cache) warnOfStale(cause error) {
	c.report.Warn("a load failed, and the last good value is served", cause)
}

type staleKey struct{}

type staleTracker struct {
	seen  atomic.Bool
	outer *staleTracker
}

// TrackStale is aside.TrackStale.
func TrackStale(ctx context.Context) (context.Context, func() bool) {
	t := &staleTracker{}
	t.outer, _ = ctx.Value(staleKey{}).(*staleTracker)
	return context.WithValue(ctx, staleKey{}, t), t.seen.Load
}

func markStale(ctx context.Context) {
	for t, _ := ctx.Value(staleKey{}).(*staleTracker); t != nil; t = t.outer {
		t.seen.Store(true)
	}
}
