package memory

import (
	"bytes"
	"container/list"
	"context"

	"github.com/bestby-go/bestby/backend"
)

// A rank says what may evict an item: only a write of the same rank or a higher one.
type rank int

const (
	// reloadable is a Cache's values, leases and tags. Losing one costs only a load.
	// A lost tag makes its entries misses, and tags can be as many as the entries.
	reloadable rank = iota

	// irreplaceable is all that a Store writes, and a Cache's holds and markers, which
	// keep old rows from being served.
	irreplaceable

	rankCount
)

// These are the kinds of entry that docs/format.md gives to holds and markers.
const (
	holdKind   = 4
	markerKind = 7
)

func rankOf(ctx context.Context, value []byte) rank {
	isStore := backend.Patient(ctx)
	if kind := kindOf(value); isStore || kind == holdKind || kind == markerKind {
		return irreplaceable
	}
	return reloadable
}

// kindOf returns 0 unless value is one of bestby's entries.
func kindOf(value []byte) byte {
	const magic, kindAt = "\xbe\x57", 3
	if len(value) <= kindAt || !bytes.HasPrefix(value, []byte(magic)) {
		return 0
	}
	return value[kindAt]
}

// A tier holds the items of one rank.
type tier struct {
	byUse list.List // the most recently used comes first
	bytes int
}

// roomFor returns how many bytes a write of rank r to key can get, by evicting all that it may.
func (t *table) roomFor(key string, r rank) int {
	if r == irreplaceable {
		return t.maxBytes
	}
	room := t.maxBytes - t.tiers[irreplaceable].bytes
	if old := t.byKey[key]; old != nil && old.rank == irreplaceable {
		room += old.cost()
	}
	return room
}

// evict removes the least recently used item of the lowest rank.
func (t *table) evict() {
	last := t.tiers[reloadable].byUse.Back()
	if last == nil {
		last = t.tiers[irreplaceable].byUse.Back()
	}
	t.remove(last.Value.(*item))
}
