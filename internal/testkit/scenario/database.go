package scenario

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

func strugglingDatabase() []Scenario {
	return slices.Concat(
		throughBoth("reads recover from hung queries about as soon as with no cache", queriesHangForASecond),
		throughBoth("one hung query of a hot key fails few reads", oneQueryHangs),
		through(Load, "a query slower than every caller is still cached", slowQuery),
		throughBoth("stale-if-error spares a failing database", staleIfErrorBacksOff),
	)
}

func queriesHangForASecond(r *Run) {
	trouble := sized(r, 100*time.Millisecond, time.Second)
	lastFailure := func(service func(query readFunc) readFunc) time.Duration {
		db, recovers, random := database{takes: 5 * time.Millisecond}, time.Now().Add(trouble), rand.New(rand.NewPCG(1, 1))
		callers := traffic{
			every: 4 * time.Millisecond, lasts: 5 * trouble, patience: 500 * time.Millisecond,
			key: func(int) string { return strconv.Itoa(random.IntN(200)) },
		}
		failures := callers.failures(r, service(func(ctx context.Context, key string) (string, error) {
			if time.Now().Before(recovers) {
				return hang(ctx)
			}
			return db.load(ctx, key)
		}))
		return slices.Max(append(failures, 0))
	}
	uncached := lastFailure(func(query readFunc) readFunc { return query })
	var c *reader
	cached := lastFailure(func(query readFunc) readFunc {
		c = r.newReader(options{Loader: query})
		return c.read
	})
	atLeast(r, "with no cache, the last read to fail began at", uncached, trouble*9/10)
	atMost(r, "with the cache, it began at", cached, uncached+time.Second)
	c.awaitCached("0")
}

func oneQueryHangs(r *Run) {
	db := database{takes: 5 * time.Millisecond}
	var hasHung atomic.Bool
	c := r.newReader(options{Loader: func(ctx context.Context, key string) (string, error) {
		if !hasHung.Swap(true) {
			return hang(ctx)
		}
		return db.load(ctx, key)
	}})
	callers := traffic{every: 10 * time.Millisecond, lasts: sized(r, 1500*time.Millisecond, 30*time.Second), patience: 300 * time.Millisecond, key: hotKey}
	failed := len(callers.failures(r, c.read))
	atMost(r, "percent of reads that failed", 100*float64(failed)/float64(callers.callers()), 9.9)
	c.awaitCached("hot")
}

func slowQuery(r *Run) {
	db := database{takes: sized(r, 400*time.Millisecond, 4*time.Second)}
	c := r.newReader(options{Loader: db.load})
	callers := traffic{every: 20 * time.Millisecond, lasts: db.takes * 3 / 2, patience: 100 * time.Millisecond, key: hotKey}
	atMost(r, "the last read to fail began at", slices.Max(append(callers.failures(r, c.read), 0)), db.takes)
	c.awaitCached("hot")
	atMost(r, "loads", db.queries.Load(), 4)
}

func staleIfErrorBacksOff(r *Run) {
	const lifetime = 500 * time.Millisecond
	db := database{takes: 25 * time.Millisecond}
	c := r.newReader(options{Loader: db.load, TTL: ttl.For(lifetime).WithStaleIfError(time.Hour)})
	c.awaitCached("a")
	db.failing.Store(true)
	time.Sleep(lifetime + time.Millisecond)
	db.queries.Store(0)
	slow := 0
	for range 40 {
		ctx, stale := aside.TrackStale(r.Context())
		if timed(func() { c.wantRow(ctx, "a", "a") }) >= db.takes {
			slow++
		}
		equal(r, "the row is marked as stale", stale(), true)
	}
	atMost(r, "queries for 40 reads", db.queries.Load(), 3)
	atMost(r, "reads that waited", slow, 3)

	db.rows.Store("a", "new")
	db.failing.Store(false)
	c.awaitRow("a", "new")
}
