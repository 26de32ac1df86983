// Package report feeds the counters, the observer and the log from one place.
package report

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// Event is something that is counted. Package aside documents each.
type Event uint8

// The events.
const (
	LocalHit Event = iota
	Hit
	Miss
	Absent
	Stale
	Load
	LoadError
	Refresh
	BackendError
	Owed
	Delivered
	Lost
	Unstorable
	Audit
	Mismatch
	Outdated
	Bypassed
	Discarded
	Invalidation
	events
)

// Observer is aside.Observer.
type Observer interface {
	Count(name string, event Event, n int)
	StartLoad(ctx context.Context, name string, keys int) (context.Context, func(error))
}

// Linker is aside.Linker.
type Linker interface {
	Link(caller context.Context) func(load context.Context) context.Context
}

// Reporter reports for one Cache or Store.
type Reporter struct {
	name     string
	logger   *slog.Logger
	observer Observer
	warnings sync.Map // *rate.Sometimes by message

	counts [events]struct {
		_ [56]byte // keeps a busy counter from slowing its neighbours
		atomic.Int64
	}
}

// New returns a Reporter. The logger and the observer may be nil.
func New(name string, logger *slog.Logger, observer Observer) *Reporter {
	return &Reporter{name: name, logger: logger, observer: observer}
}

// Count records n events.
func (r *Reporter) Count(event Event, n int) {
	if n == 0 {
		return
	}
	r.counts[event].Add(int64(n))
	if r.observer != nil {
		r.observer.Count(r.name, event, n)
	}
}

// Total returns how often event has happened.
func (r *Reporter) Total(event Event) int64 { return r.counts[event].Load() }

// Link returns what the observer wants to carry from a caller to its load, or nil.
func (r *Reporter) Link(caller context.Context) func(context.Context) context.Context {
	if linker, ok := r.observer.(Linker); ok {
		return linker.Link(caller)
	}
	return nil
}

// StartLoad records a call of a loader, and returns what to call at its end.
func (r *Reporter) StartLoad(ctx context.Context, keys int) (context.Context, func(error)) {
	r.Count(Load, 1)
	end := func(error) {}
	if r.observer != nil {
		ctx, end = r.observer.StartLoad(ctx, r.name, keys)
	}
	return ctx, func(err error) {
		if err != nil {
			r.Count(LoadError, 1)
		}
		end(err)
	}
}

// Log writes one line.
func (r *Reporter) Log(level slog.Level, message string, args ...any) {
	cmp.Or(r.logger, slog.Default()).Log(context.Background(), level, "bestby: "+message, append([]any{"name", r.name}, args...)...)
}

// Explain counts one event, and logs its cause at the debug level. Inner is the name of
// another Cache that is to blame, or "".
func (r *Reporter) Explain(event Event, message, cause, inner string) {
	r.Count(event, 1)
	switch {
	case !cmp.Or(r.logger, slog.Default()).Enabled(context.Background(), slog.LevelDebug):
	case inner == "":
		r.Log(slog.LevelDebug, message, "cause", cause)
	default:
		r.Log(slog.LevelDebug, message, "cause", cause, "inner", inner)
	}
}

// Warn logs a trouble that has no clear end, at most once a minute.
func (r *Reporter) Warn(message string, err error) {
	limit, _ := r.warnings.LoadOrStore(message, &rate.Sometimes{Interval: time.Minute})
	limit.(*rate.Sometimes).Do(func() { r.Log(slog.LevelWarn, message, "error", err) })
}
