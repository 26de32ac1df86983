package aside_test

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func processes(t *testing.T, s *site, n int, o options) (caches []*cache) {
	for range n {
		caches = append(caches, newCache(t, s, o))
	}
	return caches
}

func TestManyCallersInManyProcessesLoadOnce(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, caches := &database{}, processes(t, s, 4, options{Tags: tagAll})
		together(64, func(i int) {
			got, err := caches[i%4].Get(t.Context(), "a", db.slow(20*time.Millisecond))
			equal(t, fmt.Sprint(err), got, "a")
		})
		db.wantQueries(t, 1)
	})
}

func TestAWaiterWakesWithinATenthOfTheLoadTime(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		caches := processes(t, s, 2, options{})
		for _, takes := range []time.Duration{5 * time.Millisecond, 300 * time.Millisecond, 5 * time.Second, 25 * time.Second} {
			db, start := &database{}, time.Now()
			together(2, func(i int) { _, _ = caches[i].Get(t.Context(), takes.String(), db.slow(takes)) })
			if db.wantQueries(t, 1); time.Since(start) > takes+takes/10+time.Millisecond {
				t.Errorf("a load of %v woke its waiter after %v", takes, time.Since(start))
			}
		}
	})
}

func TestTheFirstCallerMayLeave(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, resume := &database{}, make(chan struct{})
		first, cancel := context.WithCancel(t.Context())
		c := newCache(t, s, options{Loader: func(ctx context.Context, _ string) (string, error) {
			cancel()
			<-resume
			return "first", ctx.Err()
		}})
		is(t, errOf(c.Load(first, "a")), context.Canceled)
		together(5, func(i int) {
			if i > 0 {
				db.wantRow(t, c, "a", "first")
				return
			}
			testserver.Eventually(t, "all wait", func() bool { return c.Stats().Misses == 5 })
			close(resume)
		})
	})
}

func TestALoaderThatPanicsExitsOrHangsFailsItsWaitersAndRecovers(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		faults := map[string]func(){"boom": func() { panic("boom") }, "Goexit": runtime.Goexit, "hang": func() { <-t.Context().Done() }}
		faulty := func(_ context.Context, key string) (string, error) {
			time.Sleep(5 * time.Millisecond)
			faults[key]()
			return "late", nil
		}
		db, c := &database{}, newCache(t, s, options{Loader: faulty})
		says(t, errOf(c.Get(t.Context(), "boom", faulty)), "boom")
		for _, key := range []string{"boom", "Goexit"} {
			together(4, func(int) {
				_, err := c.Load(t.Context(), key)
				says(t, err, key)
				says(t, err, "load_test.go")
			})
			db.wantRow(t, c, key, key)
		}
		hasty := newCache(t, s, options{Loader: faulty, LoadTimeout: 50 * time.Millisecond})
		is(t, errOf(hasty.Load(t.Context(), "hang")), context.DeadlineExceeded)
		equal(t, "a lease is left", stored(t, s.Open(), c.ServerKey("hang")).Found, false)
		db.wantRow(t, c, "hang", "hang")
	})
}

func TestACycleOfLoadersIsAnError(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		c := newCache(t, s, options{MaxLoads: 2})
		var load loader
		load = func(ctx context.Context, key string) (string, error) {
			return c.Get(ctx, map[string]string{"self": "self", "a": "b", "b": "a"}[key], load)
		}
		together(3, func(i int) { is(t, errOf(c.Get(t.Context(), []string{"self", "a", "b"}[i], load)), aside.ErrCycle) })
	})
}

func TestANestedReadDoesNotWaitForTheSlotOrTheKeysOfTheLoadAroundIt(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{MaxLoads: 1})
		rows, err := c.GetMany(t.Context(), []string{"outer", "sibling"}, func(ctx context.Context, _ []string) (map[string]string, error) {
			sibling, _ := c.Get(ctx, "sibling", db.load)
			inner, err := c.Get(ctx, "inner", db.load)
			return map[string]string{"outer": inner + sibling}, err
		})
		equal(t, fmt.Sprint(err), rows["outer"], "innersibling")
	})
}

func TestABatchLoadsItsOwnKeysWhileItWaitsForOthers(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, caches := &database{}, processes(t, s, 2, options{})
		finish := db.stalled(t, caches[0], "theirs")
		rows, err := caches[1].GetMany(t.Context(), []string{"theirs", "mine"}, func(ctx context.Context, keys []string) (map[string]string, error) {
			finish()
			return db.loadMany(ctx, keys)
		})
		equal(t, fmt.Sprint(err), len(rows), 2)
		db.wantQueries(t, 2)
	})
}

func TestWithAFailingLoaderNobodyWaitsForMoreThanTwoLoads(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, caches, start := &database{}, processes(t, s, 8, options{}), time.Now()
		db.failing.Store(true)
		together(8, func(i int) { is(t, errOf(caches[i].Get(t.Context(), "a", db.slow(time.Second))), errDatabase) })
		if took := time.Since(start); took > 2200*time.Millisecond {
			t.Errorf("the last waited %v", took)
		}
	})
}

func TestAFloodKeepsToTheLoadLimitAndCallersWhoLeaveCostNoLoad(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{})
		var running atomic.Int64
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		together(1000, func(i int) {
			_, _ = c.Get(ctx, fmt.Sprint(i), func(ctx context.Context, key string) (string, error) {
				defer running.Add(-1)
				equal(t, "within the limit", running.Add(1) <= 64, true)
				return db.slow(time.Second)(ctx, key)
			})
		})
		time.Sleep(time.Minute)
		synctest.Wait()
		db.wantQueries(t, 3*64)
	})
}

func TestTheGreatestLimitsMeanNoLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db := &database{}
		o := options{BatchLoader: db.loadMany, MaxBatch: math.MaxInt, MaxLoads: math.MaxInt, LoadTimeout: math.MaxInt64}
		here, there := newCache(t, s, o), newCache(t, s, o)
		time.AfterFunc(time.Second, db.stalled(t, there, "c"))
		rows, err := here.LoadMany(t.Context(), []string{"a", "b", "c", "d"})
		check(t, err)
		equal(t, "rows", len(rows), 4)
		db.wantQueries(t, 2)
	})
}

func TestASlowLoadIsNotRepeatedIfNobodyCanWaitForIt(t *testing.T) {
	for name, bypass := range map[string]func(context.Context, *cache) context.Context{
		"Bypass":    func(ctx context.Context, _ *cache) context.Context { return aside.Bypass(ctx) },
		"SetBypass": func(ctx context.Context, c *cache) context.Context { c.SetBypass(true); return ctx },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				db := &database{}
				c := newCache(t, s, options{Loader: db.slow(5 * time.Second)})
				hasty, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				is(t, errOf(c.Load(bypass(hasty, c), "k")), context.DeadlineExceeded)
				time.Sleep(time.Minute)
				db.wantQueries(t, 1)
			})
		})
	}
}
