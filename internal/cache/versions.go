package cache

import (
	"github.com/cespare/xxhash/v2"

	"github.com/bestby-go/bestby/internal/entry"
)

// This file is for a deploy, during which two versions of a program give one key entries
// of different shapes. Each version carries the other's entry along inside its own. So
// neither reloads because of the other, and one Delete removes both.

// maxOther keeps two versions of a value from outgrowing memcached's limit together.
const maxOther = 400 << 10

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

// pickVersion finds this version's entry inside another's.
func (v *view) pickVersion(key string) {
	if v.cell.OfOtherShape(v.shape) {
		foreign := v.cell.Entry
		v.foreign, v.cell.Entry = &foreign, foreign.ForShape(key, v.shape)
	}
}

// heedForeignLease makes v wait while another version loads the key. To take that lease
// would waste its load.
func (v *view) heedForeignLease() {
	if v.foreign == nil || !v.foreign.Loading(entry.At(v.at)) {
		return
	}
	switch v.state {
	case entry.Due:
		v.state = entry.Hit
	case entry.Missing, entry.Expired:
		v.state = entry.Leased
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
	if other.Bytes == nil || other.Until <= entry.Now() || len(other.Bytes) > maxOther {
		return entry.Other{}
	}
	return other
}

// leftover returns what must stay if the lease goes and no value takes its place: an
// entry that only carries the other version's, or nil.
func (l *lease) leftover() *entry.Entry {
	if l.cell.Other.Bytes == nil {
		return nil
	}
	return &entry.Entry{Kind: entry.Value, Shape: l.cell.Shape, Other: l.cell.Other}
}
