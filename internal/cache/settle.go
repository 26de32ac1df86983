package cache

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
)

// settle turns the results of a load into answers and entries. The fill lands
// before the flight does, so that the caller's next read hits.
func (j *job) settle(flights []*flight, loaded []Loaded, began time.Time) {
	entries := make([]*entry.Entry, len(flights))
	for i, f := range flights {
		l := loaded[i]
		f.Answer = Answer{Payload: l.Payload, Absent: l.Absent, Err: l.Err, Down: f.state == down}
		if f.lease != nil && l.Err == nil {
			if entries[i] = j.entryFor(&l, f.lease, began); entries[i] != nil && !l.Absent {
				f.deadline = entries[i].Deadline
			}
		} else if f.lease != nil {
			entries[i] = restored(f.lease)
		}
	}
	j.offer(flights)

	var refused, failed []*flight
	for i, err := range j.replaceLeases(flights, func(i int, _ *flight) *entry.Entry { return entries[i] }) {
		switch f := flights[i]; {
		case f.Err != nil:
			failed = append(failed, f)
		case err == nil && entries[i] != nil:
			stored := j.answerFrom(entries[i])
			f.FreshUntil, f.StaleUntil = stored.FreshUntil, stored.StaleUntil
		case errors.Is(err, backend.ErrTooLarge):
			j.Report.Warn("a value is too large to cache", err)
			fallthrough
		case errors.Is(err, backend.ErrFull):
			refused = append(refused, f)
		}
	}
	if refused != nil {
		j.replaceLeases(refused, func(int, *flight) *entry.Entry { return nil })
	}
	if failed != nil {
		j.fallBack(failed)
	}
}

// entryFor counts the deadline from the start of the load, when the data was
// certainly current. It returns nil for what is not to be stored.
func (c *Cache) entryFor(l *Loaded, lease *lease, began time.Time) *entry.Entry {
	e := &entry.Entry{Kind: entry.Value, Token: lease.Token, Shape: c.Shape, Stamps: lease.Stamps, Payload: l.Payload}
	if l.Absent {
		e.Kind, e.Deadline = entry.Absent, min(entry.At(began.Add(c.AbsentLifetime)), entry.At(c.Policy.Deadline(began)))
		return e
	}
	deadline := l.Policy.Deadline(began)
	if entry.At(deadline) <= entry.At(began) {
		return nil
	}
	if jitter, ahead := l.Policy.Jitter(), l.Policy.RefreshAhead(); jitter > 0 || ahead > 0 {
		lifetime := float64(deadline.Sub(began))
		cut := lifetime * jitter * rand.Float64()
		if deadline = deadline.Add(-time.Duration(cut)); ahead > 0 {
			e.RefreshAt = entry.At(deadline.Add(-time.Duration((lifetime - cut) * ahead)))
		}
	}
	e.Deadline, e.Grace = entry.At(deadline), entry.Span(l.Policy.StaleIfError())
	return e
}

// restored returns the value that a failed load's lease carried. Its refresh is
// put off, or every read would try again.
func restored(l *lease) *entry.Entry {
	e, now := l.Entry, entry.Now()
	e.Kind, e.Token, e.LeaseUntil = entry.Value, 0, 0
	if e.RefreshAt != 0 && now < e.Deadline {
		e.RefreshAt = now + (e.Deadline-now+3)/4
	}
	return &e
}

// fallBack answers failed flights with the last good value, where the policy
// allows. It reads that value afresh, so that a deleted one is never served.
func (j *job) fallBack(failed []*flight) {
	if j.mode == refreshing {
		j.Report.Warn("a refresh failed", failed[0].Err)
	}
	if j.MaxGrace == 0 || j.Tasks.Context().Err() != nil {
		return
	}
	items := make([]Item, len(failed))
	j.observe(j.Tasks.Context(), &Read{}, len(failed), func(i int) *Item {
		items[i].Key, items[i].Tags = failed[i].Key, failed[i].Tags
		return &items[i]
	})
	for i, f := range failed {
		f.Down = items[i].Down
		if e, ok := j.previous(&items[i].view); ok && e.Grace > 0 && j.Decodes(e.Payload) {
			cause := f.Err
			f.Answer = j.answerFrom(&e)
			if f.Stale = !items[i].Hit(); f.Stale {
				j.Report.Warn("a load failed, and the last good value is served", cause)
			}
		}
	}
}
