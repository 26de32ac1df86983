package cache

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/ttl"
)

// This file turns a policy into an entry's times. They all count from Born, when the
// entry's load began.

// setLifetime gives a new entry its deadline, which is at most limit, and the times
// that follow from that.
func (c *Cache) setLifetime(e *entry.Entry, policy ttl.Policy, limit entry.Millis) {
	e.Deadline = c.latestDeadline(e, policy)
	if jitter := policy.Jitter(); jitter > 0 && e.Kind != entry.Absent {
		e.Deadline -= entry.Millis(float64(e.Deadline-entry.At(e.Born.Time())) * jitter * rand.Float64())
	}
	e.Deadline = min(e.Deadline, limit)
	e.RefreshAt = refreshTime(e, policy)
	if e.Kind != entry.Absent {
		e.Grace = entry.Span(policy.StaleIfError())
	}
}

// latestDeadline is e's deadline under a policy, without jitter.
func (c *Cache) latestDeadline(e *entry.Entry, policy ttl.Policy) entry.Millis {
	loaded := e.Born.Time()
	deadline := entry.At(policy.Deadline(loaded))
	if e.Kind == entry.Absent {
		return min(deadline, entry.At(loaded.Add(c.config.Negative.Lifetime())))
	}
	return deadline
}

// refreshTime is 0 unless e is a value, and the policy refreshes ahead.
func refreshTime(e *entry.Entry, policy ttl.Policy) entry.Millis {
	if policy.RefreshAhead() == 0 || e.Kind == entry.Absent {
		return 0
	}
	lifetime := e.Deadline - entry.At(e.Born.Time())
	return e.Deadline - entry.Millis(math.Ceil(float64(lifetime)*policy.RefreshAhead()))
}

// applyOwnPolicy shortens the lifetime that the writer of w's entry gave it to the one
// that this process would give. So a deploy that lowers a lifetime takes effect at once.
func (c *Cache) applyOwnPolicy(w *Want) {
	e, policy := &w.seen.cell.Entry, c.config.Policy
	if !e.Cached() || e.Deadline == 0 {
		return
	}
	if c.config.HasTTLFor && e.Kind != entry.Absent {
		var err error
		if !c.memo.decode(w) {
			w.seen.dropValue()
			return
		}
		if policy, err = c.tryPolicy(w); err != nil {
			w.seen.dropValue()
			return
		}
	}
	e.Grace = min(e.Grace, entry.Span(policy.StaleIfError()))
	if deadline := c.latestDeadline(e, policy); deadline < e.Deadline {
		e.Deadline = deadline
		e.RefreshAt = refreshTime(e, policy)
	}
}

func (c *Cache) tryPolicy(w *Want) (policy ttl.Policy, err error) {
	defer c.catch("TTLFor", &err)
	return c.config.Values.Policy(w.Query.Key, w.seen.decoded), nil
}

// expireWithDependencies makes a valid entry expire when one of its dependencies has. It
// may then be served as stale, for as long as it and all of them may.
func (v *view) expireWithDependencies() {
	e, now := &v.cell.Entry, entry.At(v.at)
	if now < min(e.Deadline, v.validity.Until) {
		return
	}
	staleUntil := min(e.Deadline.Plus(e.Grace), v.validity.StaleUntil)
	if v.validity.Until < e.Deadline {
		e.Deadline, e.RefreshAt = v.validity.Until, 0
		v.outdatedBy = entry.Ending{Cause: entry.DependencyExpired, Key: v.validity.Key}
	}
	e.Grace = max(0, staleUntil-e.Deadline)
}

// refreshWithDependencies makes a value due when one of its dependencies is. Its hits do
// not read that dependency through its own Cache, so nothing else might refresh it.
func (v *view) refreshWithDependencies() {
	e, now := &v.cell.Entry, entry.At(v.at)
	isRefreshing := now < e.LeaseUntil // or a refresh has just failed
	if v.state == entry.Hit && e.Kind != entry.Absent && v.validity.DueAt <= now && !isRefreshing {
		v.state = entry.Due
	}
}

// tagLifetime is until when a tag must last for an entry that is loaded now.
func (c *Cache) tagLifetime() entry.Millis {
	now, policy := time.Now(), c.config.Policy
	return max(entry.At(policy.Deadline(now)).Plus(entry.Span(policy.StaleIfError())), entry.At(now.Add(leaseTime)))
}

// freshUntil is when o's entry is due for refresh or expires. It is 0 if there is none.
func (o *Outcome) freshUntil() entry.Millis {
	if o.entry == nil {
		return 0
	}
	return earliest(o.entry.Deadline, o.entry.RefreshAt, o.basisUntil, o.basisDue)
}

// staleUntil is when the grace of o's entry ends. It is 0 if there is none.
func (o *Outcome) staleUntil() entry.Millis {
	if o.entry == nil || o.entry.Grace == 0 {
		return 0
	}
	return o.entry.Deadline.Plus(o.entry.Grace)
}
