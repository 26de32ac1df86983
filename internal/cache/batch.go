package cache

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// This file is for calls and loads of several keys: how many go together, what one bad
// key does to the others, and which keys a batch loader has really found absent.

// batching decides the size of a Cache's batches.
type batching struct {
	cache  *Cache
	own    batchSize // of its BatchLoader
	passed sync.Map  // the *batchSize of each GetMany loader that has read a Cache, by its code
}

// limit is the most keys that a call's batch loader is given.
func (b *batching) limit(call *Call) int {
	if size := b.sizeOf(call); size != nil && size.limit.Load() > 0 {
		return int(size.limit.Load())
	}
	return b.cache.config.MaxBatch
}

// sizeOf returns nil for a passed loader that has never read a Cache.
func (b *batching) sizeOf(call *Call) *batchSize {
	if call.mode == Load {
		return &b.own
	}
	stored, _ := b.passed.Load(codeOf(call.loader))
	size, _ := stored.(*batchSize)
	return size
}

// codeOf is the same for all closures of one function literal.
func codeOf(loader Loader) uintptr { return reflect.ValueOf(loader).Pointer() }

// learn notes what a call's loader has read to produce rows.
func (b *batching) learn(call *Call, rows Rows, dependencies map[dependencyID]uint64) {
	// With batches of one, the Cache's Loader gets every key, and so must speak for its BatchLoader.
	standsIn := call.mode == Load && b.own.limit.Load() == 1
	if !rows.Batch && !standsIn {
		return
	}
	size := b.sizeOf(call)
	if size == nil && len(dependencies) > 0 {
		stored, _ := b.passed.LoadOrStore(codeOf(call.loader), &batchSize{})
		size = stored.(*batchSize)
	}
	if size != nil && (len(dependencies) > 0 || size.limit.Load() > 0) {
		size.learn(len(rows.Values), dependencies, b.cache.config.MaxBatch)
	}
}

const (
	// spareDependencies is about how many dependencies a key may get from the other keys
	// of its batch.
	spareDependencies = 16

	// commonAfter is how many batches in a row must read an entry for it to count as one
	// that every key needs, such as a setting.
	commonAfter = 3

	// maxGrowth is how fast batches grow again when their loader reads less.
	maxGrowth = 4

	// maxSerialParts is how many loader calls a GetMany makes to keep its batches small.
	maxSerialParts = 4
)

// A batchSize bounds the batches of one loader that reads Caches. Each key of a batch
// depends on all that the loader has read, so in a large batch any write ends every key.
type batchSize struct {
	limit    atomic.Int64 // 0 if there is none
	storable atomic.Int64 // the size that takes half of maxDependencies

	mu      sync.Mutex
	perKey  float64              // the dependencies that each key adds to a batch
	streaks map[dependencyID]int // for those of the last batch, how many in a row have read each
}

func (s *batchSize) learn(keys int, dependencies map[dependencyID]uint64, maxBatch int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	streaks, particular := make(map[dependencyID]int, len(dependencies)), 0
	for id := range dependencies {
		streaks[id] = min(s.streaks[id]+1, commonAfter)
		if streaks[id] < commonAfter {
			particular++
		}
	}
	if len(streaks) > 0 {
		s.streaks = streaks
	}
	s.perKey = max(float64(particular)/float64(keys), s.perKey/maxGrowth)
	if s.perKey*float64(maxBatch-1) <= spareDependencies {
		s.limit.Store(0)
	} else {
		s.storable.Store(int64(maxDependencies / 2 / s.perKey))
		s.limit.Store(1 + int64(spareDependencies/s.perKey))
	}
}

// partSize is how many of a call's misses are answered at a time. For Load, a part may be
// several loads, which run side by side.
func (b *batching) partSize(call *Call, misses int) int {
	config := &b.cache.config
	switch {
	case misses == 1:
		return 1
	case call.mode == Load && config.BatchLoader == nil:
		return config.MaxLoads // each key needs a slot
	case call.mode == Load:
		// Misses bounds both factors, so that huge options cannot overflow.
		return min(config.MaxBatch, min(misses, b.keysPerLoad())*min(misses, config.MaxLoads))
	}
	size := b.sizeOf(call)
	if size == nil || size.limit.Load() == 0 {
		return config.MaxBatch
	}
	// The parts of a GetMany run one after another, so its caller must not wait for many.
	fewParts := (misses + maxSerialParts - 1) / maxSerialParts
	return min(config.MaxBatch, max(int(size.limit.Load()), min(fewParts, int(size.storable.Load()))))
}

// keysPerLoad is the most keys that the Cache's own loader is given.
func (b *batching) keysPerLoad() int {
	if b.cache.config.BatchLoader == nil {
		return 1
	}
	return b.limit(&Call{mode: Load})
}

// usesBatchLoader reports whether l calls the Cache's BatchLoader.
func (l *load) usesBatchLoader() bool {
	return l.call.mode == Load && (len(l.flights) > 1 || l.cache.config.Loader == nil)
}

// gathers reports whether the flights of a Load may share a batch with those of other
// calls. A load inside a loader keeps its scope, and so cannot.
func (b *batching) gathers(call Call, flights []*flight) bool {
	if b.cache.config.BatchLoader == nil || call.scope != nil {
		return false
	}
	return !slices.ContainsFunc(flights, func(f *flight) bool { return f.unshared })
}

// gather adds flights to the batch that is gathering. It returns the batches that it had
// to begin, for the caller to start.
func (t *flightTable) gather(call Call, flights []*flight, leaseTimeout time.Duration) (begun []*load) {
	t.mu.Lock()
	defer t.mu.Unlock()
	slots := t.slotsLocked(call.depth)
	for i, f := range flights {
		l, gathering := slots.Gathering().(*load)
		if !gathering {
			l = t.emptyLoadLocked(call, forMiss, leaseTimeout)
			begun = append(begun, l)
		}
		if i == 0 || flights[i-1].load != l {
			l.calls++
		}
		f.load, l.flights = l, append(l.flights, f)
		slots.Gather(&l.claim, t.cache.batching.keysPerLoad())
	}
	return begun
}

// mayHaveBadKey reports whether the error of o may be the fault of just one of l's keys,
// such as an id that the database cannot parse.
func (l *load) mayHaveBadKey(o *Outcome) bool {
	ranOutOfTime := o.cancelled || errors.Is(o.Err, context.DeadlineExceeded) || errors.Is(o.Err, context.Canceled)
	return len(l.flights) > 1 && !ranOutOfTime
}

// everyoneRetries reports whether o failed in a batch that was gathered from several
// calls. Its error then says nothing of its own key yet.
func (o *Outcome) everyoneRetries() bool { return o.failedBatch != nil && o.failedBatch.calls > 1 }

// mustRetry reports whether another caller's key may be the cause of o's error. OwnKeys is
// from keysInFailedBatchesLocked.
func (o *Outcome) mustRetry(ownKeys map[*load]int) bool {
	if o.Err == nil || o.failedBatch == nil {
		return false
	}
	return o.everyoneRetries() || ownKeys[o.failedBatch] < len(o.failedBatch.flights)
}

// keysInFailedBatchesLocked returns how many of wants each such batch had.
func keysInFailedBatchesLocked(wants []*Want) (counts map[*load]int) {
	for _, w := range wants {
		if batch := w.flight.outcome.failedBatch; batch != nil {
			if counts == nil {
				counts = map[*load]int{}
			}
			counts[batch]++
		}
	}
	return counts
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
func (b *batching) matchedExactly(flights []*flight, rows Rows) bool {
	c := b.cache
	if rows.Unasked > 0 {
		c.report.Warn("a batch loader returned keys that it was not asked for, so its absences are not remembered",
			fmt.Errorf("%d such keys; does the column ignore case?", rows.Unasked))
		return false
	}
	isFound := func(value any) bool { return value != nil }
	if !slices.Contains(rows.Values, nil) || !slices.ContainsFunc(rows.Values, isFound) {
		return true
	}
	// If it was asked for two spellings of a key, the row has gone to only one of them.
	found := map[string]bool{}
	for i, f := range flights {
		folded := fold(c.config.Values.KeyText(f.query.Key))
		if other, seen := found[folded]; seen && other != isFound(rows.Values[i]) {
			return false
		}
		found[folded] = isFound(rows.Values[i])
	}
	return true
}

// fold gives one form to the spellings that collations commonly equate: those that differ
// in case, in accents, or in spaces, which MySQL ignores at the end of a string.
func fold(text string) string {
	return strings.Map(func(r rune) rune {
		if r == ' ' || unicode.Is(unicode.Mn, r) {
			return -1
		}
		return r
	}, norm.NFKD.String(cases.Fold().String(text)))
}
