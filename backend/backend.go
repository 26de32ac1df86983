// Package backend defines what a cache server must do for bestby: read bytes
// and write them conditionally, in batches. It holds no policy.
//
// Applications pick an implementation (goredis, memcached or memory) and hand
// it to package aside. Package backendtest checks a new one.
package backend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// These errors mean that an [Op] was certainly not applied, and that the key
// is as it was. After any other error its outcome is unknown.
var (
	ErrConflict = errors.New("bestby: the condition does not hold")
	ErrTooLarge = errors.New("bestby: the value is too large")
	ErrFull     = errors.New("bestby: the server is out of memory")
	ErrClosed   = errors.New("bestby: the backend is closed")
)

// ErrUnheard means that the server has answered an op with a Topic, but that the context
// ended before every [PermitListener] was known to have heard. It is no outage.
var ErrUnheard = errors.New("bestby: other processes may not have dropped their copies yet")

// Backend is a key-value server, or a set of them. Its methods are safe for
// concurrent use, and return as soon as their context ends.
//
// Keys are 1 to 250 bytes of printable ASCII, without spaces.
type Backend interface {
	// Get reads each key from its primary into the result at the same index.
	// It keeps neither slice after it returns.
	Get(ctx context.Context, keys []string, results []Result)

	// Apply performs each op atomically, in any order, and returns an error for
	// each. It never sends an op twice: a late copy could restore what has been
	// deleted since. It may keep the bytes of an op, so callers leave them alone.
	Apply(ctx context.Context, ops []Op) []error

	// Shard names the server that holds key, without I/O. Keys of one shard
	// fail together.
	Shard(key string) string

	// Timeout is how long Get and Apply wait for a silent server before they
	// fail. It is zero for a backend that never waits.
	Timeout() time.Duration

	// Shared returns the same map on every call. The caches on one backend
	// find each other in it. The backend itself uses it only through [Expose].
	Shared() *sync.Map
}

// Result is the outcome of reading one key.
type Result struct {
	Value []byte // read-only: it may be shared with other readers
	Found bool
	Err   error

	// Life is the life of the server that answered, or 0; see [Mortal].
	Life uint64

	Version uint64 // for the backend's own use, such as memcached's CAS id
}

// Op writes or deletes one key.
type Op struct {
	Key    string
	Value  []byte
	Delete bool // Value and TTL are ignored

	// TTL is the least time for which the server keeps Value, unless it evicts.
	// Zero is forever; a negative TTL is an error.
	TTL time.Duration

	If    Condition
	Match []byte // what IfHead and UnlessPrefix compare the stored value with

	// WillReplace is a hint: an [IfHead] op on this value is about to follow, and
	// the backend may prepare for it. It changes no outcome.
	WillReplace bool

	// Irreplaceable is a hint for a backend that evicts: losing this value costs more
	// than a load. It is set for a Store's writes, and for a Cache's holds and markers.
	Irreplaceable bool

	// Topic, if set, announces Key to the watchers of that topic once the op
	// is applied. A backend that is no [Watcher] ignores it. The text before its first
	// colon is a namespace.
	//
	// If the backend gives permits, Apply returns nil or [ErrConflict] for this op only when
	// every [PermitListener] in that namespace has heard all announcements up to the op, or
	// has no permit.
	Topic string
}

// Condition is what must hold of the stored value for an [Op] to apply.
type Condition uint8

// The conditions. A delete whose condition holds succeeds on a missing key.
const (
	Always       Condition = iota
	IfAbsent               // the key is missing
	IfHead                 // the key is present, and its [Head] equals Match
	UnlessPrefix           // the key is missing, or its value does not start with Match
)

// HeadSize is the number of leading bytes that identify a stored value.
const HeadSize = 12

// Head returns the first HeadSize bytes of value, or all of a shorter one.
func Head(value []byte) []byte { return value[:min(len(value), HeadSize)] }

// Allows reports whether op's condition holds of what is stored.
func (op *Op) Allows(stored []byte, found bool) bool {
	switch op.If {
	case IfAbsent:
		return !found
	case IfHead:
		return found && bytes.Equal(Head(stored), op.Match)
	case UnlessPrefix:
		return !found || !bytes.HasPrefix(stored, op.Match)
	default:
		return true
	}
}

// Validate reports an op that no backend accepts.
func (op *Op) Validate() error {
	if op.TTL < 0 && !op.Delete {
		return fmt.Errorf("bestby: the lifetime %v is negative", op.TTL)
	}
	return nil
}
