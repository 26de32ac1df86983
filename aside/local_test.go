package aside_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func withLocal() options {
	return options{Tags: tagAll, Local: aside.LocalOptions{Size: 100, MaxAge: time.Hour}}
}

// makeLocal reads key until the local tier answers.
func (db *database) makeLocal(t *testing.T, c *cache, key string) {
	t.Helper()
	before := c.Stats().LocalHits
	testserver.Eventually(t, key+" is local", func() bool {
		db.wantRow(t, c, key, db.row(key))
		return c.Stats().LocalHits > before
	})
}

func (db *database) awaitRow(t *testing.T, c *cache, key string) {
	t.Helper()
	testserver.Eventually(t, key+" is current", func() bool {
		got, _ := c.Get(t.Context(), key, db.load)
		return got == db.row(key)
	})
}

func TestTheDeletingProcessForgetsAtOnce(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, b := &database{}, s.Open()
		c, sibling := cacheOn(t, s, b, withLocal()), cacheOn(t, s, b, options{Tags: tagAll})
		for key, invalidate := range invalidations {
			for i, row := range []string{"", "new", ""} {
				db.makeLocal(t, c, key)
				db.set(key, row)
				check(t, invalidate(t.Context(), []*cache{c, sibling}[i%2], key))
				rows, _ := c.GetMany(t.Context(), []string{key, "other"}, db.loadMany)
				equal(t, key, rows[key], row)
			}
		}
	})
}

func TestAWriterWithNoLocalTierStillNotifies(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *redis.UniversalOptions{
		"standalone": func(t *testing.T) *redis.UniversalOptions {
			return &redis.UniversalOptions{Addrs: []string{testserver.Redis(t)}}
		},
		"Sentinel": func(t *testing.T) *redis.UniversalOptions {
			return &redis.UniversalOptions{Addrs: []string{testserver.StartSentinel(t).Watcher.Addr}, MasterName: testserver.MasterName}
		},
		"Cluster": func(t *testing.T) *redis.UniversalOptions {
			return &redis.UniversalOptions{Addrs: testserver.DefaultRedis.StartCluster(t, false).Addrs()}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, where := backends.At(t, "redis", ""), start(t)
			open := func() backend.Backend { return backendOn(t, redis.NewUniversalClient(where)) }
			db, reader, writer := &database{}, cacheOn(t, s, open(), withLocal()), cacheOn(t, s, open(), options{})
			for way, invalidate := range invalidations {
				for i := range 5 {
					key := fmt.Sprint(way, i)
					db.makeLocal(t, reader, key)
					db.set(key, "new")
					check(t, invalidate(t.Context(), writer, key))
					if name == "Cluster" {
						db.awaitRow(t, reader, key)
					}
					db.wantRow(t, reader, key, "new")
				}
			}
		})
	}
}

func TestAnInvalidationThatASubscriberMissesIsNotLost(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testserver.Relay){"reconnecting": (*testserver.Relay).Refuse, "silent": (*testserver.Relay).Hang} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := backends.NewSite(t, "redis")
			b, relay := s.OpenRelayed(250 * time.Millisecond)
			db, reader, writer := &database{}, cacheOn(t, s, b, withLocal()), newCache(t, s, options{})
			db.makeLocal(t, reader, "during")
			db.makeLocal(t, reader, "after")
			fault(relay)
			db.set("during", "new")
			db.set("after", "new")
			check(t, writer.Delete(t.Context(), "during", "after"))
			time.Sleep(1500 * time.Millisecond)
			db.wantRow(t, reader, "during", "new")
			relay.Heal()
			db.makeLocal(t, reader, "another")
			db.wantRow(t, reader, "after", "new")
		})
	}
}

// lagging delivers each read a second after it was made.
type lagging struct{ backend.Backend }

func (l lagging) Get(ctx context.Context, keys []string, results []backend.Result) {
	l.Backend.Get(ctx, keys, results)
	time.Sleep(time.Second)
}

func TestAFetchThatFinishesAfterItsInvalidationIsNotKept(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, cacheOn(t, s, lagging{s.Open()}, withLocal())
		for key, invalidate := range invalidations {
			db.wantRow(t, newCache(t, s, options{Tags: tagAll}), key, key)
			go db.wantRow(t, c, key, key)
			synctest.Wait()
			db.set(key, "new")
			check(t, invalidate(t.Context(), c, key))
			time.Sleep(2 * time.Second)
			db.wantRow(t, c, key, "new")
		}
	})
}

func TestALocalCopyEndsAtTheDeadlineOrAtMaxAge(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		o := options{TTL: ttl.For(time.Minute).WithJitter(0)}
		db, other := &database{}, newCache(t, s, o)
		o.Local = aside.LocalOptions{Size: 10, MaxAge: 10 * time.Second}
		c := cacheOn(t, s, backends.Plain(s.Open()), o) // it hears nothing, as on memcached
		db.wantRow(t, other, "a", "a")
		time.Sleep(time.Minute - time.Millisecond)
		db.wantRow(t, c, "a", "a")
		db.wantRow(t, c, "b", "b")
		time.Sleep(time.Millisecond)
		is(t, errOf(c.Peek(t.Context(), "a")), aside.ErrMiss)

		check(t, s.Open().Apply(t.Context(), []backend.Op{{Key: c.ServerKey("b"), Delete: true}})[0])
		check(t, errOf(c.Peek(t.Context(), "b")))
		time.Sleep(10*time.Second - time.Millisecond)
		is(t, errOf(c.Peek(t.Context(), "b")), aside.ErrMiss)
	})
}

func TestALocalCopyOfAServersEntryEndsAtItsDeadline(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, s *site) {
		o, deadline := withLocal(), time.Now().Add(time.Second)
		o.TTL = ttl.Until(deadline)
		for db, c := (&database{}), newCache(t, s, o); time.Since(deadline) < 20*time.Millisecond; time.Sleep(time.Millisecond) {
			if late := !time.Now().Before(deadline); db.cached(t, c, "a") && late {
				t.Fatal("served past its deadline")
			}
		}
	})
}

func TestTheLocalTierIsBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, withLocal())
		synctest.Wait()
		for i := range 2000 {
			db.wantRow(t, c, fmt.Sprint(i%1000), fmt.Sprint(i%1000))
		}
		equal(t, "local hits are bounded by the size", c.Stats().LocalHits <= 200, true)
	})
}

func TestTheLastGoodValueSurvivesTheDatabaseAndTheCacheTogether(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		b, fail, _ := s.OpenBreakable()
		o := withLocal()
		o.TTL = ttl.For(time.Minute).WithStaleIfError(time.Hour)
		db, c := &database{}, cacheOn(t, s, b, o)
		db.makeLocal(t, c, "kept")
		db.makeLocal(t, c, "deleted")
		fail()
		db.failing.Store(true)
		time.Sleep(30 * time.Minute)
		equal(t, "Delete is pending", errors.Is(c.Delete(t.Context(), "deleted"), aside.ErrPending), true)
		db.wantRow(t, c, "kept", "kept")
		equal(t, "stale serves", c.Stats().Stale, 1)
		is(t, errOf(c.Get(t.Context(), "deleted", db.load)), errDatabase)
		time.Sleep(31 * time.Minute)
		is(t, errOf(c.Get(t.Context(), "kept", db.load)), errDatabase)
	})
}

func TestAKeyThatIsAskedForTwiceLeavesNoCopyWhileItsTagIsHeld(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db := &database{}
		c := newCache(t, s, options{Loader: db.load, Tags: tagAll, MaxLoads: 1, Local: aside.LocalOptions{Size: 10}})
		writer := newCache(t, s, options{Tags: tagAll})
		db.wantRow(t, c, "k", "k") // this creates the tags
		check(t, c.Delete(t.Context(), "k"))

		var readers sync.WaitGroup
		finish := db.stalled(t, c, "in the only slot")
		readers.Go(func() { check(t, errOf(c.Load(t.Context(), "k"))) })
		synctest.Wait()
		check(t, aside.Write(t.Context(), func(ctx context.Context) error {
			check(t, writer.DeleteTag(ctx, "only k"))
			readers.Go(func() { check(t, errOf(c.LoadMany(t.Context(), []string{"k", "k"}))) })
			synctest.Wait()
			finish()
			readers.Wait()
			db.set("k", "new") // the commit, after which the writer may die
			db.wantRow(t, c, "k", "new")
			return nil
		}))
	})
}

// refusingInvalidations is a server that has no room for holds, and takes all other writes.
type refusingInvalidations struct{ backend.Backend }

func (b refusingInvalidations) Apply(ctx context.Context, ops []backend.Op) []error {
	if ops[0].Topic != "" {
		return slices.Repeat([]error{backend.ErrFull}, len(ops))
	}
	return b.Backend.Apply(ctx, ops)
}

func TestAKeyThatIsOwedLeavesNoCopyFromALoadThatItJoins(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db := &database{}
		c := cacheOn(t, s, refusingInvalidations{s.Open()}, options{Loader: db.load, MaxLoads: 1, Local: aside.LocalOptions{Size: 10}})
		var readers sync.WaitGroup
		read := func() {
			readers.Go(func() { check(t, errOf(c.Load(t.Context(), "k"))) })
			synctest.Wait()
		}
		finish := db.stalled(t, c, "in the only slot")
		read()
		check(t, aside.Write(t.Context(), func(ctx context.Context) error {
			check(t, c.Delete(ctx, "k"))
			equal(t, "owed", c.Stats().Owed, 1)
			read()
			finish()
			readers.Wait()
			db.set("k", "new") // the commit
			db.wantRow(t, c, "k", "new")
			return nil
		}))
	})
}
