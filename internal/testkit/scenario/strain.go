package scenario

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"
)

// A Pool runs a query that takes some time, on one of a few connections.
type Pool func(ctx context.Context, takes time.Duration) error

// OpenPool returns a Pool with so many connections of its own.
type OpenPool func(r *Run, connections int) Pool

const poolSize = 20

func strain() []Scenario { return Strain(simulatedPool) }

// Strain returns the scenarios in which loaders read a Cache while the database is slow.
// All has them with a simulated database.
func Strain(open OpenPool) []Scenario {
	return slices.Concat(
		throughBoth("pages that join rows in turn outlast a slowdown", func(r *Run) { slowdown(r, open, false) }),
		throughBoth("pages that join rows at once outlast a slowdown", func(r *Run) { slowdown(r, open, true) }),
		throughBoth("a slow entry that every page reads is loaded once", func(r *Run) { slowSharedEntry(r, open(r, poolSize)) }),
	)
}

func simulatedPool(_ *Run, connections int) Pool {
	busy := make(chan struct{}, connections)
	return func(ctx context.Context, takes time.Duration) error {
		select {
		case busy <- struct{}{}:
			defer func() { <-busy }()
			return sleep(ctx, takes)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

type readManyFunc = func(context.Context, []string) (map[string]string, error)

// inTurn reads one key after another.
func inTurn(read readFunc) readManyFunc {
	return func(ctx context.Context, keys []string) (rows map[string]string, err error) {
		rows = map[string]string{}
		for _, key := range keys {
			if rows[key], err = read(ctx, key); err != nil {
				return nil, err
			}
		}
		return rows, nil
	}
}

// sideBySide reads all keys at once, each with a query of its own.
func sideBySide(read readFunc) readManyFunc {
	return func(ctx context.Context, keys []string) (map[string]string, error) {
		values, errs := make([]string, len(keys)), make([]error, len(keys))
		together(len(keys), func(i int) { values[i], errs[i] = read(ctx, keys[i]) })
		rows := map[string]string{}
		for i, key := range keys {
			rows[key] = values[i]
		}
		return rows, errors.Join(errs...)
	}
}

// joinOfTen returns the loader of a page that is built from ten rows of its own.
func joinOfTen(readRows readManyFunc) readFunc {
	return func(ctx context.Context, page string) (string, error) {
		keys := numbered(10)
		for i := range keys {
			keys[i] += " of " + page
		}
		_, err := readRows(ctx, keys)
		return page, err
	}
}

// slowdown needs 8 of the 20 connections at first, and 40 while the queries are slow. The
// same pages are read with no cache meanwhile, from another pool.
func slowdown(r *Run, open OpenPool, atOnce bool) {
	slows := sized(r, 100*time.Millisecond, 2*time.Second)
	recovers := slows + sized(r, 200*time.Millisecond, 20*time.Second)
	callers := traffic{every: time.Second / 40, lasts: recovers + 3*slows, patience: time.Second, key: strconv.Itoa}

	var start time.Time
	queryOn := func(pool Pool) readFunc {
		return func(ctx context.Context, key string) (string, error) {
			if at := time.Since(start); slows <= at && at < recovers {
				return key, pool(ctx, 100*time.Millisecond)
			}
			return key, pool(ctx, 20*time.Millisecond)
		}
	}
	directQuery, query := queryOn(open(r, poolSize)), queryOn(open(r, poolSize))
	rowOptions := options{Loader: query}
	if r.Via == Get {
		rowOptions.BatchLoader = sideBySide(query) // LoadMany does that with a Loader
	}
	b := r.open()
	rows := r.readerOn(b, rowOptions)
	directPage, cachedPage := joinOfTen(inTurn(directQuery)), joinOfTen(inTurn(rows.read))
	if atOnce {
		directPage, cachedPage = joinOfTen(sideBySide(directQuery)), joinOfTen(rows.readMany)
	}
	pages := r.readerOn(b, options{Name: "page", Loader: cachedPage})

	services := []readFunc{directPage, pages.read}
	var failures [2][]time.Duration
	start = time.Now()
	together(len(services), func(i int) { failures[i] = callers.failures(r, services[i]) })
	direct, cached := failures[0], failures[1]

	successesWhileSlow := func(failures []time.Duration) int {
		from, _ := slices.BinarySearch(failures, slows)
		to, _ := slices.BinarySearch(failures, recovers)
		return int((recovers-slows)/callers.every) - (to - from)
	}
	lastFailure := func(failures []time.Duration) time.Duration { return slices.Max(append(failures, 0)) - recovers }
	r.Logf("with no cache: %d successes of %d, %d while slow; the last failure began %v after the recovery",
		callers.callers()-len(direct), callers.callers(), successesWhileSlow(direct), lastFailure(direct))
	atLeast(r, "successes", callers.callers()-len(cached), (callers.callers()-len(direct)+1)/2)
	if atOnce {
		atLeast(r, "successes while slow", successesWhileSlow(cached), (successesWhileSlow(direct)+1)/2)
	} else { // ten slow queries in turn take the whole deadline, so only pages that straddle the recovery succeed
		r.Log("successes while slow:", successesWhileSlow(cached))
	}
	atMost(r, "from the recovery to the start of the last read to fail", lastFailure(cached), 3*time.Second)
	pages.awaitCached("afterwards")
}

// slowSharedEntry deletes the entry that every page is built from, while ten processes
// read pages.
func slowSharedEntry(r *Run, pool Pool) {
	takes := sized(r, 200*time.Millisecond, 2*time.Second)
	var queries, turn atomic.Int64
	var shared, pages [10]*reader
	for i := range pages {
		b := r.open()
		shared[i] = r.readerOn(b, options{Name: "shared", Loader: func(ctx context.Context, key string) (string, error) {
			queries.Add(1)
			return key, pool(ctx, takes)
		}})
		pages[i] = r.readerOn(b, options{Name: "page", Loader: func(ctx context.Context, key string) (string, error) {
			if _, err := shared[i].read(ctx, "settings"); err != nil {
				return "", err
			}
			return key, pool(ctx, 5*time.Millisecond)
		}})
	}
	shared[0].awaitCached("settings")
	queries.Store(0)

	deleted := make(chan error, 1)
	time.AfterFunc(takes/2, func() { deleted <- shared[0].Delete(r.Context(), "settings") })
	random := rand.New(rand.NewPCG(1, 1))
	callers := traffic{
		every: 5 * time.Millisecond, lasts: 3 * takes, patience: 5 * time.Second,
		key: func(int) string { return strconv.Itoa(random.IntN(200)) },
	}
	failures := callers.failures(r, func(ctx context.Context, key string) (string, error) {
		return pages[turn.Add(1)%int64(len(pages))].read(ctx, key)
	})
	r.check(<-deleted)
	atMost(r, "failed reads of "+strconv.Itoa(callers.callers()), len(failures), 0)
	atMost(r, "queries for the shared entry", queries.Load(), 1)
	if r.Timed && queries.Load() == 0 {
		r.Error("got no query for the shared entry, want one after its Delete")
	}
	pages[0].awaitCached("0")
}
