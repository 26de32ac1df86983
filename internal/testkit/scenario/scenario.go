// Package scenario holds the tests of a Cache that depend on time. Each is written
// once and run twice: package aside runs it on the memory backend in synctest's
// exact time, and package proof runs it on Redis and memcached.
package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

// Via is a way to read a Cache.
type Via string

// The ways. Each stands for its batch method too.
const (
	Get  Via = "Get"
	Load Via = "Load"
)

// Scenario is one test, for one way to read.
type Scenario struct {
	Name string
	Via  Via
	Play func(*Run)
}

// All returns the scenarios that may run in parallel.
func All() []Scenario {
	return slices.Concat(strugglingDatabase(), admission(), outages(), writes(), batches(), nesting(), loaders(),
		cycles(), composedLifetimes(), joins(), awkwardLoaders())
}

func through(via Via, name string, play func(*Run)) []Scenario {
	return []Scenario{{Name: fmt.Sprintf("%s, through %s", name, via), Via: via, Play: play}}
}

func throughBoth(name string, play func(*Run)) []Scenario {
	return slices.Concat(through(Get, name, play), through(Load, name, play))
}

// Run is one run of a scenario.
type Run struct {
	*testing.T
	Site *backends.Site
	Via  Via

	// Timed says that the clock can be trusted. If not, scenarios are brief, and
	// figures that depend on time are only logged.
	Timed bool
}

func (r *Run) simulated() bool { return r.Site.Name == "memory" }

func sized[T any](r *Run, brief, full T) T {
	if r.Timed {
		return full
	}
	return brief
}

// atMost bounds a figure that depends on time.
func atMost[T cmp.Ordered](r *Run, what string, got, bound T) {
	r.Helper()
	if r.Logf("%s: %v", what, got); r.Timed && got > bound {
		r.Errorf("%s: got %v, want at most %v", what, got, bound)
	}
}

// atLeast bounds a figure that depends on time.
func atLeast[T cmp.Ordered](r *Run, what string, got, bound T) {
	r.Helper()
	if r.Logf("%s: %v", what, got); r.Timed && got < bound {
		r.Errorf("%s: got %v, want at least %v", what, got, bound)
	}
}

func equal[T comparable](r *Run, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (r *Run) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *Run) is(err, target error) {
	r.Helper()
	if !errors.Is(err, target) {
		r.Errorf("got the error %v, want %v", err, target)
	}
}

type options = aside.CacheOptions[string, string]

// reader is a Cache that is read in the way of its Run.
type reader struct {
	*aside.Cache[string, string]
	run     *Run
	options options
}

// newReader returns the Cache of a process of its own.
func (r *Run) newReader(o options) *reader { return r.readerOn(r.open(), o) }

func (r *Run) readerOn(b backend.Backend, o options) *reader {
	r.Helper()
	o.Name, o.Namespace, o.TTL = cmp.Or(o.Name, "row"), r.Site.Namespace, cmp.Or(o.TTL, ttl.For(time.Hour))
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	given := o
	if r.Via == Get {
		given.Loader, given.BatchLoader = nil, nil
	}
	c, err := aside.NewCache(b, given)
	r.check(err)
	r.Cleanup(func() { _ = c.Close(r.Context()) })
	return &reader{Cache: c, run: r, options: o}
}

func (c *reader) read(ctx context.Context, key string) (string, error) {
	if c.run.Via == Load {
		return c.Load(ctx, key)
	}
	return c.Get(ctx, key, c.options.Loader)
}

func (c *reader) readMany(ctx context.Context, keys []string) (map[string]string, error) {
	if c.run.Via == Load {
		return c.LoadMany(ctx, keys)
	}
	return c.GetMany(ctx, keys, c.options.BatchLoader)
}

func (c *reader) wantRow(ctx context.Context, key, want string) {
	c.run.Helper()
	if got, err := c.read(ctx, key); got != want || err != nil {
		c.run.Errorf("%s(%q) = %.40q, %v; want %.40q", c.run.Via, key, got, err, want)
	}
}

func (c *reader) holds(key string) bool {
	_, err := c.Peek(c.run.Context(), key)
	return err == nil
}

// awaitCached reads key until it is cached.
func (c *reader) awaitCached(key string) {
	c.run.Helper()
	testserver.Eventually(c.run, "the row is cached", func() bool {
		_, err := c.read(c.run.Context(), key)
		return err == nil && c.holds(key)
	})
}

// awaitRow reads key until it gives want.
func (c *reader) awaitRow(key, want string) {
	c.run.Helper()
	testserver.Eventually(c.run, "the row is "+want, func() bool {
		row, _ := c.read(c.run.Context(), key)
		return row == want
	})
}
