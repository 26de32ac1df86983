package cache

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
)

// This file is what an entry was built from. A scope collects what its loader reads from
// Caches. The result is stored with that basis, and hits only while all of it is valid.

const maxDependencies = 1000

type untrackedKey struct{}

// Untracked is aside.Untracked. It applies to the current loader, and not to those
// that its reads call.
func Untracked(ctx context.Context) context.Context {
	return context.WithValue(ctx, untrackedKey{}, scopeOf(ctx))
}

// A readSet is the entries that a loader has read so far, and all that those were built from.
type readSet struct {
	exists       bool
	dependencies map[dependencyID]uint64 // their content
	stamps       map[string]uint64
	until        entry.Millis // the first deadline among them, or 0
	dueAt        entry.Millis // when the first of them becomes due for refresh, or 0
	foreignUntil entry.Millis // the same among entries on other backends, which cannot be dependencies
	unstorable   *reason      // set if nothing could show that an answer has changed
	stale        bool
}

type dependencyID struct {
	key   string
	shape uint32
}

// track notes that the loader of s has read an outcome from c. S may be nil.
func (s *scope) track(ctx context.Context, c *Cache, name string, o *Outcome) {
	if s == nil || ctx.Value(untrackedKey{}) == s {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	set := &s.read
	set.exists, set.stale = true, set.stale || o.Stale
	switch {
	case o.Err != nil:
		set.forbidStoring("a read inside its loader failed", c)
	case o.Stale:
		set.forbidStoring("a read inside its loader got a stale value", c)
	case o.entry == nil:
		set.forbidStoring("a read inside its loader got a value that was not stored", c)
	case s.load.cache.commons != c.commons:
		set.foreignUntil = earliest(set.foreignUntil, o.entry.Deadline, o.basisUntil)
	default:
		set.until = earliest(set.until, o.entry.Deadline, o.basisUntil)
		if due := o.freshUntil(); due > entry.Now() {
			set.dueAt = earliest(set.dueAt, due)
		}
		if !set.add(name, o.entry) {
			set.forbidStoring("an entry changed between two reads inside its loader", c)
		}
	}
}

func (set *readSet) forbidStoring(cause string, inner *Cache) {
	if set.unstorable == nil {
		set.unstorable = &reason{cause: cause, inner: inner.config.Space.Name()}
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

// add copies e's own basis too, so that one read can check every depth. It reports
// whether all of that agrees with what the loader has read before.
func (set *readSet) add(key string, e *entry.Entry) bool {
	if set.dependencies == nil {
		set.dependencies, set.stamps = map[dependencyID]uint64{}, map[string]uint64{}
	}
	if len(set.dependencies) > maxDependencies {
		return true
	}
	agree := record(set.dependencies, dependencyID{key, e.Shape}, e.Content())
	for _, d := range e.Dependencies {
		agree = record(set.dependencies, dependencyID{d.Key, d.Shape}, d.Content) && agree
	}
	for _, stamp := range e.Stamps {
		agree = record(set.stamps, stamp.Tag, stamp.Version) && agree
	}
	return agree
}

// record reports whether value agrees with what m had for key.
func record[K comparable](m map[K]uint64, key K, value uint64) bool {
	earlier, had := m[key]
	m[key] = value
	return !had || earlier == value
}

// A basis is what the outcomes of a load were built from.
type basis struct {
	exists         bool // the loader has read a Cache
	dependencies   []entry.Dependency
	stamps         []entry.Stamp
	until, dueAt   entry.Millis
	latestDeadline entry.Millis // that an entry with this basis may have
	unstorable     *reason
	stale          bool
}

// takeBasis returns what l's loader has read, to produce rows.
func (l *load) takeBasis(rows Rows) basis {
	l.scope.mu.Lock()
	defer l.scope.mu.Unlock()
	set := &l.scope.read
	b := basis{exists: set.exists, until: set.until, dueAt: set.dueAt, latestDeadline: earliest(set.foreignUntil), unstorable: set.unstorable, stale: set.stale}
	// Reads that got nothing cached, as under Bypass, do not show how large a basis would be.
	if set.unstorable == nil || len(set.dependencies) > 0 {
		l.cache.batching.learn(&l.call, rows, set.dependencies)
	}
	if !b.exists {
		return b
	}
	if len(set.dependencies) > maxDependencies {
		b.unstorable = &reason{cause: "its loader read too many entries"}
		l.cache.report.Warn("a value is returned uncached", fmt.Errorf("its loader read more than %d entries", maxDependencies))
	}

	// They are sorted, so that a refresh which changes nothing has the same content.
	for id, content := range set.dependencies {
		b.dependencies = append(b.dependencies, entry.Dependency{Key: id.key, Shape: id.shape, Content: content})
	}
	slices.SortFunc(b.dependencies, func(x, y entry.Dependency) int {
		return cmp.Or(cmp.Compare(x.Key, y.Key), cmp.Compare(x.Shape, y.Shape))
	})
	for _, tag := range slices.Sorted(maps.Keys(set.stamps)) {
		b.stamps = append(b.stamps, entry.Stamp{Tag: tag, Version: set.stamps[tag]})
	}
	return b
}

// applyTo gives b to an outcome, and to its draft.
func (b *basis) applyTo(o *Outcome) {
	if !b.exists {
		return
	}
	o.derived, o.Stale = true, b.stale
	o.basisUntil, o.basisDue = b.until, b.dueAt
	if b.unstorable != nil {
		o.discard(*b.unstorable)
	}
	if o.draft != nil {
		o.draft.Stamps, o.draft.Dependencies = append(o.draft.Stamps, b.stamps...), b.dependencies
	}
}

// laterTags returns the tags that only the load of v's entry showed: those of TagsFor,
// and those of the entries that it read. Their stamps follow those of the key's own tags.
func (v *view) laterTags(q Query) (tags []string) {
	for _, stamp := range v.cell.Stamps[min(len(v.cell.Stamps), len(q.Tags)):] {
		tags = append(tags, stamp.Tag)
	}
	return tags
}

// basisKeys returns the keys in the basis of w's entry, and the Caches of its dependencies.
func (w *Want) basisKeys() (names []string, spaces []entry.Space) {
	names = w.seen.laterTags(w.Query)
	for _, d := range w.seen.cell.Dependencies {
		names = append(names, d.Key)
		if space := entry.SpaceOf(d.Key); spaces == nil || spaces[len(spaces)-1] != space {
			spaces = append(spaces, space) // the dependencies are sorted
		}
	}
	return names, spaces
}

// readBases reads all that the entries of wants were built from.
func (l *lookup) readBases(ctx context.Context, wants []*Want) {
	c := l.cache
	var all []string
	for _, w := range wants {
		names, spaces := w.basisKeys()
		if w.seen.state = c.gate(w.Query.Name, names); w.seen.state.UsesBackend() {
			c.markers.follow(spaces)
			all = append(all, names...)
		}
	}
	markersKnown, at := l.read(ctx, &l.bases, all), time.Now()
	for _, w := range wants {
		w.seen.at = at
		if !markersKnown && w.seen.state.UsesBackend() {
			w.seen.state = entry.Down
		}
	}
}
