package memory

import (
	"container/list"

	"github.com/bestby-go/bestby/backend"
)

// A rank says what may evict an item: only a write of the same rank or a higher one.
type rank int

const (
	reloadable rank = iota
	irreplaceable
	rankCount
)

func rankOf(op *backend.Op) rank {
	if op.Irreplaceable {
		return irreplaceable
	}
	return reloadable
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
