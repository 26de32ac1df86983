package outbox

import (
	"log/slog"
	"sync"
	"time"
)

// warnEvery keeps a fault that lasts from flooding the log at every pass.
const warnEvery = time.Minute

// Stats describes the work of one [Outbox] since [New].
type Stats struct {
	Passes     uint64 // complete passes through the table
	Errors     uint64 // passes in which the database or an invalidation failed
	Delivered  uint64 // rows whose key was invalidated; several processes may deliver one row
	Unreadable uint64 // rows that were dropped because they make no key, as with a NULL

	// Unknown is how many rows the last complete pass left in the table, because
	// this process has no rule of their name. Unlike the counters above, it can fall.
	Unknown uint64

	Lag time.Duration // see [Outbox.Lag]
}

// report counts and logs.
type report struct {
	logger *slog.Logger

	mu       sync.Mutex
	stats    Stats
	caughtUp time.Time // when the last complete pass began
	broken   bool      // the last Check has failed
	warned   map[warning]time.Time
}

type warning struct {
	message string
	rule    string // empty if it is about no single rule
}

func newReport(logger *slog.Logger) *report {
	return &report{logger: logger, caughtUp: time.Now(), warned: map[warning]time.Time{}}
}

func (r *report) count(change func(*Stats)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.stats)
}

func (r *report) completed(began time.Time, unknown uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stats.Passes++
	if !began.Before(r.caughtUp) && !r.broken { // a Drain beside Run can end an older pass later
		r.caughtUp, r.stats.Unknown = began, unknown
	}
}

// checked notes the result of a Check. After a failure, a complete pass proves nothing.
func (r *report) checked(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.broken = err != nil
}

func (r *report) current() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	stats := r.stats
	stats.Lag = time.Since(r.caughtUp)
	return stats
}

// warn logs w, unless it has done so within warnEvery.
func (r *report) warn(w warning, attributes ...any) {
	if !r.isDue(w) {
		return
	}
	if w.rule != "" {
		attributes = append(attributes, "rule", w.rule)
	}
	r.logger.Warn(w.message, attributes...)
}

func (r *report) isDue(w warning) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last, ok := r.warned[w]; ok && time.Since(last) < warnEvery {
		return false
	}
	r.warned[w] = time.Now()
	return true
}
