package cache

import (
	"cmp"
	"context"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

// laterStamps returns the stamps that only the load showed: those of TagsFor, and
// those of the entries that it read. They follow the stamps of the key's own tags.
func (it *Item) laterStamps() []entry.Stamp {
	stamps := it.seen.cell.Stamps
	return stamps[min(len(stamps), len(it.Query.Tags)):]
}

// hasBasis reports whether the item's value holds only while other keys do.
func (it *Item) hasBasis() bool {
	v := &it.seen
	return v.state.Storable() && v.cell.Deadline != 0 && v.cell.Derived(len(it.Query.Tags))
}

// basisKeys returns the keys of the item's basis, and the markers of their Caches.
func (it *Item) basisKeys() (names, markers []string) {
	for _, stamp := range it.laterStamps() {
		names = append(names, stamp.Tag)
	}
	for _, d := range it.seen.cell.Dependencies {
		names = append(names, d.Key)
		if marker := entry.MarkerOf(d.Key); markers == nil || markers[len(markers)-1] != marker {
			markers = append(markers, marker) // the dependencies are sorted
		}
	}
	return names, markers
}

// checkBases drops each value whose basis no longer holds. An entry lists all that it
// was built from, at any depth, so one read does for all.
func (c *Cache) checkBases(ctx context.Context, b *keyspace.Batch, items []*Item) {
	var derived []*Item
	for _, it := range items {
		if it.hasBasis() {
			derived = append(derived, it)
		}
	}
	if derived == nil {
		return
	}

	b.Reset()
	places := map[string]int{}
	for _, it := range derived {
		names, markers := it.basisKeys()
		if state, shut := c.gate(it.Query.Name, names); shut {
			it.seen.state = state
			continue
		}
		c.markers.follow(markers)
		for _, name := range names {
			if _, listed := places[name]; !listed {
				places[name], b.Keys = len(b.Keys), append(b.Keys, name)
			}
		}
	}
	markersKnown := c.readWithMarkers(ctx, b)

	check := basisCheck{cache: c, cells: b.Cells, places: places, now: entry.Now(), deadlines: map[entry.Dependency]entry.Millis{}}
	for _, it := range derived {
		switch {
		case !it.seen.state.Storable():
		case markersKnown:
			check.apply(it)
		default:
			it.seen.state = entry.Down
		}
	}
}

// A basisCheck is one read of the keys that some entries were built from.
type basisCheck struct {
	cache  *Cache
	cells  []keyspace.Cell
	places map[string]int
	now    entry.Millis

	deadlines map[entry.Dependency]entry.Millis // spares hashing an entry that many share
}

func (k *basisCheck) apply(it *Item) {
	v, until := &it.seen, entry.Forever
	var failure error
	for _, stamp := range it.laterStamps() {
		tag := &k.cells[k.places[stamp.Tag]]
		if failure = cmp.Or(failure, tag.Err); tag.Version() != stamp.Version {
			until = 0
		}
	}
	for _, d := range v.cell.Dependencies {
		failure = cmp.Or(failure, k.cells[k.places[d.Key]].Err)
		until = min(until, k.deadlineOf(d))
	}
	switch {
	case failure != nil:
		v.state = entry.Down
	case until <= k.now:
		v.dropValue()
		v.judge()
	default:
		v.basisUntil = until
	}
}

// deadlineOf returns until when d holds, or 0 if its entry is gone or has changed.
func (k *basisCheck) deadlineOf(d entry.Dependency) entry.Millis {
	deadline, known := k.deadlines[d]
	if known {
		return deadline
	}
	inner := k.cells[k.places[d.Key]].ForShape(d.Key, d.Shape)
	if inner.Content() == d.Content && inner.Cleared >= k.cache.markerVersion(entry.MarkerOf(d.Key)) {
		deadline = k.cache.siblings.deadlineOf(entry.MarkerOf(d.Key), &inner)
	}
	k.deadlines[d] = deadline
	return deadline
}
