package aside_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/negative"
	"github.com/bestby-go/bestby/ttl"
)

func TestTwoReadsOneAfterTheOtherLoadOnce(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{})
		is(t, errOf(c.Peek(t.Context(), "a")), aside.ErrMiss)
		db.wantRow(t, c, "a", "a")
		db.wantRow(t, c, "a", "a")
		db.wantRow(t, newCache(t, s, options{}), "a", "a")
		db.wantQueries(t, 1)
		equal(t, "stats", c.Stats(), aside.Stats{Hits: 1, Misses: 2, Loads: 1})
		equal(t, "server key", c.ServerKey("a"), s.Namespace+":row:a")
	})
}

func TestAbsenceIsRememberedAndMatchesEverySentinel(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		errORM := errors.New("record not found")
		c := newCache(t, s, options{Negative: negative.Policy{Errors: []error{errORM}}})
		for _, sentinel := range []error{aside.ErrNotFound, sql.ErrNoRows, errORM} {
			load := func(context.Context, string) (string, error) { return "ignored", fmt.Errorf("query: %w", sentinel) }
			miss, hit := errOf(c.Get(t.Context(), sentinel.Error(), load)), errOf(c.Get(t.Context(), sentinel.Error(), load))
			is(t, miss, aside.ErrNotFound, sql.ErrNoRows, errORM, hit)
		}
		equal(t, "stats", c.Stats(), aside.Stats{Hits: 3, Misses: 3, Absences: 6, Loads: 3})
	})
}

func TestAFailureIsNeverRemembered(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{})
		db.wantRow(t, c, "hit", "hit")
		db.failing.Store(true)
		is(t, errOf(c.Get(t.Context(), "a", db.load)), errDatabase)
		rows, err := c.GetMany(t.Context(), []string{"a", "hit", "b"}, db.loadMany)
		is(t, err, errDatabase)
		equal(t, "rows", fmt.Sprint(rows), "map[hit:hit]")

		_, err = c.GetMany(t.Context(), []string{"a", "b"}, func(context.Context, []string) (map[string]string, error) { return nil, sql.ErrNoRows })
		says(t, err, "does not say for which")
		db.failing.Store(false)
		db.wantRow(t, c, "a", "a")
		db.wantRow(t, c, "b", "b")
	})
}

func wantBatchCached(t *testing.T, c *cache) {
	keys := []string{"", "two words", "ключ", "line\r\nbreak", "{slot}", "#k", strings.Repeat("long", 100), "absent", "absent"}
	for i := range 300 {
		keys = append(keys, fmt.Sprint(i%250))
	}
	db := &database{}
	db.set("", "empty")
	db.set("absent", "")
	want, _ := db.loadMany(t.Context(), keys)
	for range 2 {
		got, err := c.GetMany(t.Context(), keys, func(ctx context.Context, asked []string) (map[string]string, error) {
			equal(t, "keys given to the loader", len(asked), len(want)+1)
			return db.loadMany(ctx, asked)
		})
		if err != nil || !maps.Equal(got, want) {
			t.Errorf("got %d rows and %v, want %d", len(got), err, len(want))
		}
	}
	db.wantQueries(t, 2)
}

func TestABatchOfAwkwardKeysIsCachedWhole(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) { wantBatchCached(t, newCache(t, s, options{Tags: tagAll})) })
}

func TestABatchAcrossClusterSlotsIsCachedWhole(t *testing.T) {
	t.Parallel()
	client := backends.Owned(redis.NewClusterClient(&redis.ClusterOptions{Addrs: testserver.DefaultRedis.StartCluster(t, false).Addrs()}), nil)(t)
	b := backends.Owned(goredis.New(client, goredis.WithTimeout(backends.Patient)))(t)
	wantBatchCached(t, cacheOn(t, backends.At(t, "redis", ""), b, options{Tags: tagAll}))
}

func TestNoTwoCallersShareMemory(t *testing.T) {
	type row struct {
		List  []int
		Map   map[string][]int
		Count *int
	}
	type opaque struct{ Row any }
	backends.Each(t, func(t *testing.T, s *site) {
		for _, local := range []aside.LocalOptions{{}, {Size: 10, MaxAge: time.Hour}} {
			n := 1
			original := row{[]int{1}, map[string][]int{"k": {1}}, &n}
			rows := newCache(t, s, aside.CacheOptions[int, row]{Local: local})
			opaques := newCache(t, s, aside.CacheOptions[int, opaque]{Name: "opaque", Local: local})
			together(4, func(int) {
				for i := 0; i < 3 || local.Size > 0 && min(rows.Stats().LocalHits, opaques.Stats().LocalHits) < 20; i++ {
					r, _ := rows.Get(t.Context(), local.Size, func(context.Context, int) (row, error) { return original, nil })
					o, _ := opaques.Get(t.Context(), local.Size, func(context.Context, int) (opaque, error) { return opaque{[]any{"a"}}, nil })
					equal(t, "values", fmt.Sprint(r.List, r.Map, *r.Count, o), "[1] map[k:[1]] 1 {[a]}")
					r.List[0], r.Map["k"][0], r.Map["new"], *r.Count, o.Row.([]any)[0] = 2, 2, nil, 2, "b"
				}
			})
		}
	})
}

func TestAStructThatGainsAFieldMisses(t *testing.T) {
	type before struct{ Name string }
	type after struct{ Name, Colour string }
	backends.Each(t, func(t *testing.T, s *site) {
		old, current := newCache(t, s, aside.CacheOptions[int, before]{}), newCache(t, s, aside.CacheOptions[int, after]{})
		check(t, errOf(old.Get(t.Context(), 1, func(context.Context, int) (before, error) { return before{"hat"}, nil })))
		got, _ := current.Get(t.Context(), 1, func(context.Context, int) (after, error) { return after{"hat", "red"}, nil })
		equal(t, "the row", got, after{"hat", "red"})
		check(t, old.Delete(t.Context(), 1))
		is(t, errOf(current.Peek(t.Context(), 1)), aside.ErrMiss)
	})
}

func TestCorruptAndForeignEntriesAreOverwritten(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, b, c := &database{}, s.Open(), newCache(t, s, options{})
		db.wantRow(t, c, "a", "a")
		good := stored(t, b, c.ServerKey("a")).Value
		flipped := slices.Clone(good)
		flipped[len(flipped)-1]++
		for i, bad := range [][]byte{{}, []byte(`{"json": true}`), good[:5], good[:len(good)-1], flipped, []byte("\xbe\x57\x02\x04 like a hold")} {
			plant(t, b, c.ServerKey("a"), bad)
			equal(t, "cached", db.cached(t, c, "a"), true)
			db.wantQueries(t, i+2)
			plant(t, b, c.ServerKey("a"), bad)
			check(t, c.Delete(t.Context(), "a"))
			equal(t, "left after Delete", stored(t, b, c.ServerKey("a")).Found, false)
		}
	})
}

// versioned reads only what it wrote.
type versioned string

func (v versioned) Marshal(row string) ([]byte, error) { return []byte(string(v) + row), nil }

func (v versioned) Unmarshal(data []byte) (string, error) {
	if row, ok := strings.CutPrefix(string(data), string(v)); ok {
		return row, nil
	}
	return "", errors.New("another version")
}

func TestAPayloadThatDoesNotDecodeIsAMiss(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db := &database{}
		db.wantRow(t, newCache(t, s, options{Codec: versioned("1")}), "a", "a")
		equal(t, "cached", db.cached(t, newCache(t, s, options{Codec: versioned("2")}), "a"), true)
		db.wantQueries(t, 2)
	})
}

func TestAValueTooLargeToStoreIsStillReturned(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		noise := make([]byte, 2<<20)
		_, _ = rand.Read(noise)
		db, c := &database{}, newCache(t, s, options{})
		db.set("compressible", strings.Repeat("x", 2<<20))
		db.set("noise", string(noise))
		db.set("huge", strings.Repeat("x", 32<<20+1))
		for key, fits := range map[string]bool{"compressible": true, "noise": s.Name != "memcached", "huge": false} {
			equal(t, key+" is cached", db.cached(t, c, key), fits)
			equal(t, key+" is on the server", stored(t, s.Open(), c.ServerKey(key)).Found, fits)
		}
	})
}

func TestBadOptionsAndTypesAreErrorsThatNameTheField(t *testing.T) {
	b, hour := backends.NewSite(t, "memory").Open(), ttl.For(time.Hour)
	for want, o := range map[string]options{
		"Name is required":         {TTL: hour},
		"Namespace and Name":       {Name: strings.Repeat("n", 200), TTL: hour},
		"TTL: ttl: no expiry":      {Name: "n"},
		"TTL: a sliding":           {Name: "n", TTL: ttl.Session()},
		"Negative: negative: TTL":  {Name: "n", TTL: hour, Negative: negative.Policy{TTL: -1}},
		"Errors holds nil":         {Name: "n", TTL: hour, Negative: negative.Policy{Errors: []error{nil}}},
		"ReplicaLag":               {Name: "n", TTL: hour, ReplicaLag: -1},
		"MaxLoads":                 {Name: "n", TTL: hour, MaxLoads: -1},
		"Local.Size is not":        {Name: "n", TTL: hour, Local: aside.LocalOptions{MaxAge: 1}},
		"Local.MaxAge is required": {Name: "n", TTL: hour, Local: aside.LocalOptions{Size: 1}},
	} {
		says(t, errOf(aside.NewCache(backends.Plain(b), o)), want)
	}
	type point struct{ X float64 }
	type user struct {
		Hash string `json:"-"`
	}
	says(t, errOf(aside.NewCache(nil, options{Name: "n", TTL: hour})), "backend is nil")
	says(t, errOf(aside.NewCache(b, aside.CacheOptions[point, int]{Name: "n", TTL: hour})), "point.X")
	says(t, errOf(aside.NewCache(b, aside.CacheOptions[int, []user]{Name: "n", TTL: hour})), ".Hash")
	says(t, errOf(aside.NewStore(b, aside.StoreOptions[int, int]{Name: "n", TTL: hour.WithStaleIfError(1)})), "for a Cache")
}

func TestCloseLeavesNoGoroutineAndRefusesLaterCalls(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for _, name := range []string{"memory", "redis", "memcached"} {
		t.Run(name, func(t *testing.T) {
			s := backends.NewSite(t, name)
			for range 10 {
				db, c := &database{}, newCache(t, s, options{Tags: tagAll, Local: aside.LocalOptions{Size: 10, MaxAge: time.Hour}})
				db.wantRow(t, c, "a", "a")
				loading := make(chan struct{})
				together(2, func(i int) {
					if i == 0 {
						<-loading
						equal(t, "Close", c.Close(t.Context()), nil)
						return
					}
					is(t, c.KeepWarm(t.Context(), "b", func(ctx context.Context, _ string) (string, error) {
						close(loading)
						<-ctx.Done()
						return "", ctx.Err()
					}), aside.ErrClosed)
				})
				for _, err := range []error{errOf(c.Get(t.Context(), "a", db.load)), errOf(c.GetMany(t.Context(), nil, db.loadMany)), c.Delete(t.Context(), "a"), c.Flush(t.Context())} {
					is(t, err, aside.ErrClosed)
				}
			}
		})
	}
}

func TestAHitAllocatesLittle(t *testing.T) {
	s, db := backends.NewSite(t, "memory"), &database{}
	load := db.load
	c := newCache(t, s, options{Local: aside.LocalOptions{Size: 10}})
	testserver.Eventually(t, "the key is local", func() bool { return db.cached(t, c, "a") && c.Stats().LocalHits > 0 })
	ctx := t.Context()
	equal(t, "allocations of a local hit", testing.AllocsPerRun(1000, func() { _, _ = c.Get(ctx, "a", load) }), 0)
}
