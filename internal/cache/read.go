package cache

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/invalidate"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/report"
)

// This file is a read: it looks the keys up, judges what it finds, and answers.
// Package aside calls Begin, then Local (copies.go) for each key, and then Read.Run for
// the keys that are left. A key that misses goes on to flight.go.

// ErrMiss is aside.ErrMiss.
var ErrMiss = errors.New("bestby: nothing is cached")

const (
	// MaxWants is the most keys in one Read. A larger call is several Reads, which use
	// the same memory in turn.
	MaxWants = 4000

	// maxLookup keeps a huge call from queueing ahead of all other reads.
	maxLookup = 1024
)

// Mode is the method through which a read came.
type Mode uint8

// The modes.
const (
	Peek Mode = iota // with no loader
	Get              // with the call's loader, on the caller's goroutine
	Load             // with the Cache's loader, on a goroutine of its own
)

// Call is where a read comes from.
type Call struct {
	mode   Mode
	loader Loader // for Get
	scope  *scope // of the loader that makes this call, or nil
	depth  int    // how many loaders it is inside

	// A direct call goes straight to its loader, and the result is neither shared nor
	// stored. That is a Get inside Write, a call with a context from Bypass, or the audit's.
	direct       bool
	directInside bool // the calls that its loader makes are direct too
	inWrite      bool // it is a Get or a Peek inside Write
}

// Query names one key.
type Query struct {
	Key  any      // a K
	Name string   // its server key
	Tags []string // server keys, sorted
}

// Want is one key of one call.
type Want struct {
	Query   Query
	Outcome Outcome

	seen     view
	answered bool  // Outcome is final
	twin     *Want // an earlier want of the call with the same key, which loads for both
	waiter         // its part in a flight, after a miss
}

// A view is what one read of the backend showed of a key.
type view struct {
	state   entry.State
	at      time.Time
	cell    keyspace.Cell   // what the key held. A lease replaces only that.
	tags    []keyspace.Cell // what its tags held; kept only where a load may follow
	shape   uint32          // that this version of the program gives the key's entries
	foreign *entry.Entry    // another version's entry, if that was written last (versions.go)

	marker     uint64         // the Cache's, at that time
	validity   entry.Validity // of the entry
	outdatedBy entry.Ending   // what has ended the value that the key held, if anything

	// maybeCached says that the key may well have a good value, so that it is worth
	// loading only under a lease. That is so for a refresh, and after a guess.
	maybeCached bool

	decoded any  // the value, once it has been needed
	shared  bool // decoded belongs to the memo
}

// Outcome is the answer for one key: a Value, an absence or an error.
type Outcome struct {
	Value  any  // a *V
	Shared bool // Value belongs to the memo or the local tier, and must be copied
	Absent bool
	Stale  bool
	Err    error

	payload    []byte       // what Value is decoded from
	private    bool         // there is no payload: Value is the loader's own, and for one caller
	entry      *entry.Entry // what the backend has for this answer; nil if it is not cached
	basisUntil entry.Millis // when the first of its dependencies expires, or 0
	basisDue   entry.Millis // when the first of them is due for refresh, or 0
	marker     uint64       // the Cache's, before the answer was loaded
	down       bool         // the backend could not be asked

	// These are for the load that produced it.
	flight      *flight
	decides     bool         // the flight ends with this outcome, and not with another load's
	cancelled   bool         // Err says nothing of the database, so other callers must not get it
	draft       *entry.Entry // what the fill puts in place of the lease; nil removes the lease
	failedBatch *load        // set if Err may be the fault of another key of that load
	discarded   *reason      // why there is no draft (explain.go)
	derived     bool         // it rests on more than its key and that key's tags
	tags        []string     // from TagsFor
}

// answerWith makes o say what the entry in v says.
func (o *Outcome) answerWith(v *view) {
	e := &v.cell.Entry
	o.entry, o.payload, o.Absent, o.Err = e, e.Payload, e.Kind == entry.Absent, nil
	o.basisUntil, o.basisDue = v.validity.Until, v.validity.DueAt
}

// Read is one call, for the keys that need the backend.
type Read struct {
	Wants []Want

	cache   *Cache
	call    Call
	start   uint64  // the flights' clock before the first lookup
	pending []*Want // memory for the wants that have no answer yet
	lookup  lookup
}

type bypassKey struct{}

// Bypass is aside.Bypass.
func Bypass(ctx context.Context) context.Context { return context.WithValue(ctx, bypassKey{}, true) }

// Begin starts a call. The loader is for Get.
func (c *Cache) Begin(ctx context.Context, mode Mode, loader Loader) (Call, error) {
	call := Call{mode: mode, loader: loader, scope: scopeOf(ctx)}
	if call.scope != nil {
		outer := &call.scope.load.call
		call.depth, call.directInside = outer.depth+1, outer.directInside
	}
	call.directInside = call.directInside || ctx.Value(bypassKey{}) != nil
	call.inWrite = mode != Load && invalidate.InWrite(ctx)
	call.direct = call.directInside || call.inWrite
	err := c.usable(ctx)
	if err != nil {
		call.scope.track(ctx, c, "", &Outcome{Err: err})
	}
	return call, err
}

// NewRead returns a Read without wants. Release it after use.
func (c *Cache) NewRead(call Call) *Read {
	r, reused := c.reads.Get().(*Read)
	if !reused {
		r = &Read{cache: c, lookup: lookup{cache: c}}
	}
	r.call = call
	return r
}

// Add gives r one more want.
func (r *Read) Add(q Query) {
	r.Wants = slices.Grow(r.Wants, 1)[:len(r.Wants)+1] // Release has left that memory zero
	r.Wants[len(r.Wants)-1].Query = q
}

// Release gives r's memory back to its Cache.
func (r *Read) Release() {
	clear(r.Wants)
	r.lookup.reset()
	r.Wants, r.pending = r.Wants[:0], r.pending[:0]
	r.call, r.start = Call{}, 0
	r.cache.reads.Put(r)
}

// Run gives each want its Outcome.
func (r *Read) Run(ctx context.Context) {
	c := r.cache
	for i := range r.Wants {
		r.pending = append(r.pending, &r.Wants[i])
	}
	if r.call.scope.isRepeatedBy(r) {
		fail(r.pending, ErrCycle)
		r.call.scope.track(ctx, c, "", &Outcome{Err: ErrCycle})
		return
	}
	// The local tier's ticket is its time before the lookup. An invalidation during the
	// read is later than that, and so drops the copy that the read leaves.
	ticket := c.copies.ticket()
	// A load that begins after this time is fresh for this caller; see proof.covers.
	r.start = c.flights.now()

	misses := r.pending
	if c.guess.presumeMissing(r) {
		defer r.count() // the lease will show whether the guess was right
	} else {
		misses = r.answerHits(ctx, misses)
		r.count()
	}
	if r.call.mode == Peek {
		decline(ctx, misses)
	} else {
		misses = distinct(misses)
		for rest := misses; len(rest) > 0; {
			size := min(len(rest), c.batching.partSize(&r.call, len(misses)))
			r.answerMisses(ctx, rest[:size])
			rest = rest[size:]
		}
		r.refreshDue(ctx)
	}

	for i := range r.Wants {
		w := &r.Wants[i]
		r.complete(ctx, w)
		c.copies.update(ctx, r, w, ticket)
		c.countOutcome(ctx, &w.Outcome)
	}
}

// answerHits looks wants up, answers those that need no load, and returns the others.
func (r *Read) answerHits(ctx context.Context, wants []*Want) (misses []*Want) {
	if r.call.direct {
		for _, w := range wants {
			w.seen.state, w.sharing = entry.Bypassed, sharesNothing
		}
		return wants
	}
	ctx, cancel := withLimit(ctx, r.cache.backendShare(ctx))
	defer cancel()
	r.lookup.run(ctx, wants)
	return slices.DeleteFunc(wants, r.answerFromView)
}

// answerFromView reports whether what the backend had answers w.
func (r *Read) answerFromView(w *Want) bool {
	if r.call.scope != nil {
		r.skipCarriedValue(w)
	}
	stale := w.seen.state == entry.Failing && r.call.mode != Peek
	if !w.seen.state.IsHit() && !stale {
		return false
	}
	if w.seen.cell.Kind != entry.Absent && !r.cache.memo.decode(w) {
		w.seen.state = entry.Missing // another version of the program wrote it
		return false
	}
	w.Outcome = Outcome{Value: w.seen.decoded, Shared: w.seen.shared, Stale: stale}
	w.Outcome.answerWith(&w.seen)
	w.answered = true
	return true
}

// answerMisses gets each want its answer from a flight. A flight can end with no answer
// that is fresh for this caller; then the key is looked up again.
func (r *Read) answerMisses(ctx context.Context, wants []*Want) {
	for len(wants) > 0 {
		if err := r.cache.usable(ctx); err != nil {
			fail(wants, err)
			return
		}
		wants = r.cache.copies.answerPaused(r, wants)

		r.join(wants)
		r.lead(ctx, wants)
		r.wait(ctx, wants)
		wants = r.leave(ctx, wants)

		if len(wants) > 0 && r.cache.usable(ctx) == nil {
			wants = r.answerHits(ctx, wants)
		}
	}
}

// complete decodes w's outcome, and tells the loader that makes this call what it read.
func (r *Read) complete(ctx context.Context, w *Want) {
	if w.twin != nil {
		w.Outcome = w.twin.Outcome
	}
	r.cache.decode(&w.Outcome)
	r.call.scope.track(ctx, r.cache, w.Query.Name, &w.Outcome)
}

// decode gives o its Value, and reports whether o is free of error.
func (c *Cache) decode(o *Outcome) bool {
	if o.Err == nil && !o.Absent && o.Value == nil {
		o.Value, o.Err = c.tryDecode(o.payload)
	}
	return o.Err == nil
}

// tryDecode turns a panic of the user's codec into an error. Lookups also run on the
// library's own goroutines, where a panic would end the process.
func (c *Cache) tryDecode(payload []byte) (value any, err error) {
	defer c.catch("the codec", &err)
	return c.config.Values.Decode(payload)
}

// catch is deferred around a call of the user's code.
func (c *Cache) catch(what string, err *error) {
	if cause := recover(); cause != nil {
		*err = panicked(what, cause)
		c.report.Warn(what+" panicked on a cached value, which is taken for a miss", *err)
	}
}

func panicked(what string, cause any) error {
	return fmt.Errorf("bestby: %s panicked: %v\n\n%s", what, cause, debug.Stack())
}

// decodable reports whether v's entry is an absence, or a value that fits V.
func (c *Cache) decodable(v *view) bool {
	return c.decode(&Outcome{Absent: v.cell.Kind == entry.Absent, payload: v.cell.Payload})
}

// count counts r's hits and misses.
func (r *Read) count() {
	c, hits := r.cache, 0
	for i := range r.Wants {
		if v := &r.Wants[i].seen; v.state.IsHit() {
			hits++
		} else {
			r.explainMiss(v)
		}
	}
	c.report.Count(report.Hit, hits)
	c.report.Count(report.Miss, len(r.Wants)-hits)
	c.guess.learn(r)
	c.sampler.offer(r)
}

func (c *Cache) countOutcome(ctx context.Context, o *Outcome) {
	if o.Absent {
		c.report.Count(report.Absent, 1)
	}
	if o.Stale {
		c.report.Count(report.Stale, 1)
		markStale(ctx)
	}
}

// decline answers the misses of a Peek.
func decline(ctx context.Context, misses []*Want) {
	for _, w := range misses {
		switch {
		case ctx.Err() != nil:
			w.Outcome.Err = ctx.Err()
		case w.seen.state == entry.Down:
			w.Outcome.Err = fmt.Errorf("%w: %w", ErrMiss, keyspace.ErrUnavailable)
		default:
			w.Outcome.Err = ErrMiss
		}
	}
}

func fail(wants []*Want, err error) {
	for _, w := range wants {
		w.Outcome = Outcome{Err: err}
	}
}

// A lookup reads keys from the backend, and judges them. It is the [entry.Evidence]
// for their entries.
type lookup struct {
	cache  *Cache
	keys   keyspace.Batch            // the wants' keys, and then their tags
	bases  keyspace.Batch            // what their entries were built from (basis.go)
	others map[string]*keyspace.Cell // the tags and the bases, by key
}

// lookUp gives each want a new view, outside a Read.
func (c *Cache) lookUp(ctx context.Context, wants []*Want) { (&lookup{cache: c}).run(ctx, wants) }

// run gives each want a new view. That is one round trip for the keys and their tags,
// and one more if any entry was built from others.
func (l *lookup) run(ctx context.Context, wants []*Want) {
	for part := range slices.Chunk(wants, maxLookup) {
		l.reset()
		l.readKeys(ctx, part)
		if unverified := l.judgeAll(part); unverified != nil {
			l.readBases(ctx, unverified)
			for _, w := range l.judgeAll(unverified) {
				w.seen.state = entry.Down // a part of its basis could not be read
			}
		}
	}
}

func (l *lookup) reset() {
	l.keys.Reset()
	l.bases.Reset()
	l.others = nil
}

// readKeys gives each want's view its cell.
func (l *lookup) readKeys(ctx context.Context, wants []*Want) {
	c := l.cache
	var tags []string
	for _, w := range wants {
		w.seen = view{state: c.gate(w.Query.Name, w.Query.Tags)}
		if w.seen.state.UsesBackend() {
			l.keys.Keys, tags = append(l.keys.Keys, w.Query.Name), append(tags, w.Query.Tags...)
		}
	}
	markersKnown := l.read(ctx, &l.keys, tags)

	at, marker, cells := time.Now(), c.markers.own.Load(), l.keys.Cells
	for _, w := range wants {
		v := &w.seen
		v.at, v.marker = at, marker
		if !v.state.UsesBackend() {
			continue
		}
		v.cell, cells = cells[0], cells[1:]
		v.shape = c.shapeOf(w.Query.Tags)
		v.pickVersion(w.Query.Name)
		if !markersKnown || v.cell.Err != nil {
			v.state = entry.Down
		}
	}
}

// read reads b's keys, and in the same round trip those others that l does not have
// yet. Its result is that of [markers.readAlong].
func (l *lookup) read(ctx context.Context, b *keyspace.Batch, others []string) (markersKnown bool) {
	if l.others == nil && len(others) > 0 {
		l.others = make(map[string]*keyspace.Cell, len(others))
	}
	first := len(b.Keys)
	for _, key := range others {
		if _, listed := l.others[key]; !listed {
			l.others[key], b.Keys = nil, append(b.Keys, key)
		}
	}
	end := len(b.Keys)
	markersKnown = l.cache.markers.readAlong(ctx, b)
	for i := first; i < end; i++ {
		l.others[b.Keys[i]] = &b.Cells[i]
	}
	return markersKnown
}

// gate returns Down or Bypassed if a key must skip the backend, because of itself or of
// the other keys that it needs. Otherwise it returns Unjudged.
//
// Ask it before the read. If this process owes a delete, the read may fetch the old
// value, and the delete may land just after that; the gate would then be open.
func (c *Cache) gate(name string, others []string) entry.State {
	switch {
	case c.keyspace.SkipsReads(name) || slices.ContainsFunc(others, c.keyspace.SkipsReads):
		return entry.Down
	case c.invalidations.Owes(name) || slices.ContainsFunc(others, c.invalidations.Owes):
		return entry.Bypassed
	case c.bypass.Load():
		return entry.Bypassed
	}
	return entry.Unjudged
}

// judgeAll gives each view its state. It returns the wants for which that needs a basis
// that has not been read.
func (l *lookup) judgeAll(wants []*Want) (unverified []*Want) {
	for _, w := range wants {
		if w.seen.state.UsesBackend() && l.judgeTags(w) && !l.judge(w) {
			unverified = append(unverified, w)
		}
	}
	return unverified
}

// judgeTags reports whether w's tags allow caching. If not, it sets the state.
func (l *lookup) judgeTags(w *Want) bool {
	for _, name := range w.Query.Tags {
		switch tag := l.others[name]; {
		case tag.Err != nil:
			w.seen.state = entry.Down
		case tag.Held(entry.At(w.seen.at)):
			w.seen.state = entry.Held
		default:
			continue
		}
		return false
	}
	return true
}

// judge gives w's view its state, and reports whether it could.
func (l *lookup) judge(w *Want) bool {
	v := &w.seen
	validity := v.cell.Validity(v.marker, l, entry.At(v.at))
	if v.cell.Cached() && len(v.cell.Stamps) < len(w.Query.Tags) { // another key's shape can equal this one's
		validity = entry.Validity{Ending: entry.Ending{Cause: entry.TagChanged, Key: w.Query.Tags[0]}}
	}
	v.validity = validity
	if validity.Cause != entry.Unverified && v.cell.Deadline != 0 {
		v.outdatedBy = validity.Ending
	}
	switch validity.Cause {
	case entry.Unverified:
		return false
	case entry.Valid:
		l.cache.applyOwnPolicy(w)
		v.expireWithDependencies()
	case entry.Restarted:
		v.cell.Entry = entry.Entry{}
	default:
		v.dropValue()
		if slices.Contains(w.Query.Tags, validity.Key) {
			v.cell.LeaseUntil = 0 // a load under the old version of a tag is of no use either
		}
	}
	v.state = v.cell.State(entry.At(v.at))
	v.refreshWithDependencies()
	v.heedForeignLease()

	if v.state != entry.Hit {
		for _, name := range w.Query.Tags {
			v.tags = append(v.tags, *l.others[name])
		}
	}
	return true
}

// Stored implements [entry.Evidence].
func (l *lookup) Stored(key string) *entry.Stored {
	if cell := l.others[key]; cell != nil && cell.Err == nil {
		return &cell.Stored
	}
	return nil
}

// Marker implements [entry.Evidence].
func (l *lookup) Marker(of entry.Space) uint64 { return l.cache.markers.version(of) }

// Lifetime implements [entry.Evidence].
func (l *lookup) Lifetime(of entry.Space, e *entry.Entry) (deadline, grace entry.Millis) {
	return l.cache.commons.lifetime(of, e)
}

// dropValue forgets a value that is not valid. A lease that carries it stays in force.
func (v *view) dropValue() {
	if e := &v.cell.Entry; e.Cached() {
		e.Deadline, e.RefreshAt, e.Grace, e.Payload, e.Dependencies = 0, 0, 0, nil, nil
	}
	v.decoded = nil
}

// lease returns the lease that was in force, or nil.
func (v *view) lease() *entry.Entry {
	switch {
	case v.state != entry.Leased:
		return nil
	case v.foreign != nil:
		return v.foreign
	}
	return &v.cell.Entry
}

// leaseToken returns the token of that lease, or 0.
func (v *view) leaseToken() uint64 {
	if l := v.lease(); l != nil {
		return l.Token
	}
	return 0
}

// hasServableValue reports whether v has a value that may be served, if only as stale.
func (v *view) hasServableValue() bool {
	e := &v.cell.Entry
	isValue := v.state != entry.Missing && v.state.UsesBackend() && e.Kind != entry.Absent
	return isValue && entry.Now() < e.Deadline.Plus(e.Grace)
}

// backendShare is how long a caller with a short deadline waits for the backend,
// so that the database gets the other half. It is 0 for any other caller.
func (c *Cache) backendShare(caller context.Context) time.Duration {
	if deadline, ok := caller.Deadline(); ok {
		if half := max(1, time.Until(deadline)/2); half < c.config.Backend.Timeout() {
			return half
		}
	}
	return 0
}

// withLimit is context.WithTimeout, where 0 is no limit.
func withLimit(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if limit == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, limit)
}
