package scenario

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/ttl"
)

// loaders shows how the call's loader and the Cache's loader differ.
func loaders() []Scenario {
	return slices.Concat(
		throughBoth("only the call's loader has its caller's goroutine and values", whereLoadersRun),
		through(Load, "an Observer links a load to its caller", linkedLoad),
		throughBoth("LoadTimeout ends a load", loadTimeout),
		throughBoth("a panic in a loader is an error", loaderPanics),
		through(Get, "when the leader leaves, a waiter leads the next load", leaderLeaves),
		through(Load, "when the caller leaves, the load goes on and is stored", callerLeaves),
		through(Get, "one caller with time to spare refreshes", refreshInTheCall),
		through(Get, "a failed refresh gives the cached value", failedRefresh),
		through(Load, "a refresh runs in the background", refreshInTheBackground),
		through(Get, "inside Write a read goes straight to its loader", getInsideWrite),
		through(Load, "inside Write a read is an ordinary cached one", loadInsideWrite),
	)
}

type requestKey struct{}

func goroutine() string { return strings.Fields(string(debug.Stack()))[1] }

func whereLoadersRun(r *Run) {
	var db database
	caller := goroutine()
	inspect := func(ctx context.Context) {
		equal(r, "the loader is on the caller's goroutine", goroutine() == caller, r.Via == Get)
		equal(r, "the loader sees the caller's values", ctx.Value(requestKey{}) != nil, r.Via == Get)
	}
	c := r.newReader(options{
		Loader: func(ctx context.Context, key string) (string, error) {
			inspect(ctx)
			return db.load(ctx, key)
		},
		BatchLoader: func(ctx context.Context, keys []string) (map[string]string, error) {
			inspect(ctx)
			return db.loadMany(ctx, keys)
		},
	})
	ctx := context.WithValue(r.Context(), requestKey{}, "request")
	c.wantRow(ctx, "a", "a")
	rows, err := c.readMany(ctx, numbered(1200))
	r.check(err)
	equal(r, "rows", len(rows), 1200)
}

// tracer notes the request to which each load is linked.
type tracer struct{ linked chan any }

type linkKey struct{}

func (tracer) Count(string, aside.Event, int) {}

func (tracer) Link(caller context.Context) func(context.Context) context.Context {
	request := caller.Value(requestKey{})
	return func(load context.Context) context.Context { return context.WithValue(load, linkKey{}, request) }
}

func (t tracer) StartLoad(ctx context.Context, _ string, _ int) (context.Context, func(error)) {
	t.linked <- ctx.Value(linkKey{})
	return ctx, func(error) {}
}

func linkedLoad(r *Run) {
	var db database
	observer := tracer{linked: make(chan any, 1)}
	c := r.newReader(options{Loader: db.load, Observer: observer})
	c.wantRow(context.WithValue(r.Context(), requestKey{}, "request"), "a", "a")
	equal[any](r, "the load is linked to", <-observer.linked, "request")
}

func loadTimeout(r *Run) {
	const timeout = 200 * time.Millisecond
	c := r.newReader(options{LoadTimeout: timeout, Loader: func(ctx context.Context, _ string) (string, error) { return hang(ctx) }})
	atMost(r, "the read took", timed(func() {
		_, err := c.read(r.Context(), "a")
		r.is(err, context.DeadlineExceeded)
	}), 2*timeout)
}

func loaderPanics(r *Run) {
	var panicked atomic.Bool
	c := r.newReader(options{MaxLoads: 1, Loader: func(_ context.Context, key string) (string, error) {
		if !panicked.Swap(true) {
			panic("a bad row")
		}
		return key, nil
	}})
	if _, err := c.read(r.Context(), "a"); !strings.Contains(fmt.Sprint(err), "a bad row") {
		r.Errorf("got the error %v, want the panic", err)
	}
	c.wantRow(r.Context(), "a", "a")
}

func leaderLeaves(r *Run) {
	var db database
	c := r.newReader(options{Loader: db.load})
	ctx, leave := context.WithCancel(r.Context())
	defer leave()
	var waiters sync.WaitGroup
	_, err := c.Get(ctx, "a", func(ctx context.Context, _ string) (string, error) {
		for range 8 {
			waiters.Go(func() { c.wantRow(r.Context(), "a", "a") })
		}
		time.Sleep(50 * time.Millisecond)
		leave()
		return hang(ctx)
	})
	r.is(err, context.Canceled)
	atMost(r, "the waiters took a further", timed(waiters.Wait), 100*time.Millisecond)
	atMost(r, "their queries", db.queries.Load(), 1)
	equal(r, "the row is cached", c.holds("a"), true)
}

func callerLeaves(r *Run) {
	var db database
	ctx, leave := context.WithCancel(r.Context())
	defer leave()
	left := make(chan struct{})
	c := r.newReader(options{Loader: func(ctx context.Context, key string) (string, error) {
		leave()
		<-left
		r.is(ctx.Err(), nil)
		return db.load(ctx, key)
	}})
	_, err := c.read(ctx, "a")
	r.is(err, context.Canceled)
	close(left)
	testserver.Eventually(r, "the row is stored", func() bool { return c.holds("a") })
	equal(r, "queries", db.queries.Load(), 1)
}

// dueForRefresh returns a Cache that holds the row "a", which has since become "new".
func dueForRefresh(r *Run, db *database, load readFunc) *reader {
	const lifetime, due = time.Hour, 500 * time.Millisecond
	policy := ttl.For(lifetime).WithJitter(0).WithRefreshAhead(1 - due.Seconds()/lifetime.Seconds())
	c := r.newReader(options{TTL: policy, Loader: load})
	c.wantRow(r.Context(), "a", "a")
	db.rows.Store("a", "new")
	db.queries.Store(0)
	time.Sleep(due + 10*time.Millisecond)
	return c
}

func refreshInTheCall(r *Run) {
	db := database{takes: 100 * time.Millisecond}
	c := dueForRefresh(r, &db, db.load)
	if r.Timed {
		hurried, cancel := context.WithTimeout(r.Context(), db.takes/2)
		defer cancel()
		c.wantRow(hurried, "a", "a")
		equal(r, "queries by a caller with too little time", db.queries.Load(), 0)
	}

	caller := goroutine()
	row, err := c.Get(r.Context(), "a", func(ctx context.Context, key string) (string, error) {
		equal(r, "the goroutine of the refresh", goroutine(), caller)
		together(8, func(int) { c.wantRow(r.Context(), "a", "a") })
		return db.load(ctx, key)
	})
	r.check(err)
	equal(r, "the refreshing caller's row", row, "new")
	equal(r, "queries", db.queries.Load(), 1)
}

func failedRefresh(r *Run) {
	var db database
	c := dueForRefresh(r, &db, db.load)
	db.failing.Store(true)
	c.wantRow(r.Context(), "a", "a")
	equal(r, "queries", db.queries.Load(), 1)
}

func refreshInTheBackground(r *Run) {
	var db database
	answered := make(chan struct{})
	c := dueForRefresh(r, &db, func(ctx context.Context, key string) (string, error) {
		if db.row(key) == "new" {
			<-answered
		}
		return db.load(ctx, key)
	})
	together(8, func(int) { c.wantRow(r.Context(), "a", "a") })
	close(answered)
	testserver.Eventually(r, "the new row is stored", func() bool {
		row, _ := c.Peek(r.Context(), "a")
		return row == "new"
	})
	atMost(r, "queries", db.queries.Load(), 1)
}

// transactional reads what the transaction in its context wrote, if there is one.
func (db *database) transactional(ctx context.Context, key string) (string, error) {
	if uncommitted, ok := ctx.Value(requestKey{}).(string); ok {
		return uncommitted, nil
	}
	return db.load(ctx, key)
}

func getInsideWrite(r *Run) {
	var db database
	c := r.newReader(options{Loader: db.transactional})
	c.wantRow(r.Context(), "warm", "warm")
	r.check(aside.Write(r.Context(), func(ctx context.Context) error {
		ctx = context.WithValue(ctx, requestKey{}, "uncommitted")
		c.wantRow(ctx, "warm", "uncommitted")
		c.wantRow(ctx, "cold", "uncommitted")
		return nil
	}))
	c.wantRow(r.Context(), "warm", "warm")
	c.wantRow(r.Context(), "cold", "cold")
}

func loadInsideWrite(r *Run) {
	var db database
	c := r.newReader(options{Loader: db.transactional})
	c.wantRow(r.Context(), "warm", "warm")
	r.check(aside.Write(r.Context(), func(ctx context.Context) error {
		ctx = context.WithValue(ctx, requestKey{}, "uncommitted")
		c.wantRow(ctx, "warm", "warm")
		equal(r, "queries after a hit", db.queries.Load(), 1)
		c.wantRow(ctx, "cold", "cold")
		equal(r, "a miss is stored", c.holds("cold"), true)

		r.check(c.Delete(ctx, "warm"))
		c.wantRow(ctx, "warm", "warm")
		equal(r, "a held key is stored", c.holds("warm"), false)
		db.rows.Store("warm", "committed")
		return nil
	}))
	c.wantRow(r.Context(), "warm", "committed")
}
