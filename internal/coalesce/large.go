package coalesce

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/bestby-go/bestby/backend"
)

const largeValue = 16 << 10

// largeKeys remembers which keys last had large values, so that their reads go on a
// line of their own. It is a hint: a collision only puts a read on the wrong line.
type largeKeys struct {
	seed    maphash.Seed
	used    atomic.Bool         // false until the first large value, so that no key is hashed before
	buckets [4096]atomic.Uint64 // the top half of a key's hash, then its size
}

const sizeMask = 1<<32 - 1

func (l *largeKeys) bucket(key string) (bucket *atomic.Uint64, hashTop uint64) {
	hash := maphash.String(l.seed, key)
	return &l.buckets[hash%uint64(len(l.buckets))], hash &^ sizeMask
}

// size is 0 unless key is known to be large.
func (l *largeKeys) size(key string) int {
	if !l.used.Load() {
		return 0
	}
	bucket, hashTop := l.bucket(key)
	if known := bucket.Load(); known&^sizeMask == hashTop {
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
		bucket, hashTop := l.bucket(key)
		bucket.Store(hashTop | uint64(size))
		l.used.Store(true)
	} else if l.size(key) > 0 {
		bucket, _ := l.bucket(key)
		bucket.Store(0)
	}
}
