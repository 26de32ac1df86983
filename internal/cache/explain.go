package cache

import (
	"errors"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/report"
)

// This file says why the cache did not help: it counts each key that is outdated, bypassed
// or discarded, and logs the cause at the debug level. It never logs a key or a tag.

// A reason is why a loaded value is not stored.
type reason struct {
	cause string
	inner string // the name of the Cache whose read is to blame, if one is
}

// discard keeps o from being stored.
func (o *Outcome) discard(why reason) {
	if o.draft = nil; o.discarded == nil {
		o.discarded = &why
	}
}

// explainMiss is for a want that its first lookup did not answer.
func (r *Read) explainMiss(v *view) {
	switch {
	case !v.state.UsesBackend():
		r.cache.report.Explain(report.Bypassed, "a read did not use the cache", r.whyBypassed(v), "")
	case v.outdatedBy.Cause != entry.Valid:
		inner := ""
		if v.outdatedBy.Cause.IsDependency() {
			inner = entry.SpaceOf(v.outdatedBy.Key).Name()
		}
		r.cache.report.Explain(report.Outdated, "a read found an outdated entry", v.outdatedBy.Cause.String(), inner)
	}
}

func (r *Read) whyBypassed(v *view) string {
	switch {
	case v.state == entry.Down:
		return "the server did not answer"
	case v.state == entry.Held:
		return "a Write or ReplicaLag holds the key or one of its tags"
	case r.call.inWrite:
		return "it is inside a Write"
	case r.call.direct:
		return "its context is from Bypass"
	case r.cache.bypass.Load():
		return "SetBypass is on"
	default:
		return "this process owes an invalidation of the key, of a tag or of a dependency"
	}
}

// explainDiscard is for an outcome whose fill is over. FillErr is that of the write, if
// there was one.
func (l *load) explainDiscard(o *Outcome, fillErr error) {
	if !o.decides || o.Err != nil || !o.flight.ownsLease() || o.entry != nil {
		return
	}
	var why reason
	switch {
	case o.discarded != nil:
		why = *o.discarded
	case fillErr == nil && o.Absent && l.cache.config.Negative.Disabled:
		why.cause = "absences are not remembered"
	case fillErr == nil:
		why.cause = "its deadline passed during the load"
	case errors.Is(fillErr, backend.ErrConflict) && o.flight.gaveWay.Load():
		why.cause = "a read inside its loader waited over a second for another load, or for a slot"
	case errors.Is(fillErr, backend.ErrConflict):
		why.cause = "the key was invalidated or evicted during the load"
	case errors.Is(fillErr, backend.ErrTooLarge):
		why.cause = "it is too large"
	case errors.Is(fillErr, backend.ErrFull):
		why.cause = "the server is full"
	default:
		why.cause = "the server did not answer"
	}
	l.cache.report.Explain(report.Discarded, "a loaded value was not stored", why.cause, why.inner)
}
