package aside_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func numbers(n int) string {
	words := make([]string, n)
	for i := range words {
		words[i] = fmt.Sprint(i)
	}
	return strings.Join(words, " ")
}

func TestTwentyDependenciesCostOneMoreRoundTripAndNoneCostNothing(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, _ backend.Backend) {
		db, b := &database{}, &counting{Backend: here}
		plain := newLevel(t, s, b, byGet, options{Name: "plain", Loader: db.load})
		equal(t, "a miss", b.during(func() { plain.want(t, "a", "a") }), calls{gets: 1, applies: 2})
		w, key := newTower(t, s, b, byGet, db, options{}), numbers(20)
		w.pages.want(t, key, key)
		for _, pause := range []time.Duration{0, 0, 600 * time.Millisecond, time.Minute} {
			time.Sleep(pause) // the markers of Clear fall due
			equal(t, "a hit", b.during(func() { plain.want(t, "a", "a") }), calls{gets: 1})
			equal(t, "a hit with tags", b.during(func() { w.rows.want(t, "0", "0") }), calls{gets: 1})
			equal(t, "a hit one level up", b.during(func() { w.orders.want(t, key, key) }), calls{gets: 2})
			equal(t, "a hit two levels up", b.during(func() { w.pages.want(t, key, key) }), calls{gets: 2})
		}
	})
}

func TestAValueWithOverAThousandDependenciesIsReturnedAndLoggedButNotStored(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, b, log := &database{}, s.Open(), &testserver.Log{}
		rows := cacheOn(t, s, b, options{BatchLoader: db.loadMany})
		sums := newLevel(t, s, b, byLoad, options{Name: "sum", Logger: log.Logger(), Loader: func(ctx context.Context, key string) (string, error) {
			found, err := rows.LoadMany(ctx, strings.Fields(key))
			return fmt.Sprint(len(found)), err
		}})
		sums.want(t, numbers(1000), "1000")
		check(t, errOf(sums.Peek(t.Context(), numbers(1000))))
		sums.want(t, numbers(1001), "1001")
		sums.wantMiss(t, numbers(1001))
		equal(t, "warnings", log.Count("more than 1000"), 1)
	})
}

func TestTheBatchesOfALoaderThatReadsCachesAreKeptUnderTheLimit(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, b, keys := &database{}, s.Open(), strings.Fields(numbers(300))
		rows := cacheOn(t, s, b, options{BatchLoader: db.loadMany})
		orders := cacheOn(t, s, b, options{Name: "order", BatchLoader: func(ctx context.Context, keys []string) (map[string]string, error) {
			var parts []string
			for _, key := range keys {
				parts = append(parts, key, key+"a", key+"b", key+"c")
			}
			found, err := rows.LoadMany(ctx, parts)
			built := map[string]string{}
			for _, key := range keys {
				built[key] = found[key]
			}
			return built, err
		}})
		for range 2 { // the first batch shows that the loader reads a Cache
			check(t, errOf(orders.LoadMany(t.Context(), keys)))
		}
		check(t, errOf(orders.Peek(t.Context(), "0")))
		check(t, errOf(orders.Peek(t.Context(), "299")))
		db.set("299", "new")
		check(t, rows.Delete(t.Context(), "299"))
		check(t, errOf(orders.Peek(t.Context(), "0")))
		got, _ := orders.Load(t.Context(), "299")
		equal(t, "the order", got, "new")
	})
}

func TestReadsThatBypassTheCacheDoNotLiftTheLimitOnBatches(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, b, keys := &database{}, s.Open(), strings.Fields(numbers(100))
		rows := cacheOn(t, s, b, options{BatchLoader: db.loadMany})
		orders := cacheOn(t, s, b, options{Name: "order", BatchLoader: rows.LoadMany})
		check(t, errOf(orders.Load(t.Context(), "first")))
		for range 10 {
			check(t, errOf(orders.Load(aside.Bypass(t.Context()), "first")))
		}
		check(t, errOf(orders.LoadMany(t.Context(), keys)))
		check(t, rows.Delete(t.Context(), "99"))
		check(t, errOf(orders.Peek(t.Context(), "0")))
	})
}

func TestANestedReadWaitsForASlowLoadButACycleIsAnError(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, _ backend.Backend) {
		for key, via := range map[string]reading{"Get": byGet, "Load": byLoad} {
			db := &database{}
			w := newTower(t, s, here, via, db, options{MaxLoads: 1})
			finish := db.stalled(t, w.rows.cache, key)
			together(2, func(i int) {
				if i == 0 {
					w.pages.want(t, key+" other"+key, key+" other"+key)
					return
				}
				time.Sleep(5 * time.Second)
				finish()
			})
			db.wantQueries(t, 2)

			var hen *level
			egg := newLevel(t, s, here, via, options{Name: "egg", Loader: func(ctx context.Context, key string) (string, error) { return hen.read(ctx, key) }})
			hen = newLevel(t, s, here, via, options{Name: "hen", Loader: egg.read})
			is(t, errOf(hen.read(t.Context(), key)), aside.ErrCycle)
		}
	})
}

func TestAnEntryOnAnotherBackendEndsWithAllThatItsInnerEntryWasBuiltFrom(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, b, elsewhere := &database{}, s.Open(), backends.NewSite(t, "memory")
		leaf := cacheOn(t, s, b, options{Name: "leaf", TTL: ttl.For(time.Second), Loader: db.load})
		middle := cacheOn(t, s, b, options{Name: "middle", Loader: leaf.Load})
		outer := newCache(t, elsewhere, options{Loader: middle.Load})
		check(t, errOf(middle.Load(t.Context(), "a hit")))
		for _, key := range []string{"a hit", "a miss"} {
			check(t, errOf(outer.Load(t.Context(), key)))
			check(t, errOf(outer.Peek(t.Context(), key)))
		}
		time.Sleep(time.Second)
		is(t, errOf(outer.Peek(t.Context(), "a hit")), aside.ErrMiss)
		is(t, errOf(outer.Peek(t.Context(), "a miss")), aside.ErrMiss)
	})
}

func TestRefreshingABatchThatReadsItsOwnKeysKeepsThemCached(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var folders *cache
		folders = newCache(t, s, options{TTL: ttl.Hot().WithJitter(0), BatchLoader: func(ctx context.Context, keys []string) (map[string]string, error) {
			paths := map[string]string{"root": ""}
			if slices.Contains(keys, "child") {
				parent, err := folders.Load(ctx, "root")
				check(t, err)
				paths["child"] = parent + "/child"
			}
			maps.DeleteFunc(paths, func(key, _ string) bool { return !slices.Contains(keys, key) })
			return paths, nil
		}})
		for range 60 {
			check(t, errOf(folders.LoadMany(t.Context(), []string{"root", "child"})))
			time.Sleep(30 * time.Second)
			check(t, errOf(folders.Peek(t.Context(), "root")))
			check(t, errOf(folders.Peek(t.Context(), "child")))
		}
	})
}

func TestAnotherCallersBadKeyMakesNoValueStale(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db := &database{}
		c := newCache(t, s, options{MaxLoads: 1, TTL: ttl.For(time.Minute).WithStaleIfError(time.Hour), BatchLoader: func(ctx context.Context, keys []string) (map[string]string, error) {
			if slices.Contains(keys, "bad") {
				return nil, errDatabase
			}
			return db.loadMany(ctx, keys)
		}})
		check(t, errOf(c.Load(t.Context(), "good")))
		db.set("good", "new")
		time.Sleep(time.Minute)
		finish := db.stalled(t, c, "in the only slot")
		together(3, func(i int) {
			switch i {
			case 0:
				is(t, errOf(c.Load(t.Context(), "bad")), errDatabase)
			case 1:
				row, err := c.Load(t.Context(), "good")
				equal(t, fmt.Sprint("the row, with the error ", err), row, "new")
			default:
				time.Sleep(time.Millisecond)
				finish()
			}
		})
	})
}

func TestAGetManyThatJoinsMakesFewCallsOneAfterAnother(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, b, calls := &database{}, s.Open(), 0
		rows, orders := cacheOn(t, s, b, options{BatchLoader: db.loadMany}), cacheOn(t, s, b, options{Name: "order"})
		join := func(ctx context.Context, keys []string) (map[string]string, error) {
			calls++
			for _, part := range []string{"a", "b", "c", "d"} {
				for _, key := range keys {
					check(t, errOf(rows.Load(ctx, key+part)))
				}
			}
			return rows.LoadMany(ctx, keys)
		}
		check(t, errOf(orders.GetMany(t.Context(), []string{"first", "second"}, join)))
		calls = 0
		check(t, errOf(orders.GetMany(t.Context(), strings.Fields(numbers(200)), join)))
		equal(t, "calls of the loader", calls, 4)
		check(t, errOf(orders.Peek(t.Context(), "199")))
	})
}

func TestACycleThroughAnotherCallersRetryEndsWithinSeconds(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var c *cache
		c = newCache(t, s, options{Loader: func(ctx context.Context, key string) (string, error) {
			if key == "outer" {
				return c.Load(ctx, "inner")
			}
			time.Sleep(3 * time.Second)
			return c.Load(ctx, "outer")
		}})
		retried := false
		retry := func(ctx context.Context, _ string) (string, error) {
			retried = true
			return c.Load(ctx, "outer")
		}
		began := time.Now()
		together(3, func(i int) {
			time.Sleep(time.Duration(i) * 100 * time.Millisecond)
			switch i {
			case 0:
				is(t, errOf(c.Load(t.Context(), "outer")), aside.ErrCycle)
			case 1:
				hasty, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				is(t, errOf(c.Load(hasty, "inner")), context.DeadlineExceeded)
			default:
				time.Sleep(time.Second)
				is(t, errOf(c.Get(t.Context(), "inner", retry)), aside.ErrCycle)
			}
		})
		equal(t, "the third caller ran its loader", retried, true)
		if took := time.Since(began); took > 10*time.Second {
			t.Errorf("the reads took %v, want at most 10s", took)
		}
	})
}
