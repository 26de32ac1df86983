package aside_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// eachInBubble runs test on each backend in synctest's time, with two processes. The
// servers keep their own time, and announce nothing.
func eachInBubble(t *testing.T, test func(t *testing.T, s *site, here, there backend.Backend)) {
	backends.Each(t, func(t *testing.T, s *site) {
		if s.Name == "memory" {
			synctest.Test(t, func(t *testing.T) {
				s := backends.NewSite(t, s.Name)
				test(t, s, s.Open(), s.Open())
			})
			return
		}
		here, there := outsideBubble(t, s.Open()), outsideBubble(t, s.Open())
		synctest.Test(t, func(t *testing.T) { test(t, s, here, there) })
	})
}

// A reading is one of the ways to read a key of a Cache whose Loader is load.
type reading func(ctx context.Context, c *cache, key string, load loader) (string, error)

func byGet(ctx context.Context, c *cache, key string, load loader) (string, error) {
	return c.Get(ctx, key, load)
}

func byLoad(ctx context.Context, c *cache, key string, _ loader) (string, error) {
	return c.Load(ctx, key)
}

func eachReading(t *testing.T, test func(*testing.T, *site, reading)) {
	t.Parallel()
	for name, via := range map[string]reading{"Get": byGet, "Load": byLoad} {
		t.Run(name, func(t *testing.T) {
			backends.Each(t, func(t *testing.T, s *site) { test(t, s, via) })
		})
	}
}

// A level is a Cache with its loader.
type level struct {
	*cache
	via   reading
	load  loader
	loads atomic.Int64
}

func newLevel(t *testing.T, s *site, b backend.Backend, via reading, o options) *level {
	l, load := &level{via: via}, o.Loader
	l.load = func(ctx context.Context, key string) (string, error) {
		l.loads.Add(1)
		return load(ctx, key)
	}
	o.Loader = l.load
	l.cache = cacheOn(t, s, b, o)
	return l
}

func (l *level) read(ctx context.Context, key string) (string, error) {
	return l.via(ctx, l.cache, key, l.load)
}

// join is a loader that reads each of the words of its key from l. An absent one is "-".
func (l *level) join(ctx context.Context, key string) (string, error) {
	words := strings.Fields(key)
	for i, word := range words {
		row, err := l.read(ctx, word)
		if errors.Is(err, aside.ErrNotFound) {
			row = "-"
		} else if err != nil {
			return "", err
		}
		words[i] = row
	}
	return strings.Join(words, " "), nil
}

func (l *level) want(t *testing.T, key, want string) {
	t.Helper()
	if got, err := l.read(t.Context(), key); got != want || err != nil {
		t.Errorf("read %.40q: got %.40q, %v; want %.40q", key, got, err, want)
	}
}

func (l *level) wantLoads(t *testing.T, want int) {
	t.Helper()
	equal(t, "loads", int(l.loads.Load()), want)
}

func (l *level) wantMiss(t *testing.T, key string) {
	t.Helper()
	is(t, errOf(l.Peek(t.Context(), key)), aside.ErrMiss)
}

// tower is one process's three Caches. A page is built from an order, and an order
// from the rows that its key lists.
type tower struct{ rows, orders, pages *level }

// newTower gives rowOptions to the rows, and their local tier to all three.
func newTower(t *testing.T, s *site, b backend.Backend, via reading, db *database, rowOptions options) (w tower) {
	rowOptions.Loader, rowOptions.Tags = db.load, tagAll
	w.rows = newLevel(t, s, b, via, rowOptions)
	w.orders = newLevel(t, s, b, via, options{Name: "order", Loader: w.rows.join, Local: rowOptions.Local})
	w.pages = newLevel(t, s, b, via, options{Name: "page", Loader: w.orders.read, Local: rowOptions.Local})
	return w
}

// counting counts the calls of a backend, each of which is one round trip.
type counting struct {
	backend.Backend
	gets, applies atomic.Int64
}

type calls struct{ gets, applies int64 }

func (c *counting) Get(ctx context.Context, keys []string, results []backend.Result) {
	c.gets.Add(1)
	c.Backend.Get(ctx, keys, results)
}

func (c *counting) Apply(ctx context.Context, ops []backend.Op) []error {
	c.applies.Add(1)
	return c.Backend.Apply(ctx, ops)
}

func (c *counting) during(f func()) calls {
	gets, applies := c.gets.Load(), c.applies.Load()
	f()
	return calls{gets: c.gets.Load() - gets, applies: c.applies.Load() - applies}
}

// racing returns a loader that runs write once, after its nth load has read its rows.
func racing(load loader, nth int64, write func()) loader {
	var loads atomic.Int64
	return func(ctx context.Context, key string) (string, error) {
		row, err := load(ctx, key)
		if loads.Add(1) == nth {
			write()
		}
		return row, err
	}
}
