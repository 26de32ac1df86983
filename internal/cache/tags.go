package cache

import (
	"context"
	"slices"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/report"
)

// This file gives entries their stamps. A tag's version proves something only if it was
// read before the load began.

// tagVersions is the tags that a load has read, or created.
type tagVersions map[string]keyspace.Ensured

// stampsOf returns the stamps of some tags, and until when the server keeps them all.
// It reports false if one has not been read, or was held.
func (v tagVersions) stampsOf(names []string) (stamps []entry.Stamp, until entry.Millis, known bool) {
	until = entry.Forever
	for _, name := range names {
		tag := v[name]
		if tag.Err != nil || tag.Version == 0 {
			return nil, 0, false
		}
		stamps, until = append(stamps, tag.Stamp), min(until, tag.Until)
	}
	return stamps, until, true
}

// ensure reads tags into v, and creates those that are missing. Cells is as for
// [keyspace.Keyspace.Swap].
func (v tagVersions) ensure(ctx context.Context, c *Cache, names []string, cells []keyspace.Cell) {
	until := c.tagLifetime()
	for i, tag := range c.keyspace.EnsureTags(ctx, names, cells, func(string) entry.Millis { return until }) {
		v[names[i]] = tag
	}
}

// versionTags gives a version to each tag of the flights' keys.
func (c *Cache) versionTags(ctx context.Context, flights []*flight) tagVersions {
	var versions tagVersions
	var names []string
	var cells []keyspace.Cell
	for _, f := range flights {
		if len(f.query.Tags) == 0 || !c.canLease(f) {
			continue
		}
		if versions == nil {
			versions = tagVersions{}
		}
		for i, name := range f.query.Tags {
			if _, listed := versions[name]; !listed {
				versions[name], names, cells = keyspace.Ensured{}, append(names, name), append(cells, f.seen.tag(i))
			}
		}
	}
	if versions != nil {
		versions.ensure(ctx, c, names, cells)
	}
	return versions
}

// tag returns what the ith tag held. If that was not kept, it guesses that the tag is missing.
func (v *view) tag(i int) keyspace.Cell {
	if v.tags == nil {
		return keyspace.Cell{}
	}
	return v.tags[i]
}

// extendTags makes the tags of each key outlast the entry that replaces its lease.
func (c *Cache) extendTags(ctx context.Context, all []replacement) {
	until := map[string]entry.Millis{}
	for _, r := range all {
		if r.entry == nil || r.entry.UsefulUntil() <= r.flight.lease.tagsUntil {
			continue
		}
		for _, tag := range r.flight.query.Tags {
			if !c.keyspace.SkipsWrites(tag) {
				until[tag] = max(until[tag], r.entry.UsefulUntil())
			}
		}
	}
	c.keyspace.ExtendTags(ctx, until)
}

// fetchWithTagsFor is fetch for tags that only the value shows. It reads the tags that
// the previous entry had, and loads. If a value names another tag, it reads that one and
// loads once more.
func (l *load) fetchWithTagsFor(ctx context.Context) ([]Outcome, error) {
	c, versions := l.cache, tagVersions{}
	var earlier []string
	for _, f := range l.flights {
		if f.lease.taken() {
			earlier = append(earlier, f.seen.laterTags(f.query)...)
		}
	}
	versions.readNew(ctx, c, earlier)
	outcomes, err := l.fetch(ctx, l.flights)
	if err != nil {
		return nil, err
	}

	var unstamped []*Outcome
	var unread []string
	for i := range outcomes {
		if o := &outcomes[i]; !versions.stamp(o) {
			unstamped, unread = append(unstamped, o), append(unread, o.tags...)
		}
	}
	versions.readNew(ctx, c, unread)
	l.fetchAgain(ctx, unstamped, versions)
	versions.extend(ctx, c, outcomes)
	return outcomes, nil
}

// fetchAgain replaces the outcomes whose tags have all been read by now. After a failure
// the first outcomes stand, and are not stored.
func (l *load) fetchAgain(ctx context.Context, outcomes []*Outcome, versions tagVersions) {
	outcomes = slices.DeleteFunc(outcomes, func(o *Outcome) bool {
		_, _, known := versions.stampsOf(o.tags)
		return !known
	})
	if len(outcomes) == 0 {
		return
	}
	flights := make([]*flight, len(outcomes))
	for i, o := range outcomes {
		flights[i] = o.flight
	}
	l.cache.report.Count(report.Load, 1)
	second, _ := l.fetch(ctx, flights)
	for i := range second {
		versions.stamp(&second[i])
		*outcomes[i] = second[i]
	}
}

// readNew is ensure for those of names that v does not have, and that can be written.
func (v tagVersions) readNew(ctx context.Context, c *Cache, names []string) {
	names = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool {
		_, read := v[name]
		return read || c.keyspace.SkipsWrites(name) || c.invalidations.Owes(name)
	})
	v.ensure(ctx, c, names, nil)
}

// stamp gives o's draft the stamps of the tags that its value shows. If v lacks one, it
// drops the draft and reports false.
func (v tagVersions) stamp(o *Outcome) bool {
	o.derived = true
	if o.draft == nil {
		return true
	}
	stamps, _, known := v.stampsOf(o.tags)
	if !known {
		o.discard(reason{cause: "TagsFor named a tag that is held, or that was not known before the load"})
		return false
	}
	o.draft.Stamps = slices.Insert(o.draft.Stamps, len(o.flight.query.Tags), stamps...)
	return true
}

// extend makes tags outlast values whose own lifetime is longer than the Cache's.
func (v tagVersions) extend(ctx context.Context, c *Cache, outcomes []Outcome) {
	until := map[string]entry.Millis{}
	for i := range outcomes {
		o := &outcomes[i]
		if o.draft == nil {
			continue
		}
		end := o.draft.Deadline.Plus(o.draft.Grace)
		for _, tag := range o.tags {
			if end > v[tag].Until {
				until[tag] = max(until[tag], end)
			}
		}
	}
	c.keyspace.ExtendTags(ctx, until)
}
