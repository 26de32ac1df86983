package scenario

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/aside"
)

// cycleEndsWithin bounds reads whose loads wait for each other.
const cycleEndsWithin = 4 * time.Second

// cycles is about loaders that wait for each other's loads and slots.
func cycles() []Scenario {
	return slices.Concat(
		inOneProcessAndTwo("loaders that need each other's key end in ErrCycle", trueCycle),
		inOneProcessAndTwo("batches that wait for each other succeed if no key needs itself", crossedBatches),
		inOneProcessAndTwo("two chains that cross at every depth succeed with one slot", crossedChains),
		throughBoth("a loader joins a load that needs its slot", func(r *Run) { joinedLoadNeedsTheSlot(r, false) }),
		throughBoth("a nested loader joins a load that needs its slot", func(r *Run) { joinedLoadNeedsTheSlot(r, true) }),
		throughBoth("a hung query that many pages read is retried as a plain one is", hungInnerQuery),
	)
}

func inOneProcessAndTwo(name string, play func(r *Run, processes int)) []Scenario {
	return slices.Concat(
		throughBoth(name+", in one process", func(r *Run) { play(r, 1) }),
		throughBoth(name+", in two processes", func(r *Run) { play(r, 2) }),
	)
}

// crossedCaches gives each process two Caches of one slot, whose loaders read each other.
// It returns the first Cache of the first process, and the second of the last.
func crossedCaches(r *Run, processes int, loadersFor func(other func() *reader) options) [2]*reader {
	pairs := make([][2]*reader, processes)
	for p := range pairs {
		b := r.open()
		for i := range 2 {
			o := loadersFor(func() *reader { return pairs[p][1-i] })
			o.Name, o.MaxLoads = strconv.Itoa(i), 1
			pairs[p][i] = r.readerOn(b, o)
		}
	}
	return [2]*reader{pairs[0][0], pairs[processes-1][1]}
}

func bothEndSoon(r *Run, read func(i int)) {
	r.Helper()
	atMost(r, "both reads took", timed(func() { together(2, read) }), cycleEndsWithin)
}

func trueCycle(r *Run, processes int) {
	meet := barrier(2)
	caches := crossedCaches(r, processes, func(other func() *reader) options {
		return options{Loader: func(ctx context.Context, key string) (string, error) {
			meet()
			return other().read(ctx, key)
		}}
	})
	bothEndSoon(r, func(i int) {
		_, err := caches[i].read(r.Context(), "root")
		r.is(err, aside.ErrCycle)
	})
}

// In crossedBatches each root needs only the other Cache's leaf, but that is in one batch
// with the other root.
func crossedBatches(r *Run, processes int) {
	var db database
	meet := barrier(2)
	caches := crossedCaches(r, processes, func(other func() *reader) options {
		return options{BatchLoader: func(ctx context.Context, keys []string) (map[string]string, error) {
			if slices.Contains(keys, "root") {
				meet()
				if _, err := other().readMany(ctx, []string{"leaf"}); err != nil {
					return nil, err
				}
			}
			return db.loadMany(ctx, keys)
		}}
	})
	bothEndSoon(r, func(i int) { caches[i].wantRows(r.Context(), []string{"root", "leaf"}, db.row) })
}

func crossedChains(r *Run, processes int) {
	meet := barrier(2)
	caches := crossedCaches(r, processes, func(other func() *reader) options {
		return options{Loader: func(ctx context.Context, key string) (string, error) {
			if len(key) == 1 {
				return key, nil
			}
			meet()
			rest, err := other().read(ctx, key[1:])
			return key[:1] + rest, err
		}}
	})
	bothEndSoon(r, func(i int) { caches[i].wantRow(r.Context(), "abcde", "abcde") })
}

func joinedLoadNeedsTheSlot(r *Run, nested bool) {
	b, meet := r.open(), barrier(2)
	var users, teams *reader
	users = r.readerOn(b, options{Name: "user", MaxLoads: 1, Loader: func(ctx context.Context, key string) (string, error) {
		if key == "owner" {
			return key, nil
		}
		meet()
		return teams.read(ctx, "team")
	}})
	teams = r.readerOn(b, options{Name: "team", MaxLoads: 1, Loader: func(ctx context.Context, _ string) (string, error) {
		meet()
		return users.read(ctx, "owner")
	}})
	first := users
	if nested { // the member and the owner are then loaded at the same depth
		first = r.readerOn(b, options{Name: "page", MaxLoads: 1, Loader: users.read})
	}
	bothEndSoon(r, func(i int) {
		if i == 0 {
			first.wantRow(r.Context(), "member", "owner")
		} else {
			teams.wantRow(r.Context(), "team", "owner")
		}
	})
}

func hungInnerQuery(r *Run) {
	b := r.open()
	hangsOnce := func(name string) (*reader, *database) {
		db := &database{takes: 5 * time.Millisecond}
		var hasHung atomic.Bool
		return r.readerOn(b, options{Name: name, Loader: func(ctx context.Context, key string) (string, error) {
			if !hasHung.Swap(true) {
				return hang(ctx)
			}
			return db.load(ctx, key)
		}}), db
	}
	callers := traffic{every: 10 * time.Millisecond, lasts: sized(r, 1500*time.Millisecond, 10*time.Second), patience: 300 * time.Millisecond, key: hotKey}
	plain, _ := hangsOnce("plain")
	plainFailures := callers.failures(r, plain.read)

	inner, db := hangsOnce("inner")
	pages := r.readerOn(b, options{Name: "page", Loader: func(ctx context.Context, key string) (string, error) {
		_, err := inner.read(ctx, "hot")
		return key, err
	}})
	callers.key = strconv.Itoa
	failures := callers.failures(r, pages.read)

	r.Logf("failed reads: %d plain ones, %d of pages", len(plainFailures), len(failures))
	atMost(r, "the last read of a page to fail began at", slices.Max(append(failures, 0)), slices.Max(append(plainFailures, 0))+time.Second)
	atMost(r, "queries beside the hung one", db.queries.Load(), 2)
	pages.awaitCached("0")
}
