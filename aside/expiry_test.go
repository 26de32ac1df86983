package aside_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/negative"
	"github.com/bestby-go/bestby/ttl"
)

const day = 24 * time.Hour

func TestLongLifetimesHitAndPastOnesAreNeverStored(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		policies := map[string]ttl.Policy{
			"30 days": ttl.For(30 * day).WithJitter(0), "a second more": ttl.For(30*day + time.Second).WithJitter(0), "a year": ttl.For(365 * day),
			"after 2038": ttl.Unix(1 << 32), "in 9999": ttl.Unix(253402300799), "forever": ttl.Forever(), "default": {},
			"-past": ttl.Until(time.Now().Add(-time.Second)), "-negative": ttl.For(-time.Second), "-1970": ttl.Unix(0),
		}
		db, b := &database{}, s.Open()
		c := newCache(t, s, options{TTLFor: func(key, _ string) ttl.Policy { return policies[key] }})
		for key := range policies {
			equal(t, key+" is cached", db.cached(t, c, key), key[0] != '-')
			equal(t, key+" is on the server", stored(t, b, c.ServerKey(key)).Found, key[0] != '-')
			check(t, c.Delete(t.Context(), key))
		}
	})
}

func TestAShortLifetimeIsExactAtAnyPhaseOfTheServersClock(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		b, lifetimes := s.Open(), []time.Duration{500 * time.Millisecond, time.Second}
		together(10, func(i int) {
			lifetime, key := lifetimes[i%2], fmt.Sprint(i)
			db, c := &database{}, cacheOn(t, s, b, options{TTL: ttl.For(lifetime).WithJitter(0)})
			time.Sleep(time.Duration(i) * 100 * time.Millisecond)
			start := time.Now()
			db.wantRow(t, c, key, key)
			loaded := time.Now()
			time.Sleep(time.Until(start.Add(lifetime * 8 / 10)))
			if err := errOf(c.Peek(t.Context(), key)); err != nil && time.Since(start) < lifetime-time.Millisecond {
				t.Errorf("within its %v: %v", lifetime, err)
			}
			time.Sleep(time.Until(loaded.Add(lifetime)))
			is(t, errOf(c.Peek(t.Context(), key)), aside.ErrMiss)
			testserver.Eventually(t, "the server frees it", func() bool { return !stored(t, b, c.ServerKey(key)).Found })
		})
	})
}

// In a bubble the client's clock says 2000, and the server's does not.
func TestTheServersClockDoesNotMatter(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, s *site) {
		b := outsideBubble(t, s.Open())
		synctest.Test(t, func(t *testing.T) {
			for _, lifetime := range []time.Duration{time.Hour, 29 * day, 31 * day} {
				if s.Name == "memcached" && lifetime > 30*day {
					continue // it takes these as dates, and only a day's difference is allowed for
				}
				db, key := &database{}, lifetime.String()
				c := cacheOn(t, s, b, options{TTL: ttl.For(lifetime).WithJitter(0)})
				db.wantRow(t, c, key, key)
				time.Sleep(lifetime - time.Millisecond)
				check(t, errOf(c.Peek(t.Context(), key)))
				time.Sleep(time.Millisecond)
				is(t, errOf(c.Peek(t.Context(), key)), aside.ErrMiss)
				check(t, c.Delete(t.Context(), key))
			}
		})
	})
}

func TestJitterSpreadsExpiryOverTheLastTenth(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{TTL: ttl.For(100 * time.Second)})
		live := func() (n int) {
			for i := range 200 {
				if errOf(c.Peek(t.Context(), fmt.Sprint(i))) == nil {
					n++
				}
			}
			return n
		}
		together(200, func(i int) { db.wantRow(t, c, fmt.Sprint(i), fmt.Sprint(i)) })
		time.Sleep(90*time.Second - time.Millisecond)
		equal(t, "live at 90%", live(), 200)
		time.Sleep(5 * time.Second)
		equal(t, "about half are live at 95%", live() > 40 && live() < 160, true)
		time.Sleep(5*time.Second + time.Millisecond)
		equal(t, "live at the end", live(), 0)
	})
}

func TestADeadlineCountsFromTheStartOfTheLoad(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{TTL: ttl.Daily(0, 0, 0, time.UTC)})
		time.Sleep(day - 2*time.Second)
		check(t, errOf(c.Get(t.Context(), "report", db.slow(5*time.Second))))
		is(t, errOf(c.Peek(t.Context(), "report")), aside.ErrMiss)
	})
}

func TestACallerWhoComesAfterTheDeadlineDoesNotShareAnEarlierLoad(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := newCache(t, s, options{TTL: ttl.Daily(0, 0, 0, time.UTC)})
		time.Sleep(day - 2*time.Second)
		today := func(context.Context, string) (string, error) {
			defer time.Sleep(20 * time.Second)
			return time.Now().UTC().Weekday().String(), nil
		}
		together(2, func(i int) {
			time.Sleep(time.Duration(i) * 10 * time.Second)
			got, _ := c.Get(t.Context(), "report", today)
			equal(t, "the report's day", got, []string{"Saturday", "Sunday"}[i])
		})
	})
}

func TestHowLongAnAbsenceLasts(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		for lasts, o := range map[time.Duration]options{
			time.Minute:     {},
			time.Second:     {TTL: ttl.For(time.Second)},
			5 * time.Minute: {TTL: ttl.Forever(), Negative: negative.Policy{TTL: 5 * time.Minute}},
			0:               {Negative: negative.Policy{Disabled: true}},
		} {
			db, c := &database{}, newCache(t, s, o)
			db.set("a", "")
			db.wantRow(t, c, "a", "")
			if time.Sleep(lasts - time.Millisecond); lasts > 0 {
				is(t, errOf(c.Peek(t.Context(), "a")), aside.ErrNotFound)
				time.Sleep(time.Millisecond)
			}
			is(t, errOf(c.Peek(t.Context(), "a")), aside.ErrMiss)
		}
	})
}

func TestTagsOutliveTheirEntriesAndAreThenFreed(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db := &database{}
		c := newCache(t, s, options{TTL: ttl.For(time.Minute), Tags: tagAll, TTLFor: func(string, string) ttl.Policy { return ttl.For(day).WithJitter(0) }})
		for i := range 1000 {
			db.wantRow(t, c, fmt.Sprint(i), fmt.Sprint(i))
			check(t, c.DeleteTag(t.Context(), fmt.Sprint("unused ", i)))
		}
		time.Sleep(day - time.Second)
		check(t, errOf(c.Peek(t.Context(), "0")))
		time.Sleep(day)
		equal(t, "bytes on the server", s.Open().(*backends.Process).Bytes(), 0)
	})
}

func TestTagsOnAServerExpire(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, s *site) {
		db, b := &database{}, s.Open()
		db.wantRow(t, cacheOn(t, s, b, options{TTL: ttl.For(time.Millisecond), Tags: tagAll}), "a", "a")
		testserver.Eventually(t, "the tag is freed", func() bool { return !stored(t, b, s.Namespace+":#tag:all").Found })
	})
}

func TestUnderSteadyTrafficNobodyWaitsAndOneProcessRefreshes(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		for _, size := range []int{0, 10} {
			db, key := &database{}, fmt.Sprint(size)
			caches := processes(t, s, 4, options{Loader: db.slow(300 * time.Millisecond), TTL: ttl.For(10 * time.Second).WithRefreshAhead(0.1).WithJitter(0), Local: aside.LocalOptions{Size: size}})
			db.wantRow(t, caches[0], key, key)
			together(4, func(i int) {
				for range 20*90 + 20 {
					time.Sleep(100 * time.Millisecond)
					start := time.Now()
					if _, err := caches[i].Load(t.Context(), key); err != nil || time.Since(start) > 0 {
						t.Errorf("a read took %v: %v", time.Since(start), err)
					}
				}
			})
			db.wantQueries(t, 21)
		}
	})
}

func TestADeleteDuringARefreshWins(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		o := options{Tags: tagAll, TTL: ttl.For(time.Hour).WithRefreshAhead(0.9999999)}
		db, c, writer := &database{}, newCache(t, s, o), newCache(t, s, o)
		for key, invalidate := range invalidations {
			db.wantRow(t, c, key, key)
			time.Sleep(2 * time.Millisecond)
			finish := db.stalled(t, c, key)
			db.set(key, "new")
			check(t, invalidate(t.Context(), writer, key))
			finish()
			for range 20 {
				got, _ := c.Peek(t.Context(), key)
				equal(t, "the old row is back", got == key, false)
				time.Sleep(time.Millisecond)
			}
		}
	})
}

func TestAFailedRefreshKeepsTheValueAndBacksOff(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{TTL: ttl.Hot().WithJitter(0)})
		db.wantRow(t, c, "a", "a")
		db.failing.Store(true)
		time.Sleep(9 * time.Minute)
		for range 590 {
			db.wantRow(t, c, "a", "a")
			time.Sleep(100 * time.Millisecond)
		}
		equal(t, "few retries", db.queries.Load() > 2 && db.queries.Load() < 20, true)
		time.Sleep(time.Second)
		is(t, errOf(c.Get(t.Context(), "a", db.load)), errDatabase)
	})
}

func TestStaleIfErrorIsBoundedAndVisible(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{TTL: ttl.For(time.Minute).WithJitter(0).WithStaleIfError(time.Hour)})
		read := func() string {
			ctx, stale := aside.TrackStale(t.Context())
			row, err := c.Get(ctx, "a", db.load)
			return fmt.Sprint(row, " ", stale(), " ", err)
		}
		equal(t, "fresh", read(), "a false <nil>")
		db.failing.Store(true)
		time.Sleep(time.Minute)
		equal(t, "expired", read(), "a true <nil>")
		is(t, errOf(c.Peek(t.Context(), "a")), aside.ErrMiss)
		time.Sleep(time.Hour - time.Millisecond)
		equal(t, "at the end of its grace", read(), "a true <nil>")
		time.Sleep(time.Millisecond)
		equal(t, "past it", read(), " false "+errDatabase.Error())
		equal(t, "stale serves", c.Stats().Stale, 2)
	})
}

func TestADeletedValueIsNeverServedAsStale(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		o := options{Tags: tagAll, TTL: ttl.For(time.Millisecond * 300).WithStaleIfError(time.Hour)}
		db, c, writer := &database{}, newCache(t, s, o), newCache(t, s, o)
		failing := func(context.Context, string) (string, error) { return "", errDatabase }
		for key, invalidate := range invalidations {
			db.wantRow(t, c, key, key)
			time.Sleep(300 * time.Millisecond)
			check(t, errOf(c.Get(t.Context(), key, failing)))
			time.Sleep(1100 * time.Millisecond) // the pause after a failure
			is(t, errOf(c.Get(t.Context(), key, func(context.Context, string) (string, error) {
				return "", errors.Join(errDatabase, invalidate(t.Context(), writer, key))
			})), errDatabase)
			is(t, errOf(c.Get(t.Context(), key, failing)), errDatabase)
		}
	})
}

func TestKeepWarmLoadsOnceForEachExpiryAndBacksOff(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		for every, policy := range map[time.Duration]ttl.Policy{time.Hour: ttl.For(time.Hour), 54 * time.Minute: ttl.Config()} {
			log, db, key := &testserver.Log{}, &database{}, every.String()
			caches := processes(t, s, 4, options{TTL: policy.WithJitter(0), Logger: log.Logger()})
			ctx, cancel := context.WithCancel(t.Context())
			together(5, func(i int) {
				if i < 4 {
					is(t, caches[i].KeepWarm(ctx, key, db.slow(time.Second)), context.Canceled)
					return
				}
				defer cancel()
				time.Sleep(20*every + time.Minute)
				db.wantQueries(t, 21)
				db.failing.Store(true)
				time.Sleep(2 * time.Hour)
				equal(t, "failures are logged and few", log.Count("KeepWarm") > 0 && db.queries.Load() < 700, true)
				db.failing.Store(false)
				time.Sleep(35 * time.Second)
				equal(t, "after the failure", errOf(caches[0].Peek(ctx, key)), nil)
			})
		}
	})
}
