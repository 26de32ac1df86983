package cache

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

const (
	leaseTime  = 3 * time.Second
	renewEvery = time.Second

	// minLeaseShare keeps a very hasty caller from making its load unstorable.
	minLeaseShare = 25 * time.Millisecond
)

// A lease stands in the value's own key while it loads. A delete removes it, so
// a slow load cannot store what it read before the write.
type lease struct {
	cell      keyspace.Cell
	tagsUntil entry.Millis // the server keeps all its tags this long
}

func (w *work) leaseToken() uint64 {
	if w.lease == nil {
		return 0
	}
	return w.lease.cell.Token
}

// takeLeases leaves in j the flights to load. Those that another reader has outrun
// land, and their callers look again.
func (c *Cache) takeLeases(ctx context.Context, j *job) {
	if j.share > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(j.share, minLeaseShare))
		defer cancel()
	}
	tags := c.versionTags(ctx, j.flights)
	ops, errs := make([]*backend.Op, len(j.flights)), make([]error, len(j.flights))
	for i, f := range j.flights {
		if it := &f.Work.item; c.canLease(it) {
			ops[i], f.Work.lease = c.leaseFor(it, tags)
		}
	}
	c.keyspace.ApplySome(ctx, ops, errs)
	c.removeDoubtfulLeases(j.flights, errs)

	own := make([]*keyFlight, 0, len(j.flights))
	for i, f := range j.flights {
		if errs[i] != nil {
			// A lease whose outcome is unknown may land after a delete, and so
			// would prove nothing.
			f.Work.lease = nil
		}
		needsLease := j.purpose == refreshing || f.Work.item.seen.guessed // the key may well be cached
		if errors.Is(errs[i], backend.ErrConflict) || f.Work.lease == nil && needsLease {
			c.flights.Land(f)
		} else {
			own = append(own, f)
		}
	}
	j.flights = own
}

func (c *Cache) canLease(it *Item) bool {
	return it.seen.state.Storable() && !c.keyspace.SkipsWrites(it.Query.Name) && !slices.ContainsFunc(it.Query.Tags, c.keyspace.SkipsWrites)
}

// leaseFor returns the op that leases an item, or nil. The lease carries the
// previous value, which others can go on serving.
func (c *Cache) leaseFor(it *Item, tags map[string]keyspace.Ensured) (*backend.Op, *lease) {
	var stamps []entry.Stamp
	tagsUntil := entry.Forever
	for _, name := range it.Query.Tags {
		tag := tags[name]
		if tag.Err != nil || tag.Version == 0 {
			return nil, nil
		}
		stamps, tagsUntil = append(stamps, tag.Stamp), min(tagsUntil, tag.Until)
	}
	e, _ := it.seen.previous()
	if len(e.Stamps) < len(stamps) || !slices.Equal(stamps, e.Stamps[:len(stamps)]) {
		e = entry.Entry{Stamps: stamps} // there is no value, or a tag has changed since the lookup
	}
	e.Kind, e.Shape, e.Other = entry.Lease, it.seen.shape, it.seen.other(it.Query.Name)
	e.LeaseUntil = entry.Now() + entry.Span(leaseTime)
	op, err := it.seen.cell.Replace(it.Query.Name, &e)
	if err != nil {
		return nil, nil
	}
	op.WillReplace = true
	return op, &lease{cell: keyspace.Written(op, &e), tagsUntil: tagsUntil}
}

// removeDoubtfulLeases cleans up after writes with an unknown outcome. Others
// would wait in vain for a lease that was left behind.
func (c *Cache) removeDoubtfulLeases(flights []*keyFlight, errs []error) {
	var ops []backend.Op
	for i, f := range flights {
		if errors.Is(errs[i], keyspace.ErrUnavailable) && !errors.Is(errs[i], backend.ErrFull) {
			ops = append(ops, f.Work.lease.cell.Remove(f.Work.item.Query.Name))
		}
	}
	if ops != nil {
		c.tasks.Go(func() { c.keyspace.Apply(c.tasks.Context(), ops...) })
	}
}

// versionTags gives a version to each tag of flights, before their load begins.
func (c *Cache) versionTags(ctx context.Context, flights []*keyFlight) map[string]keyspace.Ensured {
	var tags map[string]keyspace.Ensured
	var names []string
	var cells []keyspace.Cell
	for _, f := range flights {
		it := &f.Work.item
		if len(it.Query.Tags) == 0 || !c.canLease(it) {
			continue
		}
		if tags == nil {
			tags = map[string]keyspace.Ensured{}
		}
		for i, name := range it.Query.Tags {
			if _, listed := tags[name]; !listed {
				tags[name], names, cells = keyspace.Ensured{}, append(names, name), append(cells, it.seen.tag(i))
			}
		}
	}
	if tags == nil {
		return nil
	}
	until := c.tagLifetime()
	for i, tag := range c.keyspace.EnsureTags(ctx, names, cells, func(string) entry.Millis { return until }) {
		tags[names[i]] = tag
	}
	return tags
}

// tagLifetime is until when a tag must last for an entry that is loaded now.
func (c *Cache) tagLifetime() entry.Millis {
	now, policy := time.Now(), c.config.Policy
	return max(entry.At(policy.Deadline(now)).Plus(entry.Span(policy.StaleIfError())), entry.At(now.Add(leaseTime)))
}

func (c *Cache) renewLeases(ctx context.Context, flights []*keyFlight) {
	entries := make([]*entry.Entry, len(flights))
	for i, f := range flights {
		if f.Work.lease != nil {
			renewed := f.Work.lease.cell.Entry
			renewed.LeaseUntil = entry.Now() + entry.Span(leaseTime)
			entries[i] = &renewed
		}
	}
	c.replaceLeases(ctx, flights, entries)
}

// replaceLeases puts an entry, or nothing, in place of each lease that is still
// there. It returns each flight's error; a conflict if it had no lease.
func (c *Cache) replaceLeases(ctx context.Context, flights []*keyFlight, entries []*entry.Entry) []error {
	ops, errs := make([]*backend.Op, len(flights)), make([]error, len(flights))
	for i, f := range flights {
		errs[i] = backend.ErrConflict
		if name := f.Work.item.Query.Name; f.Work.lease != nil && !c.keyspace.SkipsWrites(name) {
			ops[i], errs[i] = f.Work.lease.cell.Replace(name, entries[i])
		}
	}
	c.extendTags(ctx, flights, entries)
	c.keyspace.ApplySome(ctx, ops, errs)
	return errs
}

// extendTags makes tags outlast entries.
func (c *Cache) extendTags(ctx context.Context, flights []*keyFlight, entries []*entry.Entry) {
	until := map[string]entry.Millis{}
	for i, e := range entries {
		if e == nil || e.UsefulUntil() <= flights[i].Work.lease.tagsUntil {
			continue
		}
		for _, tag := range flights[i].Work.item.Query.Tags {
			if !c.keyspace.SkipsWrites(tag) {
				until[tag] = max(until[tag], e.UsefulUntil())
			}
		}
	}
	c.keyspace.ExtendTags(ctx, until)
}
