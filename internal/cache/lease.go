package cache

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

const (
	leaseTime  = 3 * time.Second
	renewEvery = time.Second
)

// A lease stands in the value's own key while it loads. A delete removes it, so
// a slow load cannot store what it read before the write.
type lease struct {
	keyspace.Slot
	tagsUntil entry.Millis // the server keeps all its tags this long
}

// takeLeases returns the flights to load, and those that another reader has
// outrun. A flight whose lease fails otherwise is loaded without one: a token
// whose outcome is unknown is never used.
func (j *job) takeLeases(flights []*flight) (own, outrun []*flight) {
	ctx, cancel := j.backendShare(j.Tasks.Context(), j.ctx, minLeaseShare)
	defer cancel()
	tags := j.tagsOf(ctx, flights)
	ops, errs := make([]*backend.Op, len(flights)), make([]error, len(flights))
	for i, f := range flights {
		if !f.state.fenced() {
			continue
		}
		e, _ := j.previous(&f.view)
		e.Kind, e.Shape, e.Stamps, e.LeaseUntil = entry.Lease, j.Shape, nil, entry.Now()+entry.Span(leaseTime)
		tagsUntil, stamped := entry.Forever, true
		for _, name := range f.Tags {
			tag := tags[name]
			e.Stamps, tagsUntil, stamped = append(e.Stamps, tag.Stamp), min(tagsUntil, tag.Until), stamped && tag.Err == nil
		}
		if !slices.Equal(e.Stamps, f.slot.Stamps) { // a tag has changed since the lookup
			e = entry.Entry{Kind: e.Kind, Shape: e.Shape, Stamps: e.Stamps, LeaseUntil: e.LeaseUntil}
		}
		if op, err := f.slot.Replace(f.Key, &e); err == nil && stamped {
			ops[i], f.lease = op, &lease{keyspace.Written(op, &e), tagsUntil}
		}
	}

	j.write(ctx, ops, errs)
	var doubtful []backend.Op
	for i, f := range flights {
		err := errs[i]
		if errors.Is(err, keyspace.ErrUnavailable) && !errors.Is(err, backend.ErrFull) {
			doubtful = append(doubtful, f.lease.Remove(f.Key))
		}
		if err != nil {
			f.lease = nil
		}
		if errors.Is(err, backend.ErrConflict) || f.lease == nil && j.mode == refreshing {
			outrun = append(outrun, f)
		} else {
			own = append(own, f)
		}
	}
	if doubtful != nil { // if they landed, others would wait for them in vain
		j.Tasks.Go(func() { j.Apply(j.Tasks.Context(), doubtful...) })
	}
	return own, outrun
}

// tagsOf gives a version to each tag of flights, before their load begins.
func (j *job) tagsOf(ctx context.Context, flights []*flight) map[string]keyspace.Ensured {
	var tags map[string]keyspace.Ensured
	var names []string
	var slots []keyspace.Slot
	for _, f := range flights {
		for i := 0; f.state.fenced() && i < len(f.Tags); i++ {
			if tags == nil {
				tags = map[string]keyspace.Ensured{}
			}
			if _, listed := tags[f.Tags[i]]; !listed {
				tags[f.Tags[i]], names, slots = keyspace.Ensured{}, append(names, f.Tags[i]), append(slots, *f.tags[i])
			}
		}
	}
	if tags == nil {
		return nil
	}
	now := time.Now()
	until := max(entry.At(j.Policy.Deadline(now)).Plus(entry.Span(j.Policy.StaleIfError())), entry.At(now.Add(leaseTime)))
	for i, tag := range j.EnsureTags(ctx, names, slots, func(string) entry.Millis { return until }) {
		tags[names[i]] = tag
	}
	return tags
}

func (j *job) renewLeases(flights []*flight) {
	until := entry.Now() + entry.Span(leaseTime)
	j.replaceLeases(flights, func(_ int, f *flight) *entry.Entry {
		f.lease.LeaseUntil = until
		return &f.lease.Entry
	})
}

// replaceLeases puts an entry, or nothing, in place of each lease that is still
// there. It returns each flight's error; a conflict if it had no lease.
func (j *job) replaceLeases(flights []*flight, with func(int, *flight) *entry.Entry) []error {
	errs := slices.Repeat([]error{backend.ErrConflict}, len(flights))
	entries := make([]*entry.Entry, len(flights))
	ops := make([]*backend.Op, len(flights))
	for i, f := range flights {
		if f.lease != nil && !j.tripped(f.Key) {
			entries[i] = with(i, f)
			ops[i], errs[i] = f.lease.Replace(f.Key, entries[i])
		}
	}
	j.extendTags(flights, entries)

	// Even after Close a lease should go. The backend's timeout bounds the wait.
	j.write(context.Background(), ops, errs)
	return errs
}

// extendTags makes tags outlast entries. If it fails, those only miss early.
func (j *job) extendTags(flights []*flight, entries []*entry.Entry) {
	until := map[string]entry.Millis{}
	for i, e := range entries {
		if f := flights[i]; e != nil && e.UsefulUntil() > f.lease.tagsUntil {
			for _, tag := range f.Tags {
				until[tag] = max(until[tag], e.UsefulUntil())
			}
		}
	}
	if len(until) > 0 {
		j.EnsureTags(j.Tasks.Context(), slices.Collect(maps.Keys(until)), nil, func(tag string) entry.Millis { return until[tag] })
	}
}

// write applies the ops of a load. Their failure costs only a later miss.
func (j *job) write(ctx context.Context, ops []*backend.Op, errs []error) {
	j.ApplySome(ctx, ops, errs)
	for i, err := range errs {
		if errors.Is(err, keyspace.ErrUnavailable) && ctx.Err() == nil {
			j.Report.Warn("a load could not be stored", err)
			j.probe(j.Backend.Shard(ops[i].Key), ops[i].Key)
		}
	}
}
