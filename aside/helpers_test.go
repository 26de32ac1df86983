package aside_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

type (
	site    = backends.Site
	options = aside.CacheOptions[string, string]
	cache   = aside.Cache[string, string]
	loader  = func(context.Context, string) (string, error)
)

var errDatabase = errors.New("the database is down")

// inBubble runs test on the memory backend, in synctest's time.
func inBubble(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, backends.NewSite(t, "memory")) })
}

// newCache returns the Cache of a process of its own.
func newCache[K comparable, V any](t *testing.T, s *site, o aside.CacheOptions[K, V]) *aside.Cache[K, V] {
	return cacheOn(t, s, s.Open(), o)
}

func cacheOn[K comparable, V any](t *testing.T, s *site, b backend.Backend, o aside.CacheOptions[K, V]) *aside.Cache[K, V] {
	t.Helper()
	o.Name, o.Namespace, o.TTL = cmp.Or(o.Name, "row"), s.Namespace, cmp.Or(o.TTL, ttl.For(time.Hour))
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	c, err := aside.NewCache(b, o)
	check(t, err)
	t.Cleanup(func() { _ = c.Close(t.Context()) })
	return c
}

func tagAll(key string) []string { return []string{"all", "only " + key} }

// invalidations are the two ways to invalidate a key of a Cache with tagAll.
var invalidations = map[string]func(context.Context, *cache, string) error{
	"by key": func(ctx context.Context, c *cache, key string) error { return c.Delete(ctx, key) },
	"by tag": func(ctx context.Context, c *cache, key string) error { return c.DeleteTag(ctx, "only "+key) },
}

// database counts its queries. Each key's row is its name, until that is set; the
// empty string is no row.
type database struct {
	rows    sync.Map
	queries atomic.Int64
	failing atomic.Bool
}

func (db *database) set(key, row string) { db.rows.Store(key, row) }

func (db *database) row(key string) string {
	row, _ := db.rows.LoadOrStore(key, key)
	return row.(string)
}

func (db *database) load(_ context.Context, key string) (string, error) {
	db.queries.Add(1)
	switch row := db.row(key); {
	case db.failing.Load():
		return "", errDatabase
	case row == "":
		return "", sql.ErrNoRows
	default:
		return row, nil
	}
}

func (db *database) loadMany(_ context.Context, keys []string) (map[string]string, error) {
	db.queries.Add(1)
	if db.failing.Load() {
		return nil, errDatabase
	}
	rows := map[string]string{}
	for _, key := range keys {
		if row := db.row(key); row != "" {
			rows[key] = row
		}
	}
	return rows, nil
}

// slow returns a loader that reads its row and then takes d.
func (db *database) slow(d time.Duration) loader {
	return func(ctx context.Context, key string) (string, error) {
		defer time.Sleep(d)
		return db.load(ctx, key)
	}
}

// stalled starts a Get whose loader reads its row and then waits. It returns, once
// the row is read, a function that lets the Get finish.
func (db *database) stalled(t *testing.T, c *cache, key string) (finish func()) {
	read, resume, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		_, _ = c.Get(t.Context(), key, func(ctx context.Context, key string) (string, error) {
			row, err := db.load(ctx, key)
			close(read)
			<-resume
			return row, err
		})
	}()
	<-read
	return func() {
		close(resume)
		<-done
	}
}

func (db *database) wantQueries(t *testing.T, want int) {
	t.Helper()
	equal(t, "queries", int(db.queries.Load()), want)
}

func (db *database) wantRow(t *testing.T, c *cache, key, want string) {
	t.Helper()
	if got, err := c.Get(t.Context(), key, db.load); got != want || (want == "") != errors.Is(err, aside.ErrNotFound) {
		t.Errorf("Get(%.40q) = %.40q, %v; want %.40q", key, got, err, want)
	}
}

// cached reports whether a read of key leaves it in the cache.
func (db *database) cached(t *testing.T, c *cache, key string) bool {
	db.wantRow(t, c, key, db.row(key))
	_, err := c.Peek(t.Context(), key)
	return !errors.Is(err, aside.ErrMiss)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func is(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("got the error %v, want %v", err, target)
		}
	}
}

func says(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func errOf[V any](_ V, err error) error { return err }

func together(n int, f func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { f(i) })
	}
	all.Wait()
}

func stored(t *testing.T, b backend.Backend, key string) backend.Result {
	t.Helper()
	results := make([]backend.Result, 1)
	b.Get(t.Context(), []string{key}, results)
	check(t, results[0].Err)
	return results[0]
}

func plant(t *testing.T, b backend.Backend, key string, value []byte) {
	t.Helper()
	check(t, b.Apply(t.Context(), []backend.Op{{Key: key, Value: value, TTL: time.Minute}})[0])
}

// outside runs a real backend's I/O outside the synctest bubble that calls it.
type outside struct {
	backend.Backend
	calls chan func()
	done  chan struct{}
	mu    *sync.Mutex
}

func outsideBubble(t *testing.T, b backend.Backend) backend.Backend {
	o := outside{backends.Plain(b), make(chan func()), make(chan struct{}), &sync.Mutex{}}
	t.Cleanup(func() { close(o.calls) })
	go func() {
		for call := range o.calls {
			call()
			o.done <- struct{}{}
		}
	}()
	return o
}

func (o outside) do(call func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.calls <- call
	<-o.done
}

func (o outside) Get(_ context.Context, keys []string, results []backend.Result) {
	o.do(func() { o.Backend.Get(context.Background(), keys, results) })
}

func (o outside) Apply(_ context.Context, ops []backend.Op) (errs []error) {
	o.do(func() { errs = o.Backend.Apply(context.Background(), ops) })
	return errs
}

// ageByHalf makes a sliding entry look as if half its idle time had passed.
func ageByHalf(t *testing.T, b backend.Backend, key string) {
	t.Helper()
	var e entry.Entry
	check(t, e.Decode(key, stored(t, b, key).Value))
	e.Deadline -= e.Idle / 2
	value, err := e.Encode(key)
	check(t, err)
	plant(t, b, key, value)
}
