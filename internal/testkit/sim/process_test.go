package sim

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/negative"
)

// holdTime is how long the holds of a writer that died or failed may last.
const holdTime = 5 * time.Second

var silent = slog.New(slog.DiscardHandler)

// A process has a backend of its own, and so shares nothing with the others but the server.
type process struct {
	world    *world
	id       int
	link     *link
	caches   []*aside.Cache[int, row] // one for each table
	store    *aside.Store[string, session]
	untagged *aside.Store[string, session] // the same Store, in a version of the program that has no tags
	items    map[string]item               // by server key

	life  context.Context // ends at its death
	end   context.CancelFunc
	dying atomic.Bool
}

func (w *world) startProcess() {
	p := &process{world: w, items: map[string]item{}}
	p.life, p.end = context.WithCancel(context.Background())
	p.link = &link{world: w, process: p}
	var b backend.Backend = p.link
	if w.scenario.Announcements > 0 {
		b = watchingLink{p.link}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	p.id, w.processes = len(w.processes), append(w.processes, p)
	for table := range w.scenario.Tables {
		p.caches = append(p.caches, must(aside.NewCache(b, p.cacheOptions(table))))
	}
	p.store = must(aside.NewStore(b, w.scenario.sessionOptions(sessionTags)))
	p.untagged = must(aside.NewStore(b, w.scenario.sessionOptions(nil)))
	for _, it := range w.scenario.items() {
		p.items[p.caches[it.table].ServerKey(it.id)] = it
	}
	for range w.scenario.Callers {
		w.actors.Go(func() { w.repeat(w.scenario.Pause, p.act) })
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (p *process) cacheOptions(table int) aside.CacheOptions[int, row] {
	s := p.world.scenario
	t := s.Tables[table]
	o := aside.CacheOptions[int, row]{
		Name:        t.Name,
		TTL:         t.TTL,
		Negative:    negative.Policy{TTL: t.AbsentLifetime, Errors: []error{errNoSuchRow}},
		ReplicaLag:  t.ReplicaLag,
		LoadTimeout: loadTimeout,
		MaxLoads:    s.MaxLoads,
		MaxBatch:    s.MaxBatch,
		Logger:      silent,
	}
	own := loader{process: p, table: table}
	if s.Loader {
		o.Loader = own.one
	}
	if s.BatchLoader {
		o.BatchLoader = own.many
	}
	if s.Tags > 0 {
		o.Tags = func(id int) []string { return []string{s.tagOf(id)} }
	}
	if t.TagsFor {
		o.TagsFor = func(id int, value row) []string { return []string{shownTag(item{table, id}, value.Version)} }
	}
	if s.LocalMaxAge > 0 {
		o.Local = aside.LocalOptions{Size: 100, MaxAge: s.LocalMaxAge}
	}
	return o
}

// act is one step of a caller.
func (p *process) act() {
	d, s := p.world.dice, p.world.scenario
	it := item{d.below(len(s.Tables)), d.below(s.Rows)}
	switch {
	case p.isDead():
	case d.chance(s.SessionRate):
		p.useSession()
	case d.chance(s.WriteRate):
		p.write(it)
	default:
		p.readAside(it)
	}
}

// These mark a context: with its call, and with what that call is inside.
type (
	callKey     struct{}
	inWriteKey  struct{}
	inLoaderKey struct{}
)

// begin starts a call, whose caller may leave by a deadline or by cancelling. Call end when it has returned.
func (p *process) begin(parent context.Context, method string) (ctx context.Context, c *call, end func()) {
	w := p.world
	stays, hasty := patience, w.dice.chance(w.scenario.LeaveRate)
	if hasty {
		stays = w.dice.upTo(pick(w.dice, 3*latency, backendTimeout, 2*time.Second))
	}
	now := w.history.now()
	c = &call{span: span{now, never}, method: method, process: p.id, leaves: now + stays}
	c.inWrite, c.inLoader = parent.Value(inWriteKey{}) != nil, parent.Value(inLoaderKey{}) != nil
	parent = context.WithValue(parent, callKey{}, c)

	var cancel context.CancelFunc
	if hasty && w.dice.chance(0.5) {
		ctx, cancel = context.WithCancel(parent)
		time.AfterFunc(stays, cancel)
	} else {
		ctx, cancel = context.WithTimeout(parent, stays)
	}
	return ctx, c, func() {
		c.ended = w.history.now()
		cancel()
	}
}

func (p *process) isDead() bool { return p.life.Err() != nil }

// die stops p as kill -9 would: nothing more leaves it, and what it sees from now on
// does not count. Another process takes its place.
func (p *process) die() {
	if p.dying.Swap(true) {
		return
	}
	w := p.world
	w.history.troubles.add(&trouble{span{w.history.now(), w.history.now() + holdTime}, p.id, death})
	w.startProcess()
	p.close()
}

func (p *process) close() {
	p.end()
	for _, c := range p.caches {
		_ = c.Close(p.life) // a process that dies loses what it owes
	}
	_ = p.store.Close(p.life)
	_ = p.untagged.Close(p.life)
}
