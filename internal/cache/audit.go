package cache

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/report"
	"github.com/bestby-go/bestby/internal/task"
)

const (
	// confirmLoads is how often a suspect is loaded again, to find the fields that
	// differ between any two loads.
	confirmLoads = 3

	// existence is the field path for a row that is absent on one side only.
	existence = "(existence)"
)

var errAuditRuns = errors.New("bestby: an Audit of this Cache is running already")

// AuditConfig is the validated options of an audit.
type AuditConfig struct {
	Every, Settle time.Duration
	Ignore        []string
	OnMismatch    func(key any, fields []string)
}

// An audit compares sampled hits with the database.
type audit struct {
	cache    *Cache
	config   AuditConfig
	suspects sync.Map // the names of the keys that are settling
	calling  sync.Mutex
}

// A sample is one entry, as it was cached.
type sample struct {
	query   Query
	token   uint64
	outcome Outcome
}

// Audit is aside.Cache.Audit.
func (c *Cache) Audit(ctx context.Context, config AuditConfig) error {
	if c.sampler.inUse.Swap(true) {
		return errAuditRuns
	}
	defer c.sampler.inUse.Store(false)
	running, stop := context.WithCancel(ctx)
	defer context.AfterFunc(c.untilClosed(), stop)()
	var confirming sync.WaitGroup
	defer confirming.Wait()
	defer stop()

	a := &audit{cache: c, config: config}
	for {
		query, ok := c.sampler.nextHit(running)
		if !ok {
			return c.usable(ctx)
		}
		next := time.Now().Add(config.Every)
		if s := a.suspect(running, query); s != nil {
			confirming.Go(func() { a.confirm(running, s) })
		}
		task.Sleep(running, time.Until(next))
	}
}

// A sampler passes hits from readers to the audit.
type sampler struct {
	inUse  atomic.Bool                // an audit is running
	wanted atomic.Pointer[chan Query] // set while that waits for a hit
}

func (s *sampler) waits() bool { return s.wanted.Load() != nil }

// nextHit waits for a reader to hand over a key that hit.
func (s *sampler) nextHit(ctx context.Context) (q Query, ok bool) {
	wanted := make(chan Query, 1)
	s.wanted.Store(&wanted)
	defer s.wanted.Store(nil)
	select {
	case q = <-wanted:
	case <-ctx.Done():
	}
	return q, ctx.Err() == nil
}

// offer gives a waiting audit one of r's hits.
func (s *sampler) offer(r *Read) {
	wanted := s.wanted.Load()
	if wanted == nil {
		return
	}
	// Start at a random place, or a batch would always give its first key.
	start := rand.N(max(1, len(r.Wants)))
	for i := range r.Wants {
		if w := &r.Wants[(start+i)%len(r.Wants)]; w.seen.state.IsHit() && s.wanted.CompareAndSwap(wanted, nil) {
			*wanted <- w.Query
			return
		}
	}
}

// suspect returns a sample that differs from the database, or nil.
func (a *audit) suspect(ctx context.Context, q Query) *sample {
	if _, settling := a.suspects.Load(q.Name); settling {
		return nil
	}
	s := a.cached(ctx, q)
	if s == nil {
		return nil
	}
	loaded, ok := a.load(ctx, q)
	if !ok {
		return nil
	}
	a.cache.report.Count(report.Audit, 1)
	if a.differences(&s.outcome, &loaded, a.config.Ignore) == nil {
		return nil
	}
	a.suspects.Store(q.Name, nil)
	return s
}

// confirm reports s if no invalidation comes for it. A write that is under way
// changes the entry's token; a change that was forgotten does not.
func (a *audit) confirm(ctx context.Context, s *sample) {
	defer a.suspects.Delete(s.query.Name)
	if !task.Sleep(ctx, a.config.Settle) || !a.stillCached(ctx, s) {
		return
	}
	ignore := slices.Clone(a.config.Ignore)
	var loads [confirmLoads]Outcome
	for i := range loads {
		var ok bool
		if loads[i], ok = a.load(ctx, s.query); !ok {
			return
		}
		ignore = append(ignore, a.differences(&loads[0], &loads[i], ignore)...)
	}
	fields := a.differences(&s.outcome, &loads[0], ignore)
	if fields == nil || !a.stillCached(ctx, s) {
		return
	}

	c := a.cache
	c.report.Count(report.Mismatch, 1)
	c.report.Log(slog.LevelWarn, "a cached entry differs from the database, and is deleted; an invalidation may be missing", "fields", fields)
	_ = c.invalidations.Delete(ctx, []string{s.query.Name}) // the ledger reports a failure
	if a.config.OnMismatch != nil {
		a.calling.Lock()
		defer a.calling.Unlock()
		a.config.OnMismatch(s.query.Key, fields)
	}
}

// cached returns nil unless q is a hit.
func (a *audit) cached(ctx context.Context, q Query) *sample {
	w := &Want{Query: q}
	a.cache.lookUp(ctx, []*Want{w})
	s := &sample{query: q, token: w.seen.cell.Token}
	s.outcome.answerWith(&w.seen)
	if !w.seen.state.IsHit() || w.seen.cell.Kind == entry.Lease || !a.cache.decode(&s.outcome) {
		return nil
	}
	return s
}

func (a *audit) stillCached(ctx context.Context, s *sample) bool {
	now := a.cached(ctx, s.query)
	return now != nil && now.token == s.token
}

// load asks the database, past this Cache and those that its loader reads.
func (a *audit) load(ctx context.Context, q Query) (loaded Outcome, ok bool) {
	r := a.cache.NewRead(Call{mode: Load, direct: true, directInside: true})
	defer r.Release()
	w := &Want{Query: q}
	r.answerMisses(ctx, r.answerHits(ctx, []*Want{w}))
	loaded = w.Outcome
	return loaded, a.cache.decode(&loaded) && !loaded.private
}

func (a *audit) differences(x, y *Outcome, ignore []string) []string {
	switch {
	case !x.Absent && !y.Absent:
		return a.cache.config.Plan.Differences(x.Value, y.Value, ignore)
	case x.Absent == y.Absent || slices.Contains(ignore, existence):
		return nil
	}
	return []string{existence}
}
