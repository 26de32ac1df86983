package aside_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func TestAnOutageIsAnsweredByTheDatabaseAndLoggedOnce(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		b, fail, heal := s.OpenBreakable()
		log, db := &testserver.Log{}, &database{}
		c := cacheOn(t, s, b, options{Logger: log.Logger(), Tags: tagAll})
		for episode := 1; episode <= 2; episode++ {
			testserver.Eventually(t, "caching resumes", func() bool { return db.cached(t, c, "a") })
			fail()
			for range 20 {
				equal(t, "cached", db.cached(t, c, "a"), false)
			}
			is(t, errOf(c.Peek(t.Context(), "a")), aside.ErrMiss, aside.ErrUnavailable)
			equal(t, "outages in the log", log.Count("level=WARN msg=\"bestby: the backend is unavailable"), episode)
			heal()
		}
		equal(t, "errors are counted", c.Stats().BackendErrors > 0, true)
	})
}

func TestASilentServerLeavesTheDatabaseItsShareOfTheDeadline(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, s *site) {
		b, relay := s.OpenRelayed(time.Hour)
		relay.Hang()
		defer relay.Refuse()
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
		defer cancel()
		check(t, errOf(cacheOn(t, s, b, options{}).Get(ctx, "a", (&database{}).load)))
	})
}

func TestAfterTheFirstTimeoutReadsDoNotAskASilentServer(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, s *site) {
		b, relay := s.OpenRelayed(250 * time.Millisecond)
		db, c := &database{}, cacheOn(t, s, b, options{})
		relay.Hang()
		for i := range 100 {
			db.wantRow(t, c, fmt.Sprint(i), fmt.Sprint(i))
		}
		equal(t, "keys that waited for the server", c.Stats().BackendErrors, 2) // the first, and the marker beside it
		relay.Heal()
		testserver.Eventually(t, "caching resumes", func() bool { return db.cached(t, c, "a") })
	})
}

func TestAnInvalidationDuringAnOutageIsOwedUntilItLands(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		b, fail, heal := s.OpenBreakable()
		log, db := &testserver.Log{}, &database{}
		o := options{Tags: tagAll, Local: aside.LocalOptions{Size: 10, MaxAge: time.Hour}}
		sibling, other := cacheOn(t, s, b, o), newCache(t, s, options{Tags: tagAll})
		o.Logger = log.Logger()
		c := cacheOn(t, s, b, o)
		keys := []string{"by key", "by tag", "in Write"}
		check(t, errOf(sibling.GetMany(t.Context(), keys, db.loadMany)))

		fail()
		for key, invalidate := range invalidations {
			db.set(key, "new")
			is(t, invalidate(t.Context(), c, key), aside.ErrPending, aside.ErrUnavailable)
		}
		check(t, aside.Write(t.Context(), func(ctx context.Context) error {
			defer db.set("in Write", "new")
			return c.Delete(ctx, "in Write")
		}))
		equal(t, "owed", c.Stats().Owed, 3)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		is(t, c.Flush(ctx), aside.ErrPending, context.DeadlineExceeded)

		heal()
		for _, key := range keys {
			db.wantRow(t, sibling, key, "new") // before the retry, most likely
		}
		check(t, c.Flush(t.Context()))
		for _, key := range keys {
			db.wantRow(t, other, key, "new")
		}
		equal(t, "log lines", log.Count("invalidations are owed"), 1)
	})
}

func TestItsOwnProcessBypassesWhatItOwes(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		b, fail, heal := s.OpenBreakable()
		db, c := &database{}, cacheOn(t, s, b, options{Tags: tagAll})
		for key, invalidate := range invalidations {
			db.wantRow(t, c, key, key)
			db.set(key, "new")
			fail()
			is(t, invalidate(t.Context(), c, key), aside.ErrPending)
			time.Sleep(time.Millisecond) // the next retry is far off
			heal()
			db.wantRow(t, c, key, "new")
			check(t, c.Flush(t.Context()))
		}
	})
}

func TestADeleteIsSentEvenIfItsContextHasEnded(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{})
		db.wantRow(t, c, "a", "a")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		check(t, c.Delete(ctx, "a"))
		equal(t, "left on the server", stored(t, s.Open(), c.ServerKey("a")).Found, false)
	})
}

func TestOverflowAndCloseReportWhatIsLost(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		b, fail, _ := s.OpenBreakable()
		c := cacheOn(t, s, b, aside.CacheOptions[int, int]{})
		keys := make([]int, 250_007)
		for i := range keys {
			keys[i] = i
		}
		fail()
		is(t, c.Delete(t.Context(), keys...), aside.ErrPending, aside.ErrLost)
		equal(t, "owed and lost", fmt.Sprint(c.Stats().Owed, c.Stats().Lost), "250000 7")
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		err := c.Close(ctx)
		is(t, err, aside.ErrPending, aside.ErrLost)
		says(t, err, "250007")
	})
}

func TestCloseDoesNotWaitForAClosedBackend(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := newCache(t, s, options{})
		check(t, s.Open().(io.Closer).Close())
		is(t, c.Delete(t.Context(), "a"), aside.ErrPending)
		is(t, c.Close(context.Background()), aside.ErrLost)
	})
}

// choosy has a timeout, and fails the reads of one key.
type choosy struct {
	backend.Backend
	bad string
}

func (choosy) Timeout() time.Duration { return 250 * time.Millisecond }

func (c choosy) Get(ctx context.Context, keys []string, results []backend.Result) {
	if c.Backend.Get(ctx, keys, results); slices.Contains(keys, c.bad) {
		results[slices.Index(keys, c.bad)].Err = os.ErrDeadlineExceeded
	}
}

func TestOneKeyThatNeverArrivesDoesNotKeepTheBreakerOpen(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, cacheOn(t, s, choosy{s.Open(), s.Namespace + ":row:huge"}, options{})
		db.wantRow(t, c, "huge", "huge")
		time.Sleep(time.Millisecond)
		equal(t, "another key is cached", db.cached(t, c, "small"), true)
	})
}

func TestAServerThatPausesWritesLeavesTheDatabaseItsShare(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	c := newCache(t, backends.At(t, "redis", server.Addr), options{Tags: tagAll})
	server.Do("client", "pause", 60_000, "write")
	defer server.Do("client", "unpause")
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	check(t, errOf(c.Get(ctx, "a", (&database{}).load)))
}

func TestWhenLeasesAreRefusedAKeyLoadsOneAtATime(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, cacheOn(t, s, backends.Owned(memory.New(memory.WithMaxBytes(1)))(t), options{})
		together(40, func(i int) {
			time.Sleep(time.Duration(i) * time.Millisecond)
			equal(t, "Get", errOf(c.Get(t.Context(), "a", db.slow(time.Second))), nil)
		})
		db.wantQueries(t, 2)
	})
}

func TestFlushAndCloseReportAClearThatHasNotLanded(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		b, fail, heal := s.OpenBreakable()
		db, c, other := &database{}, cacheOn(t, s, b, options{}), newCache(t, s, options{})
		db.wantRow(t, other, "a", "a")
		db.set("a", "new")
		fail()
		is(t, c.Clear(t.Context()), aside.ErrPending)
		heal()
		check(t, c.Flush(t.Context()))
		db.wantRow(t, other, "a", "new")

		fail()
		is(t, c.Clear(t.Context()), aside.ErrPending)
		is(t, c.Close(t.Context()), aside.ErrPending, aside.ErrLost)
	})
}

func TestAClearThatCanNeverLandIsReportedAndHoldsUpNobody(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		b, fail, _ := s.OpenBreakable()
		overtaken, orphaned := cacheOn(t, s, b, options{}), cacheOn(t, s, b, options{Name: "orphaned"})
		fail()
		is(t, overtaken.Clear(t.Context()), aside.ErrPending)
		together(2, func(i int) {
			time.Sleep(time.Duration(i) * time.Second)
			is(t, []func(context.Context) error{overtaken.Flush, overtaken.Close}[i](t.Context()), aside.ErrLost)
		})

		check(t, b.(io.Closer).Close())
		is(t, orphaned.Clear(t.Context()), aside.ErrPending)
		is(t, orphaned.Close(t.Context()), aside.ErrLost)
	})
}

// slowMarkers never answers for a marker.
type slowMarkers struct {
	backend.Backend
	slow *atomic.Bool
}

func (slowMarkers) Timeout() time.Duration { return time.Minute }

func (s slowMarkers) Get(ctx context.Context, keys []string, results []backend.Result) {
	s.Backend.Get(ctx, keys, results)
	for i, key := range keys {
		if strings.HasSuffix(key, "#clear") && s.slow.Load() {
			<-ctx.Done()
			results[i] = backend.Result{Err: ctx.Err()}
		}
	}
}

func TestACallerWithNoTimeForTheMarkerGetsNoClearedEntry(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		for _, local := range []aside.LocalOptions{{}, {Size: 10, MaxAge: time.Hour}} {
			db, b := &database{}, slowMarkers{s.Open(), &atomic.Bool{}}
			o := options{Name: fmt.Sprint("row", local.Size), Local: local}
			c := cacheOn(t, s, b, o)
			db.wantRow(t, c, "a", "a")
			db.set("a", "new")
			check(t, newCache(t, s, options{Name: o.Name}).Clear(t.Context()))
			b.slow.Store(true)
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			got, _ := c.Get(ctx, "a", db.load)
			cancel()
			equal(t, "the row", got, "new")
		}
	})
}
