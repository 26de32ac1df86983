package cache

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

const (
	// failurePause is the least time for which the last good value is served after a
	// failed load, before the next one.
	failurePause = time.Second

	// fairChance is how long a load must have run for its caller's deadline to say
	// something of the database.
	fairChance = 100 * time.Millisecond
)

// restored returns the value that a failed load's lease carried. The next load is
// put off, or every read would try again.
func restored(l *lease, began time.Time, end ending) *entry.Entry {
	e, now := l.cell.Entry, entry.Now()
	e.Kind, e.Token, e.LeaseUntil = entry.Value, entry.NewToken(), 0
	// Under Get, a database that hangs shows only as callers who run out of time.
	tooSlow := errors.Is(end.err, context.DeadlineExceeded) && time.Since(began) >= fairChance
	switch {
	case now < e.Deadline:
		e.RefreshAt = now + (e.Deadline-now+3)/4
	case !end.cancelled || tooSlow:
		e.RefreshAt = now + entry.Span(max(failurePause, time.Since(began)))
	}
	return &e
}

// fallBack replaces j's errors with the last good value, where the policy allows.
// It reads that value afresh, so that a deleted one is never served.
func (c *Cache) fallBack(ctx context.Context, j *job) {
	mayHaveGrace := c.config.VariesPolicy || c.config.Policy.StaleIfError() > 0
	if !mayHaveGrace || j.call.direct {
		return
	}
	var failed []*Answer
	var items []*Item
	for i, f := range j.flights {
		if j.answers[i].Err != nil {
			failed, items = append(failed, &j.answers[i]), append(items, &Item{Query: f.Work.item.Query})
		}
	}
	c.observe(ctx, &keyspace.Batch{}, items)
	for i, it := range items {
		failed[i].down = it.seen.state == entry.Down
		e, ok := it.seen.previous()
		if !ok || e.Grace == 0 || !c.decodes(e.Payload) {
			continue
		}
		cause := failed[i].Err
		*failed[i] = answerFrom(&e)
		failed[i].basisUntil = it.seen.basisUntil
		if !it.seen.state.Fresh() {
			failed[i].Stale = true
			c.warnOfStale(cause)
		}
	}
}

func (c *Cache) decodes(payload []byte) bool { return c.decode(&Answer{payload: payload}) }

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
