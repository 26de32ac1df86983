package entry

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
)

// State is what a Cache's reader may do with a key.
type State uint8

// The states.
const (
	Unjudged State = iota // it has not been read yet, or its basis has not
	Missing               // take a lease, and load
	Expired               // the same; the entry holds the previous value
	Hit
	Due      // a hit that should be refreshed
	Failing  // expired, and a load has just failed: serve the previous value as stale
	Leased   // wait for the holder of the lease
	Held     // load without storing, because a Write is under way
	Bypassed // the same, because this process owes an invalidation or chooses not to cache
	Down     // the same, because the backend does not answer
)

// IsHit reports whether the entry answers a read as it is.
func (s State) IsHit() bool { return s == Hit || s == Due }

// UsesBackend reports whether a key in this state may be served from the backend, and
// stored there.
func (s State) UsesBackend() bool { return s != Held && s != Bypassed && s != Down }

// failureMemory is how long after a pause readers take a load for one more try
// at a failing database, and so do not wait for it.
const failureMemory Millis = 30_000

// Cached reports whether e is of a kind that a Cache's readers write.
func (e *Entry) Cached() bool { return e.Kind == Value || e.Kind == Absent || e.Kind == Lease }

// Loading reports whether e is a lease that is in force.
func (e *Entry) Loading(now Millis) bool { return e.Kind == Lease && now < e.LeaseUntil }

// ForShape returns the Cache entry with this shape: e itself, the one that it carries
// along, or the zero Entry.
func (e *Entry) ForShape(key string, shape uint32) (found Entry) {
	switch {
	case !e.Cached():
	case e.Shape == shape:
		return *e
	case found.Decode(key, e.Other.Bytes) == nil && found.Shape == shape:
		return found
	}
	return Entry{}
}

// Derived reports whether e rests on more than the tags of its key, of which it has so many.
func (e *Entry) Derived(tags int) bool { return len(e.Stamps) > tags || len(e.Dependencies) > 0 }

// Content is a hash of all in e that others can depend on. A refresh that finds the
// same row, or a lease that carries it, does not change it.
func (e *Entry) Content() uint64 {
	head := []byte{byte(Value)}
	if e.Kind == Absent {
		head[0] = byte(Absent)
	}
	head = appendDependencies(appendStamps(head, e.Stamps), e.Dependencies)
	return xxhash.Sum64(binary.LittleEndian.AppendUint64(head, xxhash.Sum64(e.Payload)))
}

// State says what e allows at a time, provided that it is valid; see [Stored.Validity].
func (e *Entry) State(now Millis) State {
	if e.Held(now) {
		return Held
	}
	if !e.Cached() {
		return Missing
	}
	loading := e.Loading(now)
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
func (e *Entry) Version() uint64 { return e.versionOf(Tag) }

// MarkerVersion is Version for a marker.
func (e *Entry) MarkerVersion() uint64 { return e.versionOf(Marker) }

func (e *Entry) versionOf(kind Kind) uint64 {
	if e.Kind != kind || len(e.Payload) != 8 {
		return 0
	}
	return binary.LittleEndian.Uint64(e.Payload)
}

// NewMarker returns a marker entry.
func NewMarker(version uint64) *Entry {
	return &Entry{Kind: Marker, Deadline: Forever, Payload: binary.LittleEndian.AppendUint64(nil, version)}
}

// NewTag returns a tag entry. Its version is not its token, so that it can be
// extended by compare-and-swap.
func NewTag(version uint64, born Micros, until Millis) *Entry {
	return &Entry{Kind: Tag, Born: born, Deadline: until, Payload: binary.LittleEndian.AppendUint64(nil, version)}
}
