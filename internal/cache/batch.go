package cache

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// This file is for calls and loads of several keys: how many go together, and which
// keys a batch loader has really found absent.

// batching bounds the batches of a loader that reads Caches. Each key of a batch depends
// on all that its loader has read.
type batching struct {
	limit atomic.Int64 // 0 until a batch loader has read a Cache
}

// learn aims the next batch at half of maxDependencies.
func (b *batching) learn(keys, dependencies int) {
	b.limit.Store(int64(max(1, keys*maxDependencies/2/max(1, dependencies))))
}

func (c *Cache) maxBatch() int {
	if limit := c.batching.limit.Load(); limit > 0 {
		return int(min(limit, int64(c.config.MaxBatch)))
	}
	return c.config.MaxBatch
}

// missesAtOnce is how many misses of one call are answered at a time.
func (r *Read) missesAtOnce() int {
	if r.call.mode == Load && r.cache.config.BatchLoader == nil {
		return r.cache.config.MaxLoads // each key needs a slot
	}
	return r.cache.maxBatch()
}

// keysPerLoad is the most keys that the Cache's own loader takes.
func (c *Cache) keysPerLoad() int {
	if c.config.BatchLoader == nil {
		return 1
	}
	return c.maxBatch()
}

// usesBatchLoader reports whether l calls the Cache's BatchLoader.
func (l *load) usesBatchLoader() bool {
	return l.call.mode == Load && (len(l.flights) > 1 || l.cache.config.Loader == nil)
}

// gathers reports whether the misses of a Load may share a batch with those of others.
// A load inside a loader keeps its scope, and so cannot. Nor are calls gathered for a
// loader that reads Caches: their entries would depend on each other's.
func (c *Cache) gathers(call Call) bool {
	return c.config.BatchLoader != nil && call.scope == nil && !call.direct && c.batching.limit.Load() == 0
}

// gather adds flights to the batch that is gathering. It returns the batches that it had
// to begin, for the caller to start.
func (t *flightTable) gather(call Call, flights []*flight, leaseTimeout time.Duration) (begun []*load) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range flights {
		if t.gathering == nil || !t.slots.Gathering(&t.gathering.claim) {
			t.gathering = t.emptyLoad(call, forMiss, leaseTimeout)
			begun = append(begun, t.gathering)
		}
		f.load = t.gathering
		f.load.flights = append(f.load.flights, f)
		t.slots.Gather(&f.load.claim, t.cache.config.MaxBatch)
	}
	return begun
}

// distinct leaves out each want whose key an earlier one has, and makes that its twin.
func distinct(wants []*Want) []*Want {
	if len(wants) < 2 {
		return wants
	}
	first := make(map[string]*Want, len(wants))
	return slices.DeleteFunc(wants, func(w *Want) bool {
		if w.twin = first[w.Query.Name]; w.twin == nil {
			first[w.Query.Name] = w
		}
		return w.twin != nil
	})
}

// matchedExactly reports whether the keys that a batch loader left out are really
// absent. With a column that ignores case, the row for SPRING comes back as spring.
func (c *Cache) matchedExactly(flights []*flight, rows Rows) bool {
	if rows.Unasked > 0 {
		c.report.Warn("a batch loader returned keys that it was not asked for, so its absences are not remembered",
			fmt.Errorf("%d such keys; does the column ignore case?", rows.Unasked))
		return false
	}
	if len(flights) == 1 || !slices.Contains(rows.Values, nil) {
		return true
	}
	// If it was asked for both spellings, the row has gone to only one of them.
	found := map[string]bool{}
	for i, f := range flights {
		name, isFound := strings.ToLower(f.query.Name), rows.Values[i] != nil
		if other, seen := found[name]; seen && other != isFound {
			return false
		}
		found[name] = isFound
	}
	return true
}
