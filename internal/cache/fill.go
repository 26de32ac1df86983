package cache

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/flight"
	"github.com/bestby-go/bestby/ttl"
)

// A filling is what a job stores, for the flights that it decides.
type filling struct {
	flights []*keyFlight
	entries []*entry.Entry // in place of each lease; nil removes it
	derived bool           // the answers rest on more than their leases vouch for
	places  []int          // in the job's flights
}

// conclude turns the end of a load into answers and entries. The entry is stored
// before the flight lands, so that the caller's next read hits.
func (c *Cache) conclude(ctx context.Context, j *job, end ending) {
	j.answers = make([]Answer, len(j.flights))
	var fill filling
	for i, f := range j.flights {
		l := loaded{answer: Answer{Err: end.err}}
		if end.err == nil {
			l = end.loaded[i]
		}
		l.answer.down = f.Work.item.seen.state == entry.Down
		j.answers[i] = l.answer
		if !c.flights.Decides(f, l.answer.Err == nil) {
			continue
		}
		var e *entry.Entry
		switch {
		case f.Work.lease == nil:
		case l.answer.Err == nil:
			e = c.entryFor(j, &f.Work, &l)
		default:
			e = restored(f.Work.lease, j.began, end)
		}
		fill.derived = fill.derived || l.derived
		fill.flights, fill.entries, fill.places = append(fill.flights, f), append(fill.entries, e), append(fill.places, i)
	}
	c.offer(j, &fill, false) // a caller whose deadline comes first need not wait for the backend

	if ctx.Err() != nil || end.cancelled {
		// The caller of Get has no time left, or nobody waits for this load.
		c.storeLater(fill)
		return
	}
	for n, err := range c.store(ctx, fill) {
		if a, e := &j.answers[fill.places[n]], fill.entries[n]; err == nil && e != nil && e.Deadline > entry.Now() && a.Err == nil {
			stored := answerFrom(e)
			a.source, a.FreshUntil, a.staleUntil = e, stored.FreshUntil, stored.staleUntil
		}
	}
	if end.err != nil && j.purpose == refreshing {
		c.report.Warn("a refresh failed", end.err)
	}
	c.fallBack(ctx, j)
	c.offer(j, &fill, true)
	c.flights.Land(fill.flights...)
}

// offer makes j's answers available to the flights' callers. An error waits until
// it is final, since the last good value may yet take its place.
func (c *Cache) offer(j *job, fill *filling, final bool) {
	for n, f := range fill.flights {
		a, proof := &j.answers[fill.places[n]], flight.Proof{Began: j.clock, Lease: f.Work.leaseToken()}
		if e := fill.entries[n]; e != nil && c.hasDeadline(e) && a.Err == nil && !a.Stale {
			proof.Deadline = e.Deadline.Time()
		}
		if fill.derived || c.lagsBehindClear(j) {
			proof.Lease = 0 // those who joined late look the entry up, and so check all of it
		}
		offered := result{answer: *a, cleared: j.cleared}
		if j.call.mode == Get {
			offered.answer.Value = nil // the job's own caller has it
		}
		if a.Err == nil || final {
			c.flights.Offer(f, offered, proof)
		}
	}
}

// hasDeadline is false for an absence that is not remembered. Like any result that
// is not stored, it is shared by all who saw its lease.
func (c *Cache) hasDeadline(e *entry.Entry) bool {
	return e.Kind == entry.Value || c.config.Negative.Lifetime() > 0
}

// store replaces leases with their entries, and leaves no lease behind.
func (c *Cache) store(ctx context.Context, fill filling) []error {
	entries := slices.Clone(fill.entries)
	for i, f := range fill.flights {
		if l := f.Work.lease; entries[i] == nil && l != nil && l.cell.Other.Bytes != nil {
			entries[i] = &entry.Entry{Kind: entry.Value, Shape: l.cell.Shape, Other: l.cell.Other} // only to carry that
		}
	}
	errs := c.replaceLeases(ctx, fill.flights, entries)
	var refused []*keyFlight
	for i, err := range errs {
		if errors.Is(err, backend.ErrTooLarge) {
			c.report.Warn("a value is too large to cache", err)
		}
		if errors.Is(err, backend.ErrTooLarge) || errors.Is(err, backend.ErrFull) {
			refused = append(refused, fill.flights[i])
		}
	}
	if refused != nil {
		c.replaceLeases(ctx, refused, make([]*entry.Entry, len(refused)))
	}
	if ctx.Err() != nil && slices.ContainsFunc(errs, func(err error) bool { return errors.Is(err, ctx.Err()) }) {
		c.storeLater(fill) // whatever did land has taken the lease with it, and is not stored twice
	}
	return errs
}

// storeLater stores and lands in the background. Even at Close a lease should go;
// the backend's timeout bounds the wait.
func (c *Cache) storeLater(fill filling) {
	finish := func() {
		c.store(context.Background(), fill)
		c.flights.Land(fill.flights...)
	}
	if !c.tasks.Go(finish) {
		finish()
	}
}

// entryFor counts the deadline from the start of the load, when the data was
// certainly current. It returns nil for what is not to be stored.
func (c *Cache) entryFor(j *job, w *work, l *loaded) *entry.Entry {
	if entry.At(l.policy.Deadline(j.began)) <= entry.At(j.began) || c.lagsBehindClear(j) {
		return nil
	}
	lease := &w.lease.cell
	e := &entry.Entry{
		Kind:         entry.Value,
		Token:        lease.Token,
		Shape:        lease.Shape,
		Deadline:     c.deadlineOf(l.policy, l.answer.Absent, j.began),
		Born:         entry.Micros(j.began.UnixMicro()),
		Cleared:      j.cleared,
		Stamps:       slices.Concat(lease.Stamps[:len(w.item.Query.Tags)], l.stamps),
		Dependencies: l.dependencies,
		Other:        lease.Other,
		Payload:      l.answer.payload,
	}
	if jitter := l.policy.Jitter(); jitter > 0 && !l.answer.Absent {
		e.Deadline -= entry.Millis(float64(e.Deadline-entry.At(j.began)) * jitter * rand.Float64())
	}
	if l.until != 0 {
		e.Deadline = min(e.Deadline, l.until)
	}
	if l.answer.Absent {
		e.Kind = entry.Absent
	} else {
		e.RefreshAt, e.Grace = refreshTime(l.policy, j.began, e.Deadline), entry.Span(l.policy.StaleIfError())
	}
	return e
}

// deadlineOf is the latest deadline of what was loaded at a time.
func (c *Cache) deadlineOf(policy ttl.Policy, absent bool, loaded time.Time) entry.Millis {
	deadline := entry.At(policy.Deadline(loaded))
	if absent {
		return min(deadline, entry.At(loaded.Add(c.config.Negative.Lifetime())))
	}
	return deadline
}

// refreshTime is 0 unless the policy refreshes ahead.
func refreshTime(policy ttl.Policy, loaded time.Time, deadline entry.Millis) entry.Millis {
	if policy.RefreshAhead() == 0 {
		return 0
	}
	return deadline - entry.Millis(math.Ceil(float64(deadline-entry.At(loaded))*policy.RefreshAhead()))
}
