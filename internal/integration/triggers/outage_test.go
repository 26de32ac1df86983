package triggers

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/outbox"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func keepRunning(t *testing.T, o *outbox.Outbox) {
	var running sync.WaitGroup
	running.Go(func() { _ = o.Run(t.Context()) })
	t.Cleanup(running.Wait)
}

func (d *database) awaitRows(want int) {
	d.t.Helper()
	testserver.Eventually(d.t, "only the stuck rows are left", func() bool {
		var got int
		return d.QueryRow("SELECT count(*) FROM bestby_outbox").Scan(&got) == nil && got == want
	})
}

func idCache(t *testing.T, b backend.Backend) *aside.Cache[int64, int64] {
	c, err := aside.NewCache(b, aside.CacheOptions[int64, int64]{
		Name: "product", Namespace: testserver.Namespace(), TTL: ttl.Hot(), Logger: slog.New(slog.DiscardHandler),
		Loader: func(_ context.Context, id int64) (int64, error) { return id, nil },
	})
	must(t, err)
	t.Cleanup(func() {
		brief, cancel := context.WithTimeout(context.Background(), time.Millisecond)
		defer cancel()
		_ = c.Close(brief)
	})
	return c
}

func TestAKeyThatAlwaysFailsDoesNotHaveOthersInvalidatedAgain(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		o, got := d.products()
		var healed atomic.Bool
		got.during = func(keys []int64) error {
			if slices.Contains(keys, 1) && !healed.Load() {
				return errors.New("no such tenant")
			}
			return nil
		}
		d.fill("100")
		keepRunning(t, o)
		d.awaitRows(1)
		got.take()
		d.exec("INSERT INTO products VALUES (101, 0)")
		d.awaitRows(1)
		time.Sleep(time.Second)
		testserver.Eventually(t, "key 1 is tried again", func() bool { return got.count(1) > 0 })
		calls := got.take()
		if len(calls) != 2 || calls[101] > 2 || calls[1] > 20 {
			t.Errorf("got the invalidations %v, want key 101 at most twice, and a few tries of key 1", calls)
		}
		healed.Store(true)
		d.awaitRows(0)
	})
}

func TestWithOneOfThreeMemcachedServersDownTheOtherKeysStayCached(t *testing.T) {
	servers := []*testserver.Server{testserver.StartMemcached(t), testserver.StartMemcached(t), testserver.StartMemcached(t)}
	client := backends.Owned(memcached.NewClient(servers[0].Addr, servers[1].Addr, servers[2].Addr))(t)
	b := backends.Owned(memcached.New(client, memcached.WithTimeout(backends.Patient)))(t)
	d, cache := open(t, outbox.SQLite), idCache(t, b)
	d.exec(createProducts)
	o := d.install(byID(cache.Delete))
	servers[0].Stop()
	var alive []int64
	for id := int64(1); id <= 300; id++ {
		if b.Shard(cache.ServerKey(id)) != servers[0].Addr {
			alive = append(alive, id)
		}
	}
	d.fill("300")
	keepRunning(t, o)
	d.awaitRows(300 - len(alive))

	for range 5 {
		_, err := cache.LoadMany(t.Context(), alive)
		must(t, err)
		time.Sleep(250 * time.Millisecond)
	}
	if misses := cache.Stats().Misses; misses != int64(len(alive)) {
		t.Errorf("got %d misses, want one for each of the %d keys on live servers", misses, len(alive))
	}
	servers[0].Start()
	d.awaitRows(0)
}

func TestAnOutageWithMoreRowsThanACacheCanOweLosesNothingAndIsNotReread(t *testing.T) {
	const rows = 270_000
	b, fail, heal := backends.NewSite(t, "memory").OpenBreakable()
	d, cache := open(t, outbox.SQLite), idCache(t, b)
	d.exec(createProducts)
	var asked atomic.Int64
	o := d.install(byID(func(ctx context.Context, ids ...int64) error {
		asked.Add(int64(len(ids)))
		return cache.Delete(ctx, ids...)
	}))
	d.exec(`INSERT INTO bestby_outbox (rule_name, key_columns)
		WITH RECURSIVE s (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 270000) SELECT 'product', '["t:' || i || '"]' FROM s`)
	fail()
	keepRunning(t, o)
	for o.Stats().Errors < 3 { // the first pass, and two later tries
		time.Sleep(100 * time.Millisecond)
	}
	if got, lost := asked.Load(), cache.Stats().Lost; got > rows*11/10 || lost > 0 {
		t.Errorf("%d keys were tried and %d were lost, want about %d and none", got, lost, rows)
	}
	heal()
	testserver.Eventually(t, "delivery resumes", func() bool { return o.Stats().Delivered > 2000 })
}

func TestLostTriggersFailDrainAndAreLoggedByRunWhileTheRowsAreDelivered(t *testing.T) {
	d, log := open(t, outbox.SQLite), &testserver.Log{}
	_, got := d.products()
	o, err := outbox.New(d.DB, outbox.Options{Dialect: d.dialect, Logger: log.Logger()}, byID(got.Delete))
	must(t, err)
	d.exec("INSERT INTO products VALUES (1, 0)",
		"CREATE TABLE rebuilt (id bigint PRIMARY KEY, price int)", "DROP TABLE products", "ALTER TABLE rebuilt RENAME TO products")

	failed := time.Now()
	expectError(t, o.Drain(t.Context()), "out of date")
	if keys := got.take(); keys[1] == 0 {
		t.Errorf("invalidated %v, want key 1 all the same", keys)
	}
	keepRunning(t, o)
	testserver.Eventually(t, "Run logs it, and goes on", func() bool { return log.Count("check has failed") == 1 && o.Stats().Passes > 2 })
	if since, lag := time.Since(failed), o.Lag(); lag < since {
		t.Errorf("the lag is %v, want at least the %v since the check failed", lag, since)
	}
	d.exec(o.SQL()...)
	got.expect(t, o)
	if lag, since := o.Lag(), time.Since(failed); lag >= since {
		t.Errorf("after the repair the lag is %v, want less than %v", lag, since)
	}
}

func TestARuleOnABusyColumnShowsAsOneInvalidationForEachMiss(t *testing.T) {
	d, cache := open(t, outbox.SQLite), idCache(t, backends.NewSite(t, "memory").Open())
	d.exec(createProducts, "INSERT INTO products VALUES (1, 0)")
	o := d.install(byID(cache.Delete))
	for range 5 {
		_, err := cache.Load(t.Context(), 1)
		must(t, err)
		d.exec("UPDATE products SET price = price + 1")
		must(t, o.Drain(t.Context()))
	}
	if got, want := cache.Stats(), (aside.Stats{Misses: 5, Loads: 5, Invalidations: 5}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
