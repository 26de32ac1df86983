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
	used  atomic.Bool         // until then, no key needs to be hashed
	slots [4096]atomic.Uint64 // the top half of a key's hash, then its size
}

const sizeMask = 1<<32 - 1

func (l *largeKeys) slot(key string) (slot *atomic.Uint64, hashTop uint64) {
	hash := maphash.String(l.seed, key)
	return &l.slots[hash%uint64(len(l.slots))], hash &^ sizeMask
}

// size is 0 unless key is known to be large.
func (l *largeKeys) size(key string) int {
	if !l.used.Load() {
		return 0
	}
	slot, hashTop := l.slot(key)
	if known := slot.Load(); known&^sizeMask == hashTop {
		return int(known & sizeMask)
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
		slot, hashTop := l.slot(key)
		slot.Store(hashTop | uint64(size))
		l.used.Store(true)
	} else if l.size(key) > 0 {
		slot, _ := l.slot(key)
		slot.Store(0)
	}
}
