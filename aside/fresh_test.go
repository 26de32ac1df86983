package aside_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func TestALoadThatAWriteOvertookIsNotStored(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, reader, writer := &database{}, newCache(t, s, options{Tags: tagAll}), newCache(t, s, options{Tags: tagAll})
		for way, invalidate := range invalidations {
			for _, old := range []string{"old", ""} { // an update, and an insert
				key := way + old
				db.set(key, old)
				finish := db.stalled(t, reader, key)
				db.set(key, "new")
				check(t, invalidate(t.Context(), writer, key))
				finish()
				db.wantRow(t, reader, key, "new")
			}
		}
	})
}

func TestAReadAfterAWriteDoesNotShareAnEarlierLoad(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, reader, writer := &database{}, newCache(t, s, options{Tags: tagAll}), newCache(t, s, options{Tags: tagAll})
		for key, invalidate := range invalidations {
			finish := db.stalled(t, reader, key)
			db.set(key, "new")
			check(t, invalidate(t.Context(), writer, key))
			db.wantRow(t, reader, key, "new")
			finish()
			db.wantRow(t, writer, key, "new")
		}
		db.wantQueries(t, 4)
	})
}

func TestDuringAnOutageLateCallersShareTheNextLoad(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		b, fail, _ := s.OpenBreakable()
		db, c := &database{}, cacheOn(t, s, b, options{})
		fail()
		finish := db.stalled(t, c, "a")
		db.set("a", "new")
		together(11, func(i int) {
			if i > 0 {
				db.wantRow(t, c, "a", "new")
				return
			}
			time.Sleep(time.Second)
			db.wantQueries(t, 1)
			finish()
		})
		db.wantQueries(t, 2)
	})
}

func TestATagReachesEveryCacheAndNoStore(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, one, other := &database{}, newCache(t, s, options{Tags: tagAll}), newCache(t, s, options{Name: "other", Tags: tagAll})
		store := newStore(t, s, storeOptions{Tags: func(string, int) []string { return []string{"only a"} }})
		check(t, store.Set(t.Context(), "a", 1))
		for _, c := range []*cache{one, other} {
			db.wantRow(t, c, "a", "a")
			db.wantRow(t, c, "b", "b")
		}
		check(t, newCache(t, s, options{Name: "untagged"}).DeleteTag(t.Context(), "only a"))
		db.wantRow(t, one, "a", "a") // the tag exists again, with another version
		is(t, errOf(other.Peek(t.Context(), "a")), aside.ErrMiss)
		check(t, errOf(other.Peek(t.Context(), "b")))
		wantStored(t, store, "a", 1)
	})
}

func TestATaggedHitAndADeleteTagAreOneRequestEach(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, s *site) {
		b, relay := s.OpenRelayed(backends.Patient)
		db, c := &database{}, cacheOn(t, s, b, options{Tags: tagAll})
		db.wantRow(t, c, "a", "a")
		before := relay.Requests.Load()
		db.wantRow(t, c, "a", "a")
		equal(t, "requests for a hit", relay.Requests.Load()-before, 1)
		check(t, c.DeleteTag(t.Context(), "all"))
		equal(t, "requests for DeleteTag", relay.Requests.Load()-before-1, map[string]int64{"redis": 1, "memcached": 2}[s.Name])
	})
}

func TestInvalidationMayComeBeforeTheCommit(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, reader, writer := &database{}, newCache(t, s, options{Tags: tagAll}), newCache(t, s, options{Tags: tagAll})
		for key, invalidate := range invalidations {
			db.wantRow(t, reader, key, key)
			check(t, aside.Write(t.Context(), func(ctx context.Context) error {
				check(t, aside.Write(ctx, func(ctx context.Context) error { return invalidate(ctx, writer, key) }))
				equal(t, "cached before the commit", db.cached(t, reader, key), false)
				db.set(key, "new")
				db.wantRow(t, reader, key, "new") // as it would if the writer died here
				return nil
			}))
			equal(t, "cached after Write", db.cached(t, reader, key), true)
		}
	})
}

func TestOtherWritersLeaveAHoldInPlace(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, c, other := &database{}, newCache(t, s, options{Tags: tagAll}), newCache(t, s, options{Tags: tagAll})
		for key, invalidate := range invalidations {
			check(t, aside.Write(t.Context(), func(ctx context.Context) error {
				check(t, invalidate(ctx, c, key))
				check(t, invalidate(t.Context(), other, key))
				equal(t, "cached after a plain invalidation", db.cached(t, other, key), false)
				check(t, aside.Write(t.Context(), func(ctx context.Context) error { return invalidate(ctx, other, key) }))
				equal(t, "cached after another Write", db.cached(t, other, key), false)
				return nil
			}))
			equal(t, "cached after both", db.cached(t, other, key), true)
		}
	})
}

func TestAReleaseInvalidatesEvenIfItsHoldWasEvicted(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{})
		check(t, aside.Write(t.Context(), func(ctx context.Context) error {
			check(t, c.Delete(ctx, "a"))
			plant(t, s.Open(), c.ServerKey("a"), []byte("no hold"))
			db.wantRow(t, c, "a", "a")
			db.set("a", "new")
			return nil
		}))
		db.wantRow(t, c, "a", "new")
	})
}

func TestATransactionThatReadsItsOwnWriteAndRollsBackLeavesNoTrace(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, uncommitted, c := &database{}, &database{}, newCache(t, s, options{Local: aside.LocalOptions{Size: 10, MaxAge: time.Hour}})
		db.wantRow(t, c, "cached", "cached")
		is(t, aside.Write(t.Context(), func(ctx context.Context) error {
			for _, key := range []string{"cached", "cold"} {
				uncommitted.set(key, "mine")
				got, _ := c.Get(ctx, key, uncommitted.load)
				equal(t, "inside", got, "mine")
			}
			return errDatabase
		}), errDatabase)
		db.wantRow(t, c, "cached", "cached")
		db.wantRow(t, c, "cold", "cold")
	})
}

func TestAHoldLastsAsLongAsItsWriteAndLapsesAfterAFailure(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{})
		for key, fail := range map[string]func() error{"error": func() error { return errDatabase }, "panic": func() error { panic("boom") }} {
			func() {
				defer func() { equal(t, "panicked", recover() != nil, key == "panic") }()
				is(t, aside.Write(t.Context(), func(ctx context.Context) error {
					check(t, c.Delete(ctx, key))
					time.Sleep(time.Minute)
					equal(t, "cached after a minute", db.cached(t, c, key), false)
					return fail()
				}), errDatabase)
			}()
			time.Sleep(4 * time.Second)
			equal(t, "cached while the commit may be in flight", db.cached(t, c, key), false)
			time.Sleep(2 * time.Second)
			equal(t, "cached later", db.cached(t, c, key), true)
		}
	})
}

func TestOtherWritersDoNotKeepADeadOnesHoldForEver(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{})
		is(t, aside.Write(t.Context(), func(ctx context.Context) error { return errors.Join(c.Delete(ctx, "a"), errDatabase) }), errDatabase)
		for range 11 {
			time.Sleep(time.Second)
			check(t, aside.Write(t.Context(), func(ctx context.Context) error { return c.Delete(ctx, "a") }))
		}
		equal(t, "cached", db.cached(t, c, "a"), true)
	})
}

func TestAContextThatOutlivesItsWriteIsAnOrdinaryOne(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c, leaked := &database{}, newCache(t, s, options{}), make(chan context.Context, 1)
		check(t, aside.Write(t.Context(), func(ctx context.Context) error {
			leaked <- ctx
			return nil
		}))
		check(t, c.Delete(<-leaked, "a"))
		equal(t, "cached", db.cached(t, c, "a"), true)
	})
}

func TestLoadsAreNotStoredWhileAReplicaMayLag(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, b := &database{}, s.Open()
		c := cacheOn(t, s, b, options{Tags: tagAll, ReplicaLag: 20 * time.Second})
		prompt := cacheOn(t, s, b, options{Name: "prompt"})
		for key, invalidate := range map[string]func() error{
			"key":     func() error { return c.Delete(t.Context(), "key") },
			"sibling": func() error { return prompt.DeleteTag(t.Context(), "only sibling") },
			"write": func() error {
				return aside.Write(t.Context(), func(ctx context.Context) error {
					defer time.Sleep(time.Minute)
					return c.Delete(ctx, "write")
				})
			},
		} {
			check(t, invalidate())
			time.Sleep(20*time.Second - time.Millisecond)
			equal(t, key+" is cached within the lag", db.cached(t, c, key), false)
			time.Sleep(time.Millisecond)
			equal(t, key+" is cached after it", db.cached(t, c, key), true)
		}
	})
}

func TestAFullRedisNeverKeepsTheOldValue(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"noeviction", "allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"} {
		t.Run(policy, func(t *testing.T) {
			server := testserver.StartRedis(t, "--maxmemory-policy", policy)
			db, log := &database{}, &testserver.Log{}
			c := newCache(t, backends.At(t, "redis", server.Addr), options{Tags: tagAll, Logger: log.Logger()})
			keys := make([]string, 1000)
			for i := range keys {
				keys[i] = fmt.Sprint(i)
			}
			check(t, errOf(c.GetMany(t.Context(), keys, db.loadMany)))
			var used int
			_, err := fmt.Sscanf(server.Do("info", "memory"), "# Memory\r\nused_memory:%d", &used)
			check(t, err)
			server.Do("config", "set", "maxmemory", used-250_000)
			for i, key := range keys[:60] {
				invalidate := invalidations[[]string{"by key", "by tag"}[i%2]]
				db.wantRow(t, c, key, key)
				db.set(key, "deleted")
				check(t, invalidate(t.Context(), c, key))
				db.wantRow(t, c, key, "deleted")
				db.set(keys[500+i], "held")
				check(t, aside.Write(t.Context(), func(ctx context.Context) error {
					defer db.wantRow(t, c, keys[500+i], "held")
					return invalidate(ctx, c, keys[500+i])
				}))
			}
			equal(t, "invalidations that did not land at once", log.Count("are owed"), 0)
			if policy == "noeviction" {
				server.Await(1, "errorstat_OOM", "info", "errorstats")
			} else {
				equal(t, "keys were evicted", server.Do("dbsize") != "2001", true)
			}
		})
	}
}

// Readers and writers of three processes act at random moments of synctest's time.
func TestNoScheduleGivesAStaleRead(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(r *rapid.T) {
		type step struct{ At, Takes, Process, Key, Action int }
		steps := rapid.SliceOfN(rapid.Custom(func(r *rapid.T) step {
			draw := func(n int) int { return rapid.IntRange(0, n).Draw(r, "n") }
			return step{draw(60), draw(20), draw(2), draw(1), draw(7)}
		}), 10, 60).Draw(r, "steps")
		o := aside.CacheOptions[int, int64]{
			TTL:   ttl.For(30 * time.Millisecond).WithRefreshAhead(0.5),
			Tags:  func(key int) []string { return []string{fmt.Sprint(key)} },
			Local: aside.LocalOptions{Size: rapid.IntRange(0, 2).Draw(r, "local")},
		}
		var stale atomic.Bool
		synctest.Test(t, func(t *testing.T) {
			s := backends.NewSite(t, "memory")
			caches := []*aside.Cache[int, int64]{newCache(t, s, o), newCache(t, s, o), newCache(t, s, o)}
			var rows, floors [2]atomic.Int64
			together(len(steps), func(i int) {
				st, ctx := steps[i], t.Context()
				c, takes := caches[st.Process], time.Duration(st.Takes)*time.Millisecond
				time.Sleep(time.Duration(st.At) * time.Millisecond)
				var version int64
				switch st.Action {
				case 0:
					version = rows[st.Key].Add(1)
					_ = c.Delete(ctx, st.Key)
				case 1:
					version = rows[st.Key].Add(1)
					_ = c.DeleteTag(ctx, fmt.Sprint(st.Key))
				case 2:
					_ = aside.Write(ctx, func(ctx context.Context) error {
						_ = c.Delete(ctx, st.Key)
						time.Sleep(takes)
						floors[st.Key].Store(rows[st.Key].Add(1)) // from the commit on
						time.Sleep(takes)
						return nil
					})
				default:
					floor := floors[st.Key].Load()
					got, err := c.Get(ctx, st.Key, func(context.Context, int) (int64, error) {
						defer time.Sleep(takes)
						return rows[st.Key].Load(), nil
					})
					if err != nil || got < floor {
						stale.Store(true)
					}
				}
				if version > 0 {
					floors[st.Key].Store(version)
				}
			})
		})
		if stale.Load() {
			r.Fatal("a read was stale")
		}
	})
}
