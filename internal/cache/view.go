package cache

import (
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

// maxOther keeps two versions of a value from outgrowing memcached's limit together.
const maxOther = 400 << 10

// A view is what one read of the backend showed of a key.
type view struct {
	state   entry.State
	guessed bool // it comes from guessMissing, and from no read
	at      time.Time
	shape   uint32          // of this version's entries for the key
	cleared uint64          // the Cache's marker at that time
	cell    keyspace.Cell   // with this version's entry, if there is one
	foreign *entry.Entry    // another version's entry, if that was written last
	tags    []keyspace.Cell // kept only where a load may follow

	decoded    any          // the value, once it has been needed
	shared     bool         // decoded belongs to the memo
	basisUntil entry.Millis // when the first entry that it was built from expires, or 0
}

// shapeOf tells apart the versions of a program that differ in V, in a key's tags or in
// having TagsFor.
func (c *Cache) shapeOf(tags []string) uint32 {
	shape := c.config.Shape
	if c.config.HasTagsFor {
		shape = ^shape
	}
	for _, tag := range tags {
		shape = shape*31 + uint32(xxhash.Sum64String(tag))
	}
	return shape
}

// pickVersion finds this version's entry inside another's. During a deploy each
// version carries the other's entry along, so that neither reloads for the other.
func (v *view) pickVersion(key string) {
	if v.cell.Cached() && v.cell.Shape != v.shape {
		foreign := v.cell.Entry
		v.foreign, v.cell.Entry = &foreign, foreign.ForShape(key, v.shape)
	}
}

// other returns what an entry of this version should carry along.
func (v *view) other(key string) entry.Other {
	other := v.cell.Other
	if v.foreign != nil {
		e := *v.foreign
		if e.Kind == entry.Lease {
			e.Kind, e.Token, e.LeaseUntil = entry.Value, entry.NewToken(), 0
		}
		e.Other = entry.Other{}
		other.Bytes, _ = e.Encode(key) // it has been decoded, so it is not too large
		other.Until = e.UsefulUntil()
	}
	if other.Until <= entry.Now() || len(other.Bytes) > maxOther {
		return entry.Other{}
	}
	return other
}

// dropValue forgets a value that is invalid. A lease that carries it stays in force.
func (v *view) dropValue() {
	e := &v.cell.Entry
	if e.Cached() {
		e.Deadline, e.RefreshAt, e.Grace, e.Payload, e.Dependencies = 0, 0, 0, nil, nil
	}
	v.decoded = nil
}

// judge sets v's state.
func (v *view) judge() {
	now := entry.At(v.at)
	v.state = v.cell.State(now)
	if v.foreign == nil || !v.foreign.Loading(now) {
		return
	}
	// To take that lease would waste the other version's load.
	switch v.state {
	case entry.Due:
		v.state = entry.Hit
	case entry.Missing, entry.Expired:
		v.state = entry.Leased
	}
}

// lease returns the lease that was in force, or nil.
func (v *view) lease() *entry.Entry {
	switch {
	case v.state != entry.Leased:
		return nil
	case v.foreign != nil:
		return v.foreign
	}
	return &v.cell.Entry
}

// leaseSeen returns the token of that lease, or 0.
func (v *view) leaseSeen() uint64 {
	if l := v.lease(); l != nil {
		return l.Token
	}
	return 0
}

// previous returns the value in v that could still be served, if only as stale.
func (v *view) previous() (e entry.Entry, ok bool) {
	e = v.cell.Entry
	usable := v.state != entry.Missing && v.state.Storable() && e.Kind != entry.Absent
	if !usable || e.Deadline.Plus(e.Grace) <= entry.Now() {
		return entry.Entry{}, false
	}
	e.Kind, e.Token, e.LeaseUntil = entry.Value, 0, 0
	return e, true
}

// tag returns the ith tag as it was seen. If that was not kept, it is the guess
// that the tag is missing.
func (v *view) tag(i int) keyspace.Cell {
	if v.tags == nil {
		return keyspace.Cell{}
	}
	return v.tags[i]
}
