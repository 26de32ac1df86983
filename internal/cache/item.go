package cache

import (
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/local"
)

// MaxItems is the most keys in one Read. A larger call is several Reads, which use
// the same memory in turn.
const MaxItems = 4000

// Mode is the method through which a read came.
type Mode uint8

// The modes.
const (
	Peek Mode = iota // with no loader
	Get              // with the call's loader, on the caller's goroutine
	Load             // with the Cache's loader, on a goroutine of its own
)

// Call is where a read comes from.
type Call struct {
	mode   Mode
	loader Loader // for Get
	scope  *scope // the loader that it is inside, or nil

	// direct is set if it goes straight to the loader, whose result is neither shared nor
	// stored: a Get inside Write, or an audit. afresh also holds for that loader's reads.
	direct, afresh bool
}

// Read is the state of one call that needs the backend.
type Read struct {
	Items []Item
	call  Call

	start        uint64    // the flights' clock before the first lookup
	waitingSince time.Time // when it first waited for a flight
	pending      []*Item
	batch        keyspace.Batch
}

// Query names one key.
type Query struct {
	Key  any      // a K
	Name string   // its server key
	Tags []string // server keys, sorted
}

// Item is one key of a read.
type Item struct {
	Query  Query
	Answer Answer
	seen   view

	answered  bool
	flight    *keyFlight // the last that it boarded
	joined    bool       // another caller leads that flight
	twin      *Item      // an earlier item with the same key, which loads for both
	alone     bool       // it must not wait for another's load
	unawaited bool       // it must not wait for another process's lease
}

// Answer is the result for one key: a Value, an absence or an error.
type Answer struct {
	Value  any  // a *V
	Shared bool // Value belongs to the local tier, and must be copied
	Absent bool
	Stale  bool
	Err    error

	// FreshUntil is when the entry is due for refresh or expires, and staleUntil
	// when its grace ends, if it has one. Both are 0 if it is not on the backend.
	FreshUntil, staleUntil entry.Millis

	// basisUntil is when the first entry that it was built from expires, or 0.
	basisUntil entry.Millis

	payload []byte       // what Value is decoded from
	source  *entry.Entry // the entry that the backend holds for it, or nil
	private bool         // there is no payload: Value is the loader's own, and for one caller
	down    bool         // the backend could not be asked
}

func answerFrom(e *entry.Entry) Answer {
	a := Answer{source: e, payload: e.Payload, Absent: e.Kind == entry.Absent, FreshUntil: e.Deadline}
	if e.RefreshAt != 0 {
		a.FreshUntil = min(e.RefreshAt, e.Deadline)
	}
	if e.Grace > 0 {
		a.staleUntil = e.Deadline.Plus(e.Grace)
	}
	return a
}

// answer is what the entry in v says.
func (v *view) answer() Answer {
	a := answerFrom(&v.cell.Entry)
	a.basisUntil = v.basisUntil
	return a
}

// answeredByLookup reports whether the item's answer is the entry that it saw itself.
func (it *Item) answeredByLookup() bool { return it.Answer.source == &it.seen.cell.Entry }

// decode gives a its Value, and reports whether that worked.
func (c *Cache) decode(a *Answer) bool {
	if a.Err == nil && !a.Absent && a.Value == nil {
		a.Value, a.Err = c.config.Values.Decode(a.payload)
	}
	return a.Err == nil
}

func (c *Cache) answerFromCopy(a *Answer, kept *local.Copy) {
	a.Value, a.Shared, a.Absent, a.payload = kept.Value.Decoded, kept.Value.Decoded != nil, kept.Value.Absent, kept.Value.Payload
	c.decode(a)
}

// NewRead returns an empty Read, to be given back to Release.
func (c *Cache) NewRead(call Call) *Read {
	r, reused := c.reads.Get().(*Read)
	if !reused {
		r = &Read{}
	}
	r.call = call
	return r
}

// Release recycles r.
func (c *Cache) Release(r *Read) {
	clear(r.Items)
	r.batch.Reset()
	*r = Read{Items: r.Items[:0], pending: r.pending[:0], batch: r.batch}
	c.reads.Put(r)
}
