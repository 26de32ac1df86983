package aside

import (
	"context"

	"github.com/bestby-go/bestby/internal/cache"
	"github.com/bestby-go/bestby/internal/report"
)

// Stats counts what a Cache or Store has done since it was made. Each key that
// is read is one of LocalHits, Hits and Misses.
type Stats struct {
	LocalHits int64 // keys answered by the local tier
	Hits      int64 // keys answered by the backend
	Misses    int64 // keys that needed a load, or that a Store did not find
	Absences  int64 // answers that were "no such row", remembered or loaded
	Stale     int64 // last good values served in place of an error

	Loads      int64 // calls of a loader
	LoadErrors int64 // those that failed or timed out
	Refreshes  int64 // keys reloaded ahead of their deadline
	Unstorable int64 // loaded values that were not cached, as they would not come back whole

	// These say why the cache did not help. At slog's debug level, each such key logs its cause.
	Outdated      int64 // misses that found an entry which a tag, a dependency, Clear or a restart had ended
	Bypassed      int64 // misses that could not use the server: held, owed, down or bypassed
	Discarded     int64 // keys that were loaded under a lease, and then not stored
	Invalidations int64 // keys and tags that were passed to Delete and DeleteTag

	Audits     int64 // hits that Audit compared with the database
	Mismatches int64 // those that it found to be wrong

	BackendErrors int64 // reads and writes of a key that the backend failed
	Owed          int64 // invalidations that are waiting now
	Lost          int64 // invalidations that were given up
}

func statsOf(r *report.Reporter, owed int) Stats {
	return Stats{
		LocalHits: r.Total(EventLocalHit), Hits: r.Total(EventHit), Misses: r.Total(EventMiss),
		Absences: r.Total(EventAbsent), Stale: r.Total(EventStale),
		Loads: r.Total(EventLoad), LoadErrors: r.Total(EventLoadError), Refreshes: r.Total(EventRefresh),
		Unstorable: r.Total(EventUnstorable), Audits: r.Total(EventAudit), Mismatches: r.Total(EventMismatch),
		Outdated: r.Total(EventOutdated), Bypassed: r.Total(EventBypassed), Discarded: r.Total(EventDiscarded),
		Invalidations: r.Total(EventInvalidation),
		BackendErrors: r.Total(EventBackendError), Owed: int64(owed), Lost: r.Total(EventLost),
	}
}

// Event is what an [Observer] is told of. Each raises the like-named field of
// [Stats].
type Event = report.Event

// The events. Each EventOwed ends in an EventDelivered or an EventLost.
const (
	EventLocalHit     = report.LocalHit
	EventHit          = report.Hit
	EventMiss         = report.Miss
	EventAbsent       = report.Absent
	EventStale        = report.Stale
	EventLoad         = report.Load
	EventLoadError    = report.LoadError
	EventRefresh      = report.Refresh
	EventBackendError = report.BackendError
	EventOwed         = report.Owed
	EventDelivered    = report.Delivered
	EventLost         = report.Lost
	EventUnstorable   = report.Unstorable
	EventAudit        = report.Audit
	EventMismatch     = report.Mismatch
	EventOutdated     = report.Outdated
	EventBypassed     = report.Bypassed
	EventDiscarded    = report.Discarded
	EventInvalidation = report.Invalidation
)

// Observer feeds metrics and traces; package asideotel has one. It is given the
// Name of the Cache or Store and never a key. Its methods are called
// concurrently, and must not block.
type Observer interface {
	// Count reports n events.
	Count(name string, event Event, n int)

	// StartLoad is called before a loader. It returns the loader's context, and a
	// function that is called with the load's error. Absence is no error.
	StartLoad(ctx context.Context, name string, keys int) (context.Context, func(error))
}

// Linker is an [Observer] that ties the loads of [Cache.Load] to their callers,
// although they have none of the callers' context values.
//
// Its method Link is called on the caller's goroutine, and must not keep the
// context. It returns nil, or a function that is applied to the load's context before
// StartLoad gets it. It is applied once for each of the caller's keys in that load.
type Linker = report.Linker

// TrackStale returns a context for reads, and a function that reports whether
// any of them was given a stale value in place of its loader's error.
func TrackStale(ctx context.Context) (tracked context.Context, stale func() bool) {
	return cache.TrackStale(ctx)
}
