package scenario

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

// composedLifetimes is about stale-if-error and refresh-ahead, for a page that is built
// from parts in another Cache.
func composedLifetimes() (all []Scenario) {
	for name, hasQuery := range map[string]bool{"a page": false, "a page with a query of its own": true} {
		all = slices.Concat(all,
			throughBoth(name+" is served stale when its part expires in an outage", func(r *Run) { stalePage(r, hasQuery) }),
			throughBoth(name+" is not kept as a fallback after a Delete of it or its part", func(r *Run) { deletedStalePage(r, hasQuery) }),
		)
	}
	return slices.Concat(all,
		throughBoth("a busy hot page of hot parts misses only once", func(r *Run) { hotPage(r, aside.LocalOptions{}) }),
		throughBoth("a busy hot page of hot parts misses only once with a local tier", func(r *Run) {
			hotPage(r, aside.LocalOptions{Size: 100, MaxAge: time.Minute})
		}),
		throughBoth("a page whose own query fails is refreshed at intervals", func(r *Run) { failingRefresh(r, true) }),
		throughBoth("a page whose part's query fails is refreshed at intervals", func(r *Run) { failingRefresh(r, false) }),
	)
}

// expiredParts returns Caches with stale-if-error that hold the pages of keys. Their parts
// have expired, and the database is down.
func expiredParts(r *Run, db *database, pageHasQuery bool, keys ...string) (pages, parts *reader) {
	const lifetime = 500 * time.Millisecond
	b := r.open()
	parts = r.readerOn(b, options{Name: "part", Loader: db.load, TTL: ttl.For(lifetime).WithStaleIfError(time.Hour)})
	pages = r.readerOn(b, options{Name: "page", TTL: ttl.For(time.Hour).WithStaleIfError(time.Hour), Loader: func(ctx context.Context, key string) (string, error) {
		if pageHasQuery {
			if err := db.query(ctx); err != nil {
				return "", err
			}
		}
		return parts.read(ctx, key)
	}})
	for _, key := range keys {
		pages.awaitCached(key)
	}
	db.failing.Store(true)
	time.Sleep(lifetime + time.Millisecond)
	db.queries.Store(0)
	return pages, parts
}

func (c *reader) wantStale(key string) {
	c.run.Helper()
	ctx, stale := aside.TrackStale(c.run.Context())
	c.wantRow(ctx, key, key)
	equal(c.run, "the row is marked as stale", stale(), true)
}

func stalePage(r *Run, hasQuery bool) {
	db := database{takes: 5 * time.Millisecond}
	pages, _ := expiredParts(r, &db, hasQuery, "a")
	for range 30 {
		pages.wantStale("a")
		time.Sleep(sized(r, 10*time.Millisecond, 100*time.Millisecond))
	}
	atMost(r, "queries for 30 reads in 3 s", db.queries.Load(), 5)

	db.rows.Store("a", "new")
	db.failing.Store(false)
	pages.awaitRow("a", "new")
}

func deletedStalePage(r *Run, hasQuery bool) {
	var db database
	keys := []string{"part", "page", "part, once stale", "page, once stale"}
	pages, parts := expiredParts(r, &db, hasQuery, keys...)
	for _, key := range keys {
		if strings.HasSuffix(key, "once stale") {
			pages.wantStale(key)
		}
		if strings.HasPrefix(key, "part") {
			r.check(parts.Delete(r.Context(), key))
		} else {
			r.check(pages.Delete(r.Context(), key))
		}
		// A page with no query is rightly built anew from its stale part, which was not deleted.
		isRebuilt, loads := strings.HasPrefix(key, "page") && !hasQuery, pages.Stats().Loads
		for range 2 {
			if isRebuilt {
				pages.wantStale(key)
			} else if row, err := pages.read(r.Context(), key); err == nil {
				r.Errorf("after a Delete of the %s: got %q, want the error %v", key, row, errDatabase)
			}
		}
		equal(r, "loads of the page in two reads, after a Delete of the "+key, pages.Stats().Loads-loads, 2)
	}
}

func hotPage(r *Run, local aside.LocalOptions) {
	policy, lasts, every := ttl.Hot(), time.Hour, 500*time.Millisecond
	if !r.simulated() {
		policy, lasts, every = ttl.For(2*time.Second).WithRefreshAhead(0.5), sized(r, 3*time.Second, 12*time.Second), 20*time.Millisecond
	}
	db, b, keys := database{takes: 2 * time.Millisecond}, r.open(), numbered(20)
	parts := r.readerOn(b, options{Name: "part", TTL: policy, Local: local, Loader: db.load})
	pages := r.readerOn(b, options{Name: "page", TTL: policy, Local: local, Loader: func(ctx context.Context, key string) (string, error) {
		for _, part := range keys {
			if _, err := parts.read(ctx, part); err != nil {
				return "", err
			}
		}
		return key, nil
	}})
	for end := time.Now().Add(lasts); time.Now().Before(end); time.Sleep(every) {
		pages.wantRow(r.Context(), "home", "home")
	}
	atMost(r, "misses after the first", pages.Stats().Misses-1, 0)
	if r.simulated() { // each part needs about seven loads in the hour
		atMost(r, "queries", db.queries.Load(), 8*20)
		atMost(r, "loads of the page", pages.Stats().Loads, 8*20)
	}
}

func failingRefresh(r *Run, pageFails bool) {
	const lifetime, due = time.Hour, 500 * time.Millisecond
	var pageDB, partDB database
	b := r.open()
	parts := r.readerOn(b, options{Name: "part", Loader: partDB.load, TTL: ttl.For(lifetime).WithJitter(0).WithRefreshAhead(1 - due.Seconds()/lifetime.Seconds())})
	pages := r.readerOn(b, options{Name: "page", TTL: ttl.Hot(), Loader: func(ctx context.Context, key string) (string, error) {
		if err := pageDB.query(ctx); err != nil {
			return "", err
		}
		return parts.read(ctx, key)
	}})
	pages.awaitCached("hot")
	pageDB.failing.Store(pageFails)
	partDB.failing.Store(!pageFails)
	pageDB.queries.Store(0)
	time.Sleep(due + 10*time.Millisecond)

	callers := traffic{every: 10 * time.Millisecond, lasts: sized(r, 500*time.Millisecond, 10*time.Second), patience: time.Second, key: hotKey}
	atMost(r, "failed reads", len(callers.failures(r, pages.read)), 0)
	atLeast(r, "refreshes of the page", pageDB.queries.Load(), 1)
	atMost(r, "refreshes of the page in 10 s", pageDB.queries.Load(), 11)
}
