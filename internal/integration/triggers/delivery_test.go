package triggers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/outbox"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/ttl"
)

func TestEveryKindOfWriteInvalidatesItsKeys(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		o, got := d.products()
		d.exec(o.SQL()...) // a second time
		must(t, o.Check(t.Context()))
		const upsert = "ON CONFLICT (id) DO UPDATE SET price = 9"
		for _, step := range []struct {
			statements []string
			want       []int64
		}{
			{[]string{"INSERT INTO products VALUES (1, 0), (2, 0)"}, []int64{1, 2}},
			{[]string{"UPDATE products SET price = 5"}, []int64{1, 2}},
			{[]string{"UPDATE products SET id = 3 WHERE id = 2"}, []int64{2, 3}},
			{[]string{"INSERT INTO products VALUES (3, 0), (4, 0) " + d.pick(upsert, "ON DUPLICATE KEY UPDATE price = 9", upsert)}, []int64{3, 4}},
			{[]string{"BEGIN", "DELETE FROM products", "ROLLBACK"}, nil},
			{[]string{"DELETE FROM products"}, []int64{1, 3, 4}},
		} {
			d.exec(step.statements...)
			got.expect(t, o, step.want...)
			d.expectRows(0)
		}
		if s := o.Stats(); s.Delivered != 11 || s.Passes != 6 || s.Errors != 0 {
			t.Errorf("got %+v, want 11 rows delivered in 6 passes", s)
		}
	})
}

func TestRunDeliversUntilItsContextEnds(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		o, got := d.products()
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error, 1)
		go func() { ended <- o.Run(ctx) }()
		d.exec("INSERT INTO products VALUES (1, 0)")
		testserver.Eventually(t, "key 1 is delivered", func() bool { return got.take()[1] > 0 })
		stop()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("Run returned %v, want context.Canceled", err)
		}
	})
}

func TestAPanicInARuleLeavesRun(t *testing.T) {
	d := open(t, outbox.SQLite)
	d.exec(createProducts)
	o := d.install(byID(func(context.Context, ...int64) error { panic("in the rule") }))
	d.exec("INSERT INTO products VALUES (1, 0)")
	recovered := make(chan any, 1)
	go func() {
		defer func() { recovered <- recover() }()
		_ = o.Run(t.Context())
	}()
	testserver.Eventually(t, "Run ends", func() bool { return len(recovered) > 0 })
	if got := <-recovered; got != "in the rule" {
		t.Errorf("recovered %v, want the rule's panic", got)
	}
}

func TestAPanicWhileEachKeyIsTriedAloneReachesTheCaller(t *testing.T) {
	d := open(t, outbox.SQLite)
	d.exec(createProducts)
	o := d.install(byID(func(_ context.Context, ids ...int64) error {
		if ids[0] == 1 { // so the call for both keys stops before the second
			return errors.New("no such tenant")
		}
		panic("in the rule")
	}))
	d.exec("INSERT INTO products VALUES (1, 0), (2, 0)")
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, "in the rule") || !strings.Contains(got, "delivery_test.go") {
			t.Errorf("recovered %s, want the rule's panic and its stack", got)
		}
		d.expectRows(2)
	}()
	_ = o.Drain(t.Context())
}

func TestARowThatCommitsAfterHigherIDsIsDelivered(t *testing.T) {
	on(t, onServers, func(t *testing.T, d *database) {
		o, got := d.products()
		begin := func(id int) func() error {
			tx, err := d.BeginTx(t.Context(), nil)
			must(t, err)
			_, err = tx.Exec(fmt.Sprintf("INSERT INTO products VALUES (%d, 0)", id))
			must(t, err)
			return tx.Commit
		}
		d.exec("INSERT INTO products VALUES (1, 0)")
		commitDuring, commitAfter := begin(2), begin(3)
		d.exec("INSERT INTO products VALUES (4, 0), (5, 0), (6, 0), (7, 0)")
		got.during = func([]int64) error { return commitDuring() }
		got.expect(t, o, 1, 4, 5, 6, 7) // and an open transaction does not block it
		got.during = nil
		must(t, commitAfter())
		got.expect(t, o, 2, 3)
	})
}

func TestADrainInsideWriteKeepsItsRowsDuringAnOutage(t *testing.T) {
	server := testserver.Redis(t)
	on(t, everywhere, func(t *testing.T, d *database) {
		relay, quiet := testserver.NewRelay(t, server), slog.New(slog.DiscardHandler)
		client := redis.NewClient(&redis.Options{Addr: relay.Addr})
		defer client.Close()
		b, err := goredis.New(client, goredis.WithLogger(quiet))
		must(t, err)
		defer b.Close()
		cache, err := aside.NewCache(b, aside.CacheOptions[int64, int]{Name: d.schema, TTL: ttl.Hot(), Logger: quiet})
		must(t, err)
		defer cache.Close(t.Context())
		d.exec(createProducts)
		o := d.install(byID(cache.Delete))
		d.exec("INSERT INTO products VALUES (1, 0)")

		relay.Refuse()
		var drained error
		_ = aside.Write(t.Context(), func(ctx context.Context) error {
			drained = o.Drain(ctx)
			return nil
		})
		relay.Heal()
		if !errors.Is(drained, aside.ErrPending) {
			t.Errorf("Drain returned %v, want ErrPending", drained)
		}
		d.expectRows(1)
		testserver.Eventually(t, "a Drain succeeds", func() bool { return o.Drain(t.Context()) == nil })
		d.expectRows(0)
	})
}

func TestAFailedInvalidationKeepsItsRowsAndStopsNoOthers(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		o, got := d.products()
		d.fill("2500")
		got.during = func(keys []int64) error {
			if slices.Contains(keys, 1) {
				return errors.Join(aside.ErrPending, aside.ErrLost) // a dead shard, and no room to owe it
			}
			return nil
		}
		before := time.Now()
		if err := o.Drain(t.Context()); !errors.Is(err, aside.ErrLost) {
			t.Fatalf("Drain returned %v, want the Delete's error", err)
		}
		if n := len(got.take()); n != 2500 {
			t.Errorf("%d keys reached Delete, want all 2500", n)
		}
		d.expectRows(1)
		if since, s := time.Since(before), o.Stats(); s.Errors != 1 || s.Passes != 0 || s.Delivered != 2499 || s.Lag < since {
			t.Errorf("got %+v, want 1 error, no complete pass, 2499 delivered and a lag above %v", s, since)
		}
		got.during, before = nil, time.Now()
		must(t, o.Drain(t.Context()))
		d.expectRows(0)
		if lag, since := o.Lag(), time.Since(before); lag > since {
			t.Errorf("the lag is %v, want at most the %v since the pass began", lag, since)
		}
	})
}

func TestAnOvertakenProcessPausesBeforeItsNextPage(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		o, got := d.products()
		d.fill("2000")
		var overtaken time.Time
		var waited time.Duration
		got.during = func([]int64) error {
			if overtaken.IsZero() {
				d.exec("DELETE FROM bestby_outbox WHERE id IN (SELECT id FROM (SELECT id FROM bestby_outbox ORDER BY id LIMIT 1000) AS page)")
				overtaken = time.Now()
			} else {
				waited = time.Since(overtaken)
			}
			return nil
		}
		must(t, o.Drain(t.Context()))
		if waited < 100*time.Millisecond { // a busy machine only makes it longer
			t.Errorf("the second page came after %v, want a pause of 100ms", waited)
		}
		d.expectRows(0)
	})
}

func TestDrainEndsThoughWritersOutpaceIt(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		o, got := d.products()
		d.fill("1000")
		pages := 0
		got.during = func([]int64) error {
			if pages++; pages > 3 {
				t.Fatal("Drain chases rows that were written after it began")
			}
			d.exec("UPDATE products SET price = price + 1")
			return nil
		}
		must(t, o.Drain(t.Context()))
		d.expectRows(1000)
	})
}

func TestASlowProcessDoesNotDeleteANewerRow(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		slow, got := d.products()
		fast := d.outbox(byID(new(recorder[int64]).Delete))
		d.exec("INSERT INTO products VALUES (1, 0)")
		got.during = func([]int64) error {
			must(t, fast.Drain(t.Context())) // empties the table, so an id could be used again
			d.exec("INSERT INTO products VALUES (2, 0)")
			return nil
		}
		got.expect(t, slow, 1)
		got.during = nil
		got.expect(t, slow, 2)
	})
}

func TestRowsOfAnUnknownRuleWaitForAProcessThatHasIt(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		older, got := d.products()
		var upper recorder[int64]
		newer := d.install(outbox.Watch("Product", upper.Delete, "products", "id")) // differs only in case
		d.fill("1200")
		must(t, older.Drain(t.Context()))
		must(t, older.Drain(t.Context()))
		d.expectRows(1200)
		if n, s := len(got.take()), older.Stats(); n != 1200 || s.Delivered != 1200 || s.Unknown != 1200 {
			t.Errorf("got %d keys and %+v, want 1200 keys, delivered and unknown", n, s)
		}
		if log := d.log.String(); strings.Count(log, "rule=Product") != 1 {
			t.Errorf("want one warning about the rule, got %q", log)
		}
		must(t, newer.Drain(t.Context()))
		d.expectRows(0)
	})
}

func TestARowThatMakesNoKeyIsReportedAndBlocksNoOther(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE items (k varchar(20))")
		var got recorder[int8]
		o := d.install(outbox.Watch("item", got.Delete, "items", "k"))
		d.exec("INSERT INTO items VALUES ('1'), ('secret'), (NULL), ('300'), ('2.5'), ('2')")
		got.expect(t, o, 1, 2)
		d.expectRows(0)
		if s, log := o.Stats(), d.log.String(); s.Unreadable != 4 || !strings.Contains(log, "not a valid int8") || strings.Contains(log, "secret") {
			t.Errorf("got %+v and %q, want 4 unreadable rows, and the cause without the key", s, log)
		}
	})
}
