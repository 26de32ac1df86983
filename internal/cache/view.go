package cache

import (
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

// A state is what a reader may do with a key.
type state uint8

const (
	missing state = iota // take a lease, and load
	expired              // the same; the entry holds the previous value
	hit
	due    // a hit that should be refreshed
	leased // wait for the holder
	held   // load without storing: a write is under way, or an invalidation is owed
	down   // the same, because the backend does not answer
)

func (s state) serves() bool { return s == hit || s == due }
func (s state) fenced() bool { return s != held && s != down }

// A view is what one read of the backend showed of a key and its tags.
type view struct {
	state state
	slot  keyspace.Slot
	tags  []*keyspace.Slot
}

// classify is the only place that decides what an entry means.
func classify(s *keyspace.Slot, tags []*keyspace.Slot, shape uint32, now entry.Millis) state {
	if s.Err != nil {
		return down
	}
	current := s.Shape == shape && len(s.Stamps) == len(tags)
	for i, tag := range tags {
		if tag.Err != nil {
			return down
		}
		if tag.Held(now) {
			return held
		}
		current = current && s.Stamps[i].Version == tag.Version()
	}
	loading := s.Kind == entry.Lease && now < s.LeaseUntil
	switch {
	case s.Held(now):
		return held
	case !current || s.Kind != entry.Value && s.Kind != entry.Absent && s.Kind != entry.Lease:
		return missing
	case now < s.Deadline && (loading || s.RefreshAt == 0 || now < s.RefreshAt):
		return hit
	case now < s.Deadline:
		return due
	case loading:
		return leased
	default:
		return expired
	}
}

// leaseSeen returns the token of the lease that was in force, or 0.
func (v *view) leaseSeen() uint64 {
	if v.state != leased {
		return 0
	}
	return v.slot.Token
}

// previous returns the value in v that could still be served, if only as stale.
func (c *Cache) previous(v *view) (e entry.Entry, ok bool) {
	if e = v.slot.Entry; v.state == missing || !v.state.fenced() || e.Kind == entry.Absent {
		return entry.Entry{}, false
	}
	e.Kind, e.Token, e.LeaseUntil, e.Grace = entry.Value, 0, 0, min(e.Grace, c.MaxGrace)
	if e.Deadline == 0 || e.UsefulUntil() <= entry.Now() {
		return entry.Entry{}, false
	}
	return e, true
}

// Answer is the result for one key.
type Answer struct {
	Payload []byte
	Absent  bool
	Stale   bool
	Err     error

	// FreshUntil is when the entry is due for refresh or expires, and StaleUntil
	// when its grace ends, if it has one. Both are 0 if it is not on the backend.
	FreshUntil, StaleUntil entry.Millis

	// Down is set if the backend could not be asked.
	Down bool

	deadline entry.Millis // of a value that was loaded under a lease
}

func (c *Cache) answerFrom(e *entry.Entry) Answer {
	a := Answer{Payload: e.Payload, Absent: e.Kind == entry.Absent, FreshUntil: e.Deadline}
	if e.RefreshAt != 0 {
		a.FreshUntil = e.RefreshAt
	}
	if grace := min(e.Grace, c.MaxGrace); grace > 0 {
		a.StaleUntil = e.Deadline.Plus(grace)
	}
	return a
}
