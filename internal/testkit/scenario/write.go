package scenario

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func writes() []Scenario {
	return slices.Concat(
		through(Load, "overlapping Writes on one key cost about as much as on distinct keys", func(r *Run) {
			overlappingWrites(r, func(ctx context.Context, c *reader, key string) error { return c.Delete(ctx, key) })
		}),
		through(Load, "overlapping Writes on one tag cost about as much as on distinct tags", func(r *Run) {
			overlappingWrites(r, func(ctx context.Context, c *reader, tag string) error { return c.DeleteTag(ctx, tag) })
		}),
		throughBoth("a hung backend does not let the hold on a healthy one lapse", hungAndHealthy),
		throughBoth("RolledBack ends the holds at once", rolledBack),
	)
}

func overlappingWrites(r *Run, invalidate func(context.Context, *reader, string) error) {
	var db database
	var written atomic.Int64
	var processes [4]*reader
	for i := range processes {
		processes[i] = r.readerOn(metered{r.open(), &written}, options{Loader: db.load, Tags: func(key string) []string { return []string{key} }})
	}
	writers, rounds := sized(r, 100, 1000), 1
	if r.Timed && !r.simulated() {
		rounds = 9
	}
	cost := func(key func(int) string) (median time.Duration, bytes int64) {
		written.Store(0)
		times := make([]time.Duration, rounds)
		for round := range times {
			meet := barrier(int64(writers))
			times[round] = timed(func() {
				together(writers, func(i int) {
					r.is(aside.Write(r.Context(), func(ctx context.Context) error {
						defer meet()
						return invalidate(ctx, processes[i%len(processes)], key(i))
					}), nil)
				})
			})
		}
		slices.Sort(times)
		return times[rounds/2], written.Load() / int64(rounds)
	}
	distinctTime, distinctBytes := cost(strconv.Itoa)
	sharedTime, sharedBytes := cost(hotKey)
	r.Logf("distinct: %v and %d bytes written; shared: %v", distinctTime, distinctBytes, sharedTime)
	atMost(r, "bytes written when shared", sharedBytes, 3*distinctBytes)
	if !r.simulated() { // a simulated server does any amount of work in no time
		atMost(r, "time when shared", sharedTime, 3*distinctTime)
	}
	processes[0].wantRow(r.Context(), "hot", "hot")
	equal(r, "the key is cached after the last Write", processes[1].holds("hot"), true)
}

func hungAndHealthy(r *Run) {
	var db database
	b, hang, heal := r.openHangable(backends.Patient)
	hung := r.readerOn(b, options{Name: "other"})
	healthy, watcher := r.newReader(options{}), r.newReader(options{Loader: db.load})
	r.check(aside.Write(r.Context(), func(ctx context.Context) error {
		r.check(hung.Delete(ctx, "a"))
		r.check(healthy.Delete(ctx, "a"))
		hang()
		defer heal()
		for start := time.Now(); time.Since(start) < sized(r, 200*time.Millisecond, 12*time.Second); time.Sleep(100 * time.Millisecond) {
			if watcher.wantRow(r.Context(), "a", "a"); watcher.holds("a") {
				r.Fatalf("the hold lapsed after %v, and the old row was cached", time.Since(start))
			}
		}
		db.rows.Store("a", "new")
		return nil
	}))
	watcher.wantRow(r.Context(), "a", "new")
}

func rolledBack(r *Run) {
	var db database
	writer, other := r.newReader(options{}), r.newReader(options{Loader: db.load})
	cachedAfter := func(key string, failure error) bool {
		r.is(aside.Write(r.Context(), func(ctx context.Context) error {
			r.check(writer.Delete(ctx, key))
			return failure
		}), errDatabase)
		other.wantRow(r.Context(), key, key)
		return other.holds(key)
	}
	equal(r, "cached after a rollback", cachedAfter("a", aside.RolledBack(errDatabase)), true)
	if r.Timed {
		equal(r, "cached after any other error", cachedAfter("b", errDatabase), false)
	}
	r.is(aside.RolledBack(nil), nil)
}
