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

// An lru lists the items of one rank in the order of their last use.
type lru struct {
	byUse list.List // the most recently used comes first
	bytes int
}

// roomFor returns how many bytes a write of rank r to key can get, by evicting all that it may.
func (t *table) roomFor(key string, r rank) int {
	if r == irreplaceable {
		return t.maxBytes
	}
	room := t.maxBytes - t.byRank[irreplaceable].bytes
	if old := t.byKey[key]; old != nil && old.rank == irreplaceable {
		room += old.cost()
	}
	return room
}

// evict removes the least recently used item of the lowest rank.
func (t *table) evict() {
	last := t.byRank[reloadable].byUse.Back()
	if last == nil {
		last = t.byRank[irreplaceable].byUse.Back()
	}
	t.remove(last.Value.(*item))
}
