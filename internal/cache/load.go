package cache

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/admit"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/report"
	"github.com/bestby-go/bestby/ttl"
)

// This file gets the outcomes of flights from a loader. load.run shows the steps.
//
// The lease is what keeps an old row out of the cache:
//
//  1. A load writes a lease into the value's own key, and then reads the row.
//  2. A writer changes the row, and deletes the key. That removes the lease.
//  3. The fill replaces only that lease, so it stores nothing.
//
// The load goes on all the same, and its row goes to the callers that came before the
// delete. Later callers do not take it: see proof.covers.

const (
	leaseTime = 3 * time.Second

	// minLeaseTimeout keeps a very hasty caller from making its load unstorable.
	minLeaseTimeout = 25 * time.Millisecond
)

var errGoexit = errors.New("bestby: the loader called runtime.Goexit")

type purpose uint8

const (
	forMiss    purpose = iota // callers wait for it
	forRefresh                // nobody needs it yet, so it gives up at any obstacle (refresh.go)
	forRetry                  // an earlier load hangs, and this one uses its leases (slow.go)
)

// A load is one call of a loader, for one or more flights.
type load struct {
	cache        *Cache
	call         Call // that started it
	purpose      purpose
	leaseTimeout time.Duration // the part of the caller's time that the leases may take; 0 is no limit
	slots        *admit.Slots  // of its depth
	claim        admit.Claim
	flights      []*flight
	calls        int // whose keys were gathered into it (batch.go)

	// These are set just before the loader is called.
	began    time.Time
	clock    uint64 // the flights' clock at that time
	marker   uint64 // the Cache's marker at that time
	scope    scope  // collects what the loader reads from Caches (basis.go)
	observed func(error)

	ended      atomic.Bool // the loader has returned, or LoadTimeout has passed
	supervisor supervisor  // slow.go
}

// startLoads loads flights in the way of r's call. For Get it returns the outcomes.
// For Load it returns at once, and the outcomes go only to the flights.
func (r *Read) startLoads(ctx context.Context, flights []*flight, why purpose) []Outcome {
	c, leaseTimeout := r.cache, r.cache.backendShare(ctx)
	if r.call.mode == Get {
		if l := c.flights.newLoad(r.call, flights, why, leaseTimeout); l != nil {
			return l.run(ctx)
		}
		return nil
	}
	if why != forRetry {
		link := c.report.Link(ctx)
		for _, f := range flights {
			f.link = link
		}
	}
	c.flights.loadInBackground(r.call, flights, why, leaseTimeout)
	return nil
}

// loadInBackground loads flights with the Cache's own loader.
func (t *flightTable) loadInBackground(call Call, flights []*flight, why purpose, leaseTimeout time.Duration) {
	if why == forMiss && t.cache.batching.gathers(call, flights) {
		for _, l := range t.gather(call, flights, leaseTimeout) {
			l.start()
		}
		return
	}
	for part := range slices.Chunk(flights, t.cache.batching.keysPerLoad()) {
		if l := t.newLoad(call, part, why, leaseTimeout); l != nil {
			l.start()
		}
	}
}

// start runs l on a goroutine of its own.
func (l *load) start() {
	if !l.cache.loaders.Go(func() { l.run(context.Background()) }) {
		l.abandon() // the Cache has closed
	}
}

// abandon ends a load that will not call its loader. Its flights get no outcome.
func (l *load) abandon() {
	t := &l.cache.flights
	t.mu.Lock()
	defer t.mu.Unlock()
	l.slots.Release(&l.claim)
	t.finishLocked(l.flights...)
}

// newLoad returns nil if a refresh or a retry finds no free slot. They never wait for one.
func (t *flightTable) newLoad(call Call, flights []*flight, why purpose, leaseTimeout time.Duration) *load {
	t.mu.Lock()
	defer t.mu.Unlock()
	if why == forRetry {
		return t.newRetryLocked(call, flights, leaseTimeout)
	}
	l := t.emptyLoadLocked(call, why, leaseTimeout)
	l.flights = flights
	for _, f := range flights {
		f.load = l
	}
	if why == forRefresh && !l.slots.TryTake(&l.claim) {
		t.finishLocked(flights...)
		return nil
	}
	return l
}

func (t *flightTable) emptyLoadLocked(call Call, why purpose, leaseTimeout time.Duration) *load {
	l := &load{cache: t.cache, call: call, purpose: why, leaseTimeout: leaseTimeout}
	// The loads that have the slots may be waiting for the caller's transaction.
	l.slots, l.claim = t.slotsLocked(call.depth), admit.Claim{Load: l, Exempt: call.inWrite}
	return l
}

// run takes l from its slot to its outcomes, and finishes the flights that it decides.
// The lease comes after the slot, so that no other process waits for a load that cannot
// start. The fill comes before the finish, so that a caller's next read hits.
func (l *load) run(ctx context.Context) []Outcome {
	if err := l.takeSlot(ctx); err != nil {
		return l.refuse(ctx, err)
	}
	if l.flights = l.takeLeases(ctx); len(l.flights) == 0 {
		l.abandon()
		return nil
	}
	outcomes, expired := l.callLoader(ctx)
	switch {
	case expired: // slow.go has filled and finished, at LoadTimeout
	case ctx.Err() != nil || outcomes[0].cancelled:
		l.fillLater(outcomes) // the caller of Get has no time left, or nobody waits
	default:
		l.fill(ctx, outcomes)
		l.finish(ctx, outcomes)
	}
	return outcomes
}

// init makes o the outcome of l for f, with no answer yet.
func (o *Outcome) init(l *load, f *flight) {
	o.flight, o.marker, o.down = f, l.marker, f.seen.state == entry.Down
}

// Step 1: the slot.

// takeSlot waits until l may run. It drops the flights whose callers left meanwhile.
func (l *load) takeSlot(ctx context.Context) error {
	t := &l.cache.flights
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.call.scope != nil && !l.slots.HasFree() {
		defer l.call.scope.giveWayLater()()
	}
	queued, err := l.slots.Take(ctx, &l.claim, l.cache.config.LoadTimeout)
	if queued && err == nil {
		l.flights = t.finishDesertedLocked(l.flights)
	}
	return err
}

func (l *load) freeSlot() {
	t := &l.cache.flights
	t.mu.Lock()
	defer t.mu.Unlock()
	l.slots.Release(&l.claim)
}

// Awaited implements [admit.Load].
func (l *load) Awaited() bool {
	return slices.ContainsFunc(l.flights, func(f *flight) bool { return f.waiters > 0 })
}

// refuse ends a load that got no slot.
func (l *load) refuse(ctx context.Context, cause error) []Outcome {
	if !errors.Is(cause, admit.ErrOverloaded) {
		l.abandon() // its callers have left, and a later one leads the next flight
		return nil
	}
	c := l.cache
	l.freeSlot()
	err := fmt.Errorf("%w: none of %d ended within %v", cause, c.config.MaxLoads, c.config.LoadTimeout)
	c.report.Warn("reads are refused", err)
	l.clock, l.marker = c.flights.tick(), c.markers.own.Load()
	outcomes := make([]Outcome, len(l.flights))
	for i, f := range l.flights {
		o := &outcomes[i]
		o.init(l, f)
		o.Err, o.decides = err, true
	}
	l.finish(ctx, outcomes)
	return outcomes
}

// Step 2: the leases.

// A lease is the entry that a load has put under its key. The zero lease is none.
type lease struct {
	cell      keyspace.Cell
	tagsUntil entry.Millis // the server keeps all its tags this long
}

func (l *lease) taken() bool { return l.cell.Token != 0 }

// takeLeases leases each key that still holds what its lookup saw, and returns the
// flights to load. A key that cannot be leased, because it is held or its server is
// down, is loaded without. If a key has changed, its flight finishes with no outcome.
func (l *load) takeLeases(ctx context.Context) (toLoad []*flight) {
	if l.purpose == forRetry {
		return l.flights
	}
	if l.leaseTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(l.leaseTimeout, minLeaseTimeout))
		defer cancel()
	}
	c := l.cache
	tags := c.versionTags(ctx, l.flights)
	ops := make([]backend.Op, 0, len(l.flights))
	for _, f := range l.flights {
		if op, ok := c.prepareLease(f, tags); ok {
			ops = append(ops, op)
		}
	}
	errs := c.keyspace.Apply(ctx, ops...)

	var doubtful []backend.Op
	toLoad = l.flights[:0]
	for _, f := range l.flights {
		var err error
		if f.ownsLease() {
			err, errs = errs[0], errs[1:]
		}
		if errors.Is(err, keyspace.ErrUnavailable) && !errors.Is(err, backend.ErrFull) {
			doubtful = append(doubtful, f.lease.cell.Remove(f.query.Name))
		}
		if err != nil {
			// A write that got no answer may still be applied after a delete. Such a
			// lease would prove nothing.
			f.lease = lease{}
		}
		if errors.Is(err, backend.ErrConflict) || f.seen.maybeCached && !f.lease.taken() {
			c.flights.finish(f)
		} else {
			toLoad = append(toLoad, f)
		}
	}
	if doubtful != nil {
		c.applyLater(doubtful) // or other processes would wait for a load that cannot fill
	}
	return toLoad
}

func (c *Cache) applyLater(ops []backend.Op) {
	c.tasks.Go(func() { c.keyspace.Apply(c.tasks.Context(), ops...) })
}

func (c *Cache) canLease(f *flight) bool {
	if f.lender != nil || !f.seen.state.UsesBackend() {
		return false
	}
	return !c.keyspace.SkipsWrites(f.query.Name) && !slices.ContainsFunc(f.query.Tags, c.keyspace.SkipsWrites)
}

// prepareLease gives f a lease, and returns the op that writes it. The lease carries the
// previous value, which other callers can go on serving.
func (c *Cache) prepareLease(f *flight, tags tagVersions) (op backend.Op, ok bool) {
	stamps, tagsUntil, known := tags.stampsOf(f.query.Tags)
	if !known || !c.canLease(f) {
		return op, false
	}
	e, previous := entry.Entry{Stamps: stamps}, &f.seen.cell.Entry
	tagsUnchanged := len(previous.Stamps) >= len(stamps) && slices.Equal(stamps, previous.Stamps[:len(stamps)])
	if f.seen.hasServableValue() && tagsUnchanged {
		e = *previous
	}
	e.Kind, e.Token, e.LeaseUntil = entry.Lease, entry.NewToken(), entry.Now()+entry.Span(leaseTime)
	e.Shape, e.Other = f.seen.shape, f.seen.other(f.query.Name)
	write, err := f.seen.cell.Replace(f.query.Name, &e)
	if err != nil {
		return op, false
	}
	write.WillReplace = true
	f.lease = lease{cell: keyspace.Written(write, &e), tagsUntil: tagsUntil}
	return *write, true
}

// Step 3: the loader.

// callLoader returns an outcome for each flight, however the loader ends. It frees the
// slot, and marks the outcomes that decide their flights. It reports whether LoadTimeout
// passed first.
func (l *load) callLoader(caller context.Context) (outcomes []Outcome, expired bool) {
	ctx, cancel := l.begin(caller)
	l.supervise()

	var err error
	returned := false
	defer func() {
		cause := recover()
		switch {
		case cause != nil:
			err = panicked("the loader", cause)
		case !returned:
			err = fmt.Errorf("%w\n\n%s", errGoexit, debug.Stack())
		}
		outcomes, expired = l.afterLoader(ctx, outcomes, err)
		cancel()
		if cause == nil && !returned && !expired { // the goroutine is exiting, and will not get back to run
			l.fillLater(outcomes)
		}
	}()
	if l.cache.config.HasTagsFor {
		outcomes, err = l.fetchWithTagsFor(ctx)
	} else {
		outcomes, err = l.fetch(ctx, l.flights)
	}
	returned = true
	return outcomes, false
}

// begin moves l's flights to loading, and returns the loader's context.
func (l *load) begin(caller context.Context) (context.Context, context.CancelFunc) {
	c, t := l.cache, &l.cache.flights
	ctx := l.scope.enter(caller, l)
	for _, f := range l.flights {
		if f.link != nil && l.call.mode == Load {
			ctx = f.link(ctx)
		}
	}
	ctx, l.observed = c.report.StartLoad(ctx, len(l.flights))
	if l.purpose == forRefresh {
		c.report.Count(report.Refresh, len(l.flights))
	}
	l.began, l.marker = time.Now(), c.markers.own.Load()
	ctx, cancel := context.WithDeadline(ctx, l.began.Add(c.config.LoadTimeout))

	t.mu.Lock()
	defer t.mu.Unlock()
	l.clock = t.tick()
	for _, f := range l.flights {
		if f.phase == preparing {
			f.phase, f.running, f.hang = loading, 1, newHang(l.began)
		}
		if f.phase == loading {
			f.proof = proof{began: l.clock, lease: f.lease.cell.Token}
		}
	}
	l.slots.Start(&l.claim, cancel)
	return ctx, cancel
}

// fetch runs all of the user's code that flights need: the loader, the codec, TTLFor
// and TagsFor.
func (l *load) fetch(ctx context.Context, flights []*flight) ([]Outcome, error) {
	keys := make([]any, len(flights))
	for i, f := range flights {
		keys[i] = f.query.Key
	}
	rows, err := l.loader().Load(ctx, keys)
	switch {
	case err == nil:
	case !l.cache.config.Negative.IsAbsent(err):
		return nil, err
	case len(keys) > 1:
		// Not wrapped: callers who share this load would take it for their own absence.
		return nil, fmt.Errorf("bestby: a loader of %d keys returned %q, which does not say for which; leave absent keys out of the map", len(keys), err.Error())
	default:
		rows = Rows{Values: []any{nil}, Batch: rows.Batch}
	}

	basis, absencesAreSure := l.takeBasis(rows), l.cache.batching.matchedExactly(flights, rows)
	outcomes := make([]Outcome, len(flights))
	for i, f := range flights {
		o := &outcomes[i]
		o.init(l, f)
		policy := l.cache.config.Policy
		if o.Absent = rows.Values[i] == nil; !o.Absent {
			policy = l.encode(o, rows.Values[i])
		} else if !absencesAreSure {
			o.discard(reason{cause: "the batch loader may have returned its row under another spelling of the key"})
		}
		if o.discarded == nil && f.lease.taken() {
			l.draft(o, policy, basis.latestDeadline)
		}
		basis.applyTo(o)
	}
	return outcomes, nil
}

func (l *load) loader() Loader {
	switch {
	case l.call.mode == Get:
		return l.call.loader
	case l.usesBatchLoader():
		return l.cache.config.BatchLoader
	default:
		return l.cache.config.Loader
	}
}

// encode puts a loaded value into o, and returns its lifetime. The first caller gets the
// value as it decodes, so that a miss returns just what a hit will.
func (l *load) encode(o *Outcome, value any) ttl.Policy {
	c, key := l.cache, o.flight.query.Key
	policy := c.config.Values.Policy(key, value)
	o.tags = c.config.Values.TagsFor(key, value)
	o.payload, o.Value, o.Err = c.config.Values.Encode(value)
	if o.Err == nil && o.Value == nil {
		o.Value, o.Err = c.config.Values.Decode(o.payload)
	}
	if o.Err != nil {
		c.report.Count(report.Unstorable, 1)
		c.report.Warn("a value is returned uncached", o.Err)
		o.Value, o.private, o.payload, o.Err = value, true, nil, nil
		o.discard(reason{cause: "it would not come back whole from the codec"})
	} else if err := ValidPolicy(policy); err != nil {
		c.report.Warn("TTLFor returned an invalid policy, so the value is not cached", err)
		o.discard(reason{cause: "TTLFor returned an invalid policy"})
	}
	return policy
}

// draft gives o the entry to store, if there is one. Its deadline counts from the start of
// the load, when the row was certainly current.
func (l *load) draft(o *Outcome, policy ttl.Policy, latestDeadline entry.Millis) {
	if entry.At(policy.Deadline(l.began)) <= entry.At(l.began) {
		o.discard(reason{cause: "its deadline has passed"})
		return
	}
	if l.lagsBehindClear() {
		o.discard(reason{cause: "ReplicaLag has not passed since the last Clear"})
		return
	}
	lease := &o.flight.lease.cell
	e := &entry.Entry{
		Kind:    entry.Value,
		Token:   lease.Token,
		Shape:   lease.Shape,
		Born:    entry.Micros(l.began.UnixMicro()),
		Cleared: l.marker,
		Stamps:  slices.Clip(lease.Stamps[:len(o.flight.query.Tags)]),
		Other:   lease.Other,
		Payload: o.payload,
	}
	if o.Absent {
		e.Kind = entry.Absent
	}
	l.cache.setLifetime(e, policy, latestDeadline)
	o.draft = e
}

// afterLoader turns what the loader returned into the results of callLoader.
func (l *load) afterLoader(ctx context.Context, outcomes []Outcome, err error) (_ []Outcome, expired bool) {
	l.scope.ended.Store(true)
	l.supervisor.stop()
	l.freeSlot()
	l.cache.loadTime.note(time.Since(l.began))

	cancelled := false
	if err != nil {
		cancelled, err = l.blame(ctx, err)
		outcomes = l.failed(err, cancelled)
	}
	if !l.decide(outcomes, err) {
		return l.supervisor.timedOut(), true
	}
	return outcomes, false
}

// blame finds the cause of a loader's error, if that lies in its context.
func (l *load) blame(ctx context.Context, err error) (cancelled bool, _ error) {
	cause := ctx.Err()
	if deadline, _ := ctx.Deadline(); cause == nil && !time.Now().Before(deadline) {
		cause = context.DeadlineExceeded // a driver can notice before the context does
	}
	switch {
	case cause == nil:
		return false, err
	case l.cache.closed.Load():
		return true, keyspace.ErrClosed
	case time.Since(l.began) >= l.cache.config.LoadTimeout:
		return false, l.timeoutError()
	case errors.Is(err, cause):
		return true, err
	default:
		return true, fmt.Errorf("%w: %w", cause, err)
	}
}

// failed returns the outcomes of a load that has failed. Each puts back the value that
// its lease carried.
func (l *load) failed(err error, cancelled bool) []Outcome {
	outcomes := make([]Outcome, len(l.flights))
	for i, f := range l.flights {
		o := &outcomes[i]
		o.init(l, f)
		o.Err, o.cancelled = err, cancelled
		if l.mayHaveBadKey(o) {
			o.failedBatch = l
		}
		if f.ownsLease() {
			o.draft = l.restored(o)
		}
	}
	return outcomes
}

// decide marks the outcomes that end their flights. The first success ends a flight, and
// a failure does if no other load of it is running. It reports false if it has been
// called for l before: that happens when the loader returns after LoadTimeout.
func (l *load) decide(outcomes []Outcome, err error) bool {
	if l.ended.Swap(true) {
		return false
	}
	l.observed(err)
	if err != nil && l.purpose == forRefresh && !outcomes[0].cancelled {
		l.cache.report.Warn("a refresh failed", err)
	}
	t := &l.cache.flights
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range outcomes {
		o, f := &outcomes[i], outcomes[i].flight
		f.running--
		o.decides = f.phase == loading && (o.Err == nil || f.running == 0)
		if o.decides {
			f.phase = decided
		}
		// A caller whose deadline comes first need not wait for the fill. An error is not
		// offered yet, since the last good value may take its place.
		if o.decides && o.Err == nil {
			l.offerLocked(o)
		}
	}
	return true
}

// offerLocked offers o to the callers of its flight.
func (l *load) offerLocked(o *Outcome) {
	p := proof{began: l.clock, lease: o.flight.lease.cell.Token}
	// An absence that is not remembered has no deadline. Like any outcome that is not
	// stored, it is shared by all who saw its lease.
	hasDeadline := o.draft != nil && (o.draft.Kind == entry.Value || l.cache.config.Negative.Lifetime() > 0)
	if hasDeadline && o.Err == nil && !o.Stale {
		p.deadline = o.draft.Deadline.Time()
	}
	// A lease proves only that its own key has not been invalidated. If the value needs
	// more than that, callers who joined late must look the entry up, and so check it all.
	if o.derived || l.lagsBehindClear() {
		p.lease = 0
	}
	offered := *o
	if l.call.mode == Get {
		offered.Value = nil // the caller of this Get has it
	}
	o.flight.offerLocked(offered, p)
}

// Step 4: the fill.

// A replacement puts an entry, or nothing, in place of a flight's lease.
type replacement struct {
	flight  *flight
	entry   *entry.Entry
	outcome *Outcome // of a fill
	err     error
}

// fill replaces each lease that is still there with its outcome's draft, and leaves no
// lease behind.
func (l *load) fill(ctx context.Context, outcomes []Outcome) {
	c := l.cache
	fills := make([]replacement, 0, len(outcomes))
	for i := range outcomes {
		o, f := &outcomes[i], outcomes[i].flight
		switch {
		case !o.decides:
		case o.draft != nil:
			fills = append(fills, replacement{flight: f, entry: o.draft, outcome: o})
		case !f.ownsLease():
		case o.Stale: // it was built from a stale value, so the previous one may yet be needed
			fills = append(fills, replacement{flight: f, entry: l.restored(o), outcome: o})
		default:
			fills = append(fills, replacement{flight: f, entry: f.lease.leftover(), outcome: o})
		}
	}
	c.replaceLeases(ctx, fills)

	var removals, interrupted []replacement
	for _, fill := range fills {
		o := fill.outcome
		switch {
		case fill.err == nil:
			if o.Err == nil && o.draft != nil && entry.Now() < o.draft.Deadline {
				o.entry = o.draft
				l.tellLender(o)
			}
		case errors.Is(fill.err, backend.ErrConflict):
			// The lease is gone, as after a Delete. Nothing is stored.
			l.adoptNestedFill(o)
		case errors.Is(fill.err, backend.ErrTooLarge):
			c.report.Warn("a value is too large to cache", fill.err)
			removals = append(removals, replacement{flight: fill.flight})
		case errors.Is(fill.err, backend.ErrFull):
			removals = append(removals, replacement{flight: fill.flight})
		case ctx.Err() != nil && errors.Is(fill.err, ctx.Err()):
			// If it has been applied after all, its lease is gone, and it is not applied twice.
			interrupted = append(interrupted, replacement{flight: fill.flight, entry: fill.entry})
			continue
		}
		l.explainDiscard(o, fill.err)
	}
	c.replaceLeases(ctx, removals)
	if ctx.Err() != nil {
		c.replaceLeasesLater(append(interrupted, removals...))
	}
}

// fillLater is fill and finish in the background. A Get's caller keeps its own outcomes.
func (l *load) fillLater(outcomes []Outcome) {
	outcomes = slices.Clone(outcomes)
	l.cache.evenAtClose(func(ctx context.Context) {
		l.fill(ctx, outcomes)
		l.finish(ctx, outcomes)
	})
}

func (c *Cache) replaceLeasesLater(all []replacement) {
	c.evenAtClose(func(ctx context.Context) { c.replaceLeases(ctx, all) })
}

// evenAtClose runs work in the background, or during this call if the Cache has closed.
// A lease should go even then, and the backend's timeout bounds the wait.
func (c *Cache) evenAtClose(work func(context.Context)) {
	if !c.tasks.Go(func() { work(context.Background()) }) {
		work(context.Background())
	}
}

// replaceLeases makes each replacement whose lease is still there, and sets its err.
func (c *Cache) replaceLeases(ctx context.Context, all []replacement) {
	ops := make([]backend.Op, 0, len(all))
	for i := range all {
		r, name := &all[i], all[i].flight.query.Name
		if c.keyspace.SkipsWrites(name) {
			r.err = keyspace.ErrUnavailable
			continue
		}
		var op *backend.Op
		if op, r.err = r.flight.lease.cell.Replace(name, r.entry); r.err == nil {
			ops = append(ops, *op)
		}
	}
	c.extendTags(ctx, all)
	errs := c.keyspace.Apply(ctx, ops...)
	for i := range all {
		if all[i].err == nil {
			all[i].err, errs = errs[0], errs[1:]
		}
	}
}

// finish gives the flights that l has decided their final outcomes, and wakes their
// callers. Those of a cancelled load get none, and so look again.
func (l *load) finish(ctx context.Context, outcomes []Outcome) {
	l.fallBack(ctx, outcomes)
	t := &l.cache.flights
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range outcomes {
		o := &outcomes[i]
		if !o.decides {
			continue
		}
		if !o.cancelled {
			l.offerLocked(o)
		}
		t.finishLocked(o.flight)
	}
}
