package cache

import (
	"context"
	"slices"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/report"
)

// loadWithTagsFor is callLoader for tags that only the value shows. A tag's version
// proves something only if it was read before the load began. So it reads the tags
// that the previous entry had, loads, and if a value names another tag, reads that
// one and loads once more.
func (c *Cache) loadWithTagsFor(ctx context.Context, j *job) ([]loaded, error) {
	known := tagVersions{cache: c, tags: map[string]keyspace.Ensured{}}
	var earlier []string
	for _, f := range j.flights {
		for _, stamp := range f.Work.item.laterStamps() {
			if f.Work.lease != nil {
				earlier = append(earlier, stamp.Tag)
			}
		}
	}
	known.read(ctx, earlier)
	results, err := c.callLoader(ctx, j, j.flights)
	if err != nil {
		return nil, err
	}

	var unstamped []int
	var unread []string
	for i, f := range j.flights {
		if l := &results[i]; f.Work.lease != nil && !known.stamp(l) {
			unstamped, unread = append(unstamped, i), append(unread, l.tags...)
		}
	}
	known.read(ctx, unread)
	var again []*keyFlight
	var places []int
	for _, i := range unstamped {
		if results[i].forgo(); known.usable(results[i].tags) {
			again, places = append(again, j.flights[i]), append(places, i)
		}
	}
	if again != nil {
		c.report.Count(report.Load, 1)
		second, _ := c.callLoader(ctx, j, again) // after a failure the first results stand, uncached
		for n, l := range second {
			if !known.stamp(&l) {
				l.forgo()
			}
			results[places[n]] = l
		}
	}
	known.extend(ctx, j, results)
	return results, nil
}

// tagVersions is the tags that a job has read so far.
type tagVersions struct {
	cache *Cache
	tags  map[string]keyspace.Ensured
}

func (v tagVersions) read(ctx context.Context, names []string) {
	k := v.cache.keyspace
	names = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool {
		_, read := v.tags[name]
		return read || k.SkipsWrites(name) || v.cache.invalidations.Owes(name)
	})
	until := v.cache.tagLifetime()
	for i, tag := range k.EnsureTags(ctx, names, nil, func(string) entry.Millis { return until }) {
		v.tags[names[i]] = tag
	}
}

// usable reports whether each of the tags has been read, and was not held.
func (v tagVersions) usable(names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		tag, read := v.tags[name]
		return !read || tag.Err != nil
	})
}

// stamp gives l the versions of its tags, if it can.
func (v tagVersions) stamp(l *loaded) bool {
	l.derived = true
	if !v.usable(l.tags) {
		return false
	}
	for _, name := range l.tags {
		l.stamps = append(l.stamps, v.tags[name].Stamp)
	}
	return true
}

// extend makes tags outlast values whose own lifetime is longer than the Cache's.
func (v tagVersions) extend(ctx context.Context, j *job, results []loaded) {
	until := map[string]entry.Millis{}
	for _, l := range results {
		end := entry.At(l.policy.Deadline(j.began)).Plus(entry.Span(l.policy.StaleIfError()))
		for _, stamp := range l.stamps {
			if end > v.tags[stamp.Tag].Until {
				until[stamp.Tag] = max(until[stamp.Tag], end)
			}
		}
	}
	v.cache.keyspace.ExtendTags(ctx, until)
}
