// Package entry is all that bestby keeps on a server: the names of the keys, the format
// of the entries, and what an entry means. It does no I/O. docs/format.md describes the
// format; version 1 must stay readable for ever.
package entry

import "math/rand/v2"

// Kind says what an entry stands for.
type Kind byte

// The kinds. None is never stored.
const (
	None   Kind = iota
	Value       // a cached value
	Absent      // a row that does not exist
	Lease       // a load in progress; it carries the previous value if it has a Deadline
	Hold        // a write in progress
	Tag         // the current version of a tag
	Record      // a value of a Store
	Marker      // when a Cache was last cleared
)

func (k Kind) String() string {
	return [...]string{"none", "value", "absent", "lease", "hold", "tag", "record", "marker"}[k]
}

// Stamp is the version of a tag that an entry depends on.
type Stamp struct {
	Tag     string // its server key
	Version uint64
}

// Dependency is another entry from which an entry was built.
type Dependency struct {
	Key     string
	Shape   uint32
	Content uint64 // a hash of it
}

// Other is the same key's entry for another version of the program.
type Other struct {
	Bytes []byte
	Until Millis // when it is of no more use
}

// Entry is a decoded entry.
type Entry struct {
	Kind  Kind
	Token uint64 // with Kind, it identifies one write
	Shape uint32

	Deadline   Millis
	RefreshAt  Millis // when to load it again, or 0; past Deadline only after a failed load
	Grace      Millis // how long past Deadline it may be served if its load fails
	Idle       Millis // 0 unless it slides
	Limit      Millis // how far it can slide
	LeaseUntil Millis // of a lease; for a value, until when no dependency makes it due

	Born    Micros // when its load began, or it was created; 0 in version 1
	Deleted Micros // for a Store's tag, when DeleteTag last replaced it, or 0
	Life    uint64 // of the server, when its lease was taken or it became a tag
	Cleared uint64 // the version of its Cache's marker, before its load

	Stamps       []Stamp
	Dependencies []Dependency
	Other        Other
	Payload      []byte // read-only
}

// NewToken returns a random token or version, never 0.
func NewToken() uint64 { return rand.Uint64() | 1 }

// UsefulUntil is when no reader has any more use for e.
func (e *Entry) UsefulUntil() Millis {
	return max(e.Deadline.Plus(e.Grace), e.LeaseUntil, e.Other.Until)
}
