package entry

import "encoding/binary"

// State is what a Cache's reader may do with a key.
type State uint8

// The states.
const (
	Missing State = iota // take a lease, and load
	Expired              // the same; the entry holds the previous value
	Hit
	Due     // a hit that should be refreshed
	Failing // expired, and a load has just failed: serve the previous value as stale
	Leased  // wait for the holder of the lease
	Held    // load without storing: a write is under way, or an invalidation is owed
	Down    // the same, because the backend does not answer
)

// Fresh reports whether the entry answers a read as it is.
func (s State) Fresh() bool { return s == Hit || s == Due }

// Storable reports whether a load that starts in this state may take a lease.
func (s State) Storable() bool { return s != Held && s != Down }

// failureMemory is how long after a pause readers take a load for one more try
// at a failing database, and so do not wait for it.
const failureMemory Millis = 30_000

// State says what e means to a reader whose type has this shape. The reader must
// also check e's stamps.
func (e *Entry) State(shape uint32, now Millis) State {
	if e.Held(now) {
		return Held
	}
	cached := e.Kind == Value || e.Kind == Absent || e.Kind == Lease
	if !cached || e.Shape != shape {
		return Missing
	}
	loading := e.Kind == Lease && now < e.LeaseUntil
	if now < e.Deadline {
		if e.RefreshAt != 0 && now >= e.RefreshAt && !loading {
			return Due
		}
		return Hit
	}

	failed := e.RefreshAt > e.Deadline && now < e.Deadline.Plus(e.Grace)
	switch {
	case failed && now < e.RefreshAt:
		return Failing
	case failed && loading && now < e.RefreshAt.Plus(failureMemory):
		return Failing
	case loading:
		return Leased
	default:
		return Expired
	}
}

// Held reports whether e forbids caching. A hold with writers lasts until the
// server drops it, so that it does not depend on the reader's clock.
func (e *Entry) Held(now Millis) bool {
	return e.Kind == Hold && (len(e.Payload) > 0 || now < e.Deadline)
}

// Version returns the version of the tag in e, or 0.
func (e *Entry) Version() uint64 {
	if e.Kind != Tag || len(e.Payload) != 8 {
		return 0
	}
	return binary.LittleEndian.Uint64(e.Payload)
}

// NewTag returns a tag entry. Its version is not its token, so that it can be
// extended by compare-and-swap.
func NewTag(version uint64, born Micros, until Millis) *Entry {
	return &Entry{Kind: Tag, Born: born, Deadline: until, Payload: binary.LittleEndian.AppendUint64(nil, version)}
}
