package cache

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/bestby-go/bestby/internal/entry"
)

const maxDependencies = 1000

// A basis is the entries that a loader has read, and all that those were built from.
// The loader's result is stored with it, and hits only while all of it holds.
type basis struct {
	mu           sync.Mutex
	dependencies map[dependencyID]uint64 // their content
	stamps       map[string]uint64
	until        entry.Millis // the first deadline among entries on other backends, or 0
	expires      entry.Millis // the same among those on this backend
	uncached     bool         // an answer was not on the backend, so nothing could vouch for it
	stale        bool
}

type dependencyID struct {
	key   string
	shape uint32
}

type untrackedKey struct{}

// Untracked is aside.Untracked. It holds for the current loader, and not for those
// that its reads call.
func Untracked(ctx context.Context) context.Context {
	return context.WithValue(ctx, untrackedKey{}, scopeOf(ctx))
}

// track makes an answer of c part of the basis of the loader around the call, if any.
func (c *Cache) track(ctx context.Context, call *Call, name string, a *Answer) {
	s := call.scope
	if s == nil || ctx.Value(untrackedKey{}) == s {
		return
	}
	b := &s.basis
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stale = b.stale || a.Stale
	switch {
	case a.source == nil || a.Stale || a.Err != nil:
		b.uncached = true
	case !s.cache.sharesBackend(c):
		b.until = earliest(b.until, a.source.Deadline, a.basisUntil)
	default:
		b.expires = earliest(b.expires, a.source.Deadline, a.basisUntil)
		b.add(name, a.source)
	}
}

// earliest leaves out the times that are 0.
func earliest(times ...entry.Millis) entry.Millis {
	first := entry.Forever
	for _, t := range times {
		first = min(first, cmp.Or(t, entry.Forever))
	}
	return first
}

func (b *basis) add(key string, e *entry.Entry) {
	if b.dependencies == nil {
		b.dependencies, b.stamps = map[dependencyID]uint64{}, map[string]uint64{}
	}
	if len(b.dependencies) > maxDependencies {
		return
	}
	agree := record(b.dependencies, dependencyID{key, e.Shape}, e.Content())
	for _, d := range e.Dependencies {
		agree = record(b.dependencies, dependencyID{d.Key, d.Shape}, d.Content) && agree
	}
	for _, stamp := range e.Stamps {
		agree = record(b.stamps, stamp.Tag, stamp.Version) && agree
	}
	b.uncached = b.uncached || !agree // something changed between two of the loader's reads
}

// record reports whether value agrees with what m had for key.
func record[K comparable](m map[K]uint64, key K, value uint64) bool {
	earlier, had := m[key]
	m[key] = value
	return !had || earlier == value
}

// applyBasis gives the results of a load what its loader has read.
func (c *Cache) applyBasis(j *job, b *basis, results []loaded) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dependencies == nil && !b.uncached && b.until == 0 {
		return
	}
	if len(results) > 1 || c.loaderIsBatch(j) {
		// Each key of a batch depends on all its reads. Aim at half the limit.
		c.nestedBatch.Store(int64(max(1, len(results)*maxDependencies/2/max(1, len(b.dependencies)))))
	}
	tooMany := len(b.dependencies) > maxDependencies
	if tooMany {
		c.report.Warn("a value is returned uncached", fmt.Errorf("its loader read more than %d entries", maxDependencies))
	}

	// In order, so that a refresh which changes nothing has the same content.
	var dependencies []entry.Dependency
	for id, content := range b.dependencies {
		dependencies = append(dependencies, entry.Dependency{Key: id.key, Shape: id.shape, Content: content})
	}
	slices.SortFunc(dependencies, func(a, b entry.Dependency) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Shape, b.Shape))
	})
	var stamps []entry.Stamp
	for _, tag := range slices.Sorted(maps.Keys(b.stamps)) {
		stamps = append(stamps, entry.Stamp{Tag: tag, Version: b.stamps[tag]})
	}
	for i := range results {
		l := &results[i]
		l.derived, l.dependencies, l.until = true, dependencies, b.until
		l.answer.Stale, l.answer.basisUntil = b.stale, b.expires
		l.stamps = append(l.stamps, stamps...)
		if b.uncached || tooMany {
			l.forgo()
		}
	}
}
