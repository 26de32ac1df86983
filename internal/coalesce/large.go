package coalesce

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/bestby-go/bestby/backend"
)

const largeValue = 16 << 10

// largeKeys remembers which keys last held large values, so that their reads
// can travel apart. It is a hint: a collision only misplaces a read.
type largeKeys struct {
	seed  maphash.Seed
	any   atomic.Bool
	slots [4096]atomic.Uint64 // the top half of a key's hash, then its size
}

const sizeBits = 1<<32 - 1

func (l *largeKeys) init() { l.seed = maphash.MakeSeed() }

func (l *largeKeys) slot(key string) (slot *atomic.Uint64, mark uint64) {
	hash := maphash.String(l.seed, key)
	return &l.slots[hash%uint64(len(l.slots))], hash &^ sizeBits
}

// size is 0 unless key is known to be large.
func (l *largeKeys) size(key string) int {
	if !l.any.Load() {
		return 0
	}
	slot, mark := l.slot(key)
	if known := slot.Load(); known&^sizeBits == mark {
		return int(known & sizeBits)
	}
	return 0
}

func (l *largeKeys) learn(keys []string, results []backend.Result) {
	for i, key := range keys {
		l.note(key, len(results[i].Value))
	}
}

func (l *largeKeys) note(key string, size int) {
	if size >= largeValue {
		slot, mark := l.slot(key)
		slot.Store(mark | uint64(size))
		l.any.Store(true)
	} else if l.size(key) > 0 {
		slot, _ := l.slot(key)
		slot.Store(0)
	}
}
