//go:build unix

package proof

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/scenario"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/ttl"
)

func openPool(t *testing.T, url string, size int32) *pgxpool.Pool {
	config := must(pgxpool.ParseConfig(url))
	config.MaxConns = size
	pool := must(pgxpool.NewWithConfig(context.Background(), config))
	t.Cleanup(pool.Close)
	testserver.Eventually(t, "PostgreSQL is up", func() bool { return pool.Ping(t.Context()) == nil })
	return pool
}

type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// selectKey returns a loader whose row is its key. Negative keys have no row.
func selectKey(db querier, takes time.Duration) func(context.Context, int) (int, error) {
	return func(ctx context.Context, key int) (row int, err error) {
		err = db.QueryRow(ctx, "SELECT $1::int FROM pg_sleep($2) WHERE $1::int >= 0", key, takes.Seconds()).Scan(&row)
		return row, err
	}
}

// privateOptions shares no key with another test on the same server.
func privateOptions(loader func(context.Context, int) (int, error)) aside.CacheOptions[int, int] {
	o := rowOptions()
	o.Namespace, o.Loader = testserver.Namespace(), loader
	return o
}

// alwaysDue makes a refresh due 60 ms after each load.
func alwaysDue() ttl.Policy { return ttl.For(10 * time.Minute).WithJitter(0).WithRefreshAhead(0.9999) }

// read gives load to Get. Load has the Cache's own loader.
func read(ctx context.Context, c *aside.Cache[int, int], via scenario.Via, key int, load func(context.Context, int) (int, error)) (int, error) {
	if via == scenario.Load {
		return c.Load(ctx, key)
	}
	return c.Get(ctx, key, load)
}

func wantLoads(t *testing.T, c *aside.Cache[int, int], want int64) {
	t.Helper()
	if got := c.Stats().Loads; got != want {
		t.Errorf("got %d queries, want %d", got, want)
	}
}

func TestWithPostgres(t *testing.T) {
	alone(t)
	url := testserver.Postgres(t)
	for name, test := range map[string]func(*testing.T, topology, scenario.Via, *pgxpool.Pool){
		"transactions that fill the pool still read cached configuration": transactionsFillThePool,
		"an absence matches pgx.ErrNoRows with no option":                 absenceMatchesPgx,
		"a refresh never takes a gin request's connection from it":        requestKeepsItsConnection,
		"a refresh slower than the load before it is not cut short":       slowRefreshKeepsTheConnection,
	} {
		t.Run(name, func(t *testing.T) {
			onBothThroughBoth(t, func(t *testing.T, top topology, via scenario.Via) { test(t, top, via, openPool(t, url, 4)) })
		})
	}
}

func transactionsFillThePool(t *testing.T, top topology, via scenario.Via, pool *pgxpool.Pool) {
	const configuration, transactions = 7, 8
	c := newCache(t, top.patient(), privateOptions(selectKey(pool, 0)))
	must(read(t.Context(), c, via, configuration, selectKey(pool, 0)))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // a deadlock ends in an error
	defer cancel()

	var begun atomic.Int32
	var poolIsFull sync.WaitGroup
	poolIsFull.Add(int(pool.Config().MaxConns))
	together(transactions, func(int) {
		err := aside.Write(ctx, func(ctx context.Context) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				if begun.Add(1) <= pool.Config().MaxConns {
					poolIsFull.Done()
				}
				poolIsFull.Wait()
				got, err := read(ctx, c, via, configuration, selectKey(tx, 0))
				if err == nil && got != configuration {
					t.Errorf("got the row %d, want %d", got, configuration)
				}
				return err
			})
		})
		if err != nil {
			t.Error(err)
		}
	})
	wantLoads(t, c, map[scenario.Via]int64{scenario.Load: 1, scenario.Get: 1 + transactions}[via])
}

func absenceMatchesPgx(t *testing.T, top topology, via scenario.Via, pool *pgxpool.Pool) {
	o := privateOptions(selectKey(pool, 0))
	first, second := newCache(t, top.patient(), o), newCache(t, top.patient(), o)
	for _, c := range []*aside.Cache[int, int]{first, first, second} {
		if _, err := read(t.Context(), c, via, -1, o.Loader); !errors.Is(err, pgx.ErrNoRows) || !errors.Is(err, aside.ErrNotFound) {
			t.Errorf("got the error %v, want both pgx.ErrNoRows and ErrNotFound", err)
		}
	}
	wantLoads(t, first, 1)
	wantLoads(t, second, 0)
}

func slowRefreshKeepsTheConnection(t *testing.T, top topology, via scenario.Via, pool *pgxpool.Pool) {
	const slow = 700 * time.Millisecond
	o := privateOptions(selectKey(pool, slow))
	o.TTL = alwaysDue()
	c, conn := newCache(t, top.patient(), o), must(pool.Acquire(t.Context()))
	defer conn.Release()
	must(c.Get(t.Context(), 1, selectKey(conn, 0)))
	testserver.Eventually(t, "a refresh begins", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), sized(time.Minute, slow*3/2))
		defer cancel()
		if got, err := read(ctx, c, via, 1, selectKey(conn, slow)); got != 1 || err != nil {
			t.Fatalf("got %d, %v; want 1", got, err)
		}
		return c.Stats().Refreshes > 0
	})
	if err := conn.Ping(t.Context()); err != nil {
		t.Errorf("the caller's connection is broken: %v", err)
	}
}
