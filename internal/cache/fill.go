package cache

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/flight"
)

// A filling is what a job stores, for the flights that it decides.
type filling struct {
	flights []*keyFlight
	entries []*entry.Entry // in place of each lease; nil removes it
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
			e = c.entryFor(&l, f.Work.lease, j.began)
		default:
			e = restored(f.Work.lease, j.began, end)
		}
		fill.flights, fill.entries, fill.places = append(fill.flights, f), append(fill.entries, e), append(fill.places, i)
	}
	c.offer(j, &fill, false) // a caller whose deadline comes first need not wait for the backend

	if ctx.Err() != nil || end.cancelled {
		// The caller of Get has no time left, or nobody waits for this load.
		c.storeLater(fill)
		return
	}
	for n, err := range c.store(ctx, fill) {
		if a, e := &j.answers[fill.places[n]], fill.entries[n]; err == nil && e != nil && a.Err == nil {
			stored := answerFrom(e)
			a.FreshUntil, a.staleUntil = stored.FreshUntil, stored.staleUntil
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
		offered := result{answer: *a}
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
	errs := c.replaceLeases(ctx, fill.flights, fill.entries)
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
func (c *Cache) entryFor(l *loaded, held *lease, began time.Time) *entry.Entry {
	deadline := l.policy.Deadline(began)
	if entry.At(deadline) <= entry.At(began) {
		return nil
	}
	e := &entry.Entry{Kind: entry.Value, Token: held.slot.Token, Born: entry.Micros(began.UnixMicro()), Shape: c.config.Shape, Stamps: held.slot.Stamps, Payload: l.answer.payload}
	if l.answer.Absent {
		e.Kind, e.Deadline = entry.Absent, min(entry.At(began.Add(c.config.Negative.Lifetime())), entry.At(deadline))
		return e
	}
	if jitter, ahead := l.policy.Jitter(), l.policy.RefreshAhead(); jitter > 0 || ahead > 0 {
		lifetime := float64(deadline.Sub(began))
		cut := lifetime * jitter * rand.Float64()
		deadline = deadline.Add(-time.Duration(cut))
		if ahead > 0 {
			e.RefreshAt = entry.At(deadline.Add(-time.Duration((lifetime - cut) * ahead)))
		}
	}
	e.Deadline, e.Grace = entry.At(deadline), entry.Span(l.policy.StaleIfError())
	return e
}
