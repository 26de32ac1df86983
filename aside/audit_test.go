package aside_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

type auditedLine struct{ Item, Count int }

type auditedRow struct {
	Audited
	Price int64
	Lines []auditedLine
	Query int64 // differs at every load
	Coin  bool
}

// auditedTable has a price for each key; below zero, the row is absent.
type auditedTable struct {
	prices  [1000]atomic.Int64
	queries atomic.Int64
}

func (db *auditedTable) load(_ context.Context, id int) (auditedRow, error) {
	row := auditedRow{Price: db.prices[id].Load(), Query: db.queries.Add(1), Coin: rand.N(2) == 0}
	if row.Price < 0 {
		return row, aside.ErrNotFound
	}
	for _, item := range rand.Perm(3) {
		row.Lines = append(row.Lines, auditedLine{Item: item, Count: 1})
	}
	return row, nil
}

// audited runs an audit beside traffic, and returns the fields of its mismatches by key.
func audited[V any](t *testing.T, c *aside.Cache[int, V], o aside.AuditOptions[int], traffic func()) map[int]string {
	found := map[int]string{}
	o.OnMismatch = func(key int, fields []string) { found[key] = fmt.Sprint(fields) }
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { is(t, c.Audit(ctx, o), context.Canceled) })
	traffic()
	cancel()
	running.Wait()
	return found
}

func TestTheAuditFindsExactlyTheForgottenDeletes(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, log := &auditedTable{}, &testserver.Log{}
		c := newCache(t, s, aside.CacheOptions[int, auditedRow]{Loader: db.load, Logger: log.Logger(), Local: aside.LocalOptions{Size: 2000}})
		readAll := func() {
			for id := range db.prices {
				_, _ = c.Load(t.Context(), id)
				time.Sleep(2 * time.Millisecond)
			}
		}
		db.prices[0].Store(-1)
		readAll()
		want := map[int]string{}
		for id := 0; id < 1000; id += 100 {
			db.prices[id].Store(7_654_321)
			want[id] = "[Price]"
		}
		want[0] = "[(existence)]"

		found := audited(t, c, aside.AuditOptions[int]{Every: time.Millisecond, Ignore: []string{"Coin"}}, func() {
			time.Sleep(time.Millisecond)
			readAll()
			time.Sleep(11 * time.Second)
		})
		equal(t, "mismatches", fmt.Sprint(found), fmt.Sprint(want))
		equal(t, "counted, logged, and values in the log", fmt.Sprint(c.Stats().Mismatches, log.Count("differs"), log.Count("7654321")), "10 10 0")
		row, _ := c.Load(t.Context(), 100)
		equal(t, "the price afterwards", row.Price, 7_654_321)
	})
}

func TestTheAuditRaisesNoFalseAlarmUnderConcurrentWrites(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db := &auditedTable{}
		c := newCache(t, s, aside.CacheOptions[int, auditedRow]{Loader: db.load})
		o := aside.AuditOptions[int]{Every: 100 * time.Microsecond, Settle: 5 * time.Millisecond, Ignore: []string{"Coin", "Query"}}
		found := audited(t, c, o, func() {
			together(2, func(i int) {
				for random := rand.New(rand.NewPCG(1, uint64(i))); c.Stats().Audits < 100_000; {
					id := random.IntN(20)
					if i == 0 {
						_, _ = c.Load(t.Context(), id)
						time.Sleep(100 * time.Microsecond)
						continue
					}
					db.prices[id].Store(random.Int64N(4) - 1) // often back to an earlier value
					time.Sleep(2 * time.Millisecond)
					check(t, c.Delete(t.Context(), id))
				}
			})
		})
		equal(t, "mismatches", fmt.Sprint(found), "map[]")
	})
}

func TestTheAuditLoadsPastNestedCachesAtItsOwnPace(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, b := &auditedTable{}, s.Open()
		rows := cacheOn(t, s, b, aside.CacheOptions[int, auditedRow]{Loader: db.load})
		totals := cacheOn(t, s, b, aside.CacheOptions[int, int64]{Name: "total", Loader: func(ctx context.Context, id int) (int64, error) {
			row, err := rows.Load(ctx, id)
			return 2 * row.Price, err
		}})
		check(t, errOf(totals.Load(t.Context(), 1)))
		db.prices[1].Store(5)
		found := audited(t, totals, aside.AuditOptions[int]{Settle: 9500 * time.Millisecond}, func() {
			for range 980 {
				check(t, errOf(totals.Load(t.Context(), 1)))
				time.Sleep(10 * time.Millisecond)
			}
		})
		equal(t, "mismatches", fmt.Sprint(found), "map[1:[(value)]]")
		equal(t, "queries: the first, the sample and three more", db.queries.Load(), 5)
	})
}

func TestABadAuditIsAnError(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := newCache(t, s, aside.CacheOptions[int, auditedRow]{Loader: (&auditedTable{}).load})
		known := []string{"Created", "Lines", "Lines.Count"}
		says(t, c.Audit(t.Context(), aside.AuditOptions[int]{Ignore: slices.Concat(known, []string{"Lines.Cost"})}), `no field "Lines.Cost"`)
		says(t, c.Audit(t.Context(), aside.AuditOptions[int]{Every: -1}), "negative")
		says(t, newCache(t, s, options{}).Audit(t.Context(), aside.AuditOptions[string]{}), "Loader")
		check(t, c.Close(t.Context()))
		is(t, c.Audit(t.Context(), aside.AuditOptions[int]{}), aside.ErrClosed)
	})
}

func TestWhatOverflowsTheLedgerIsClearedAway(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		b, fail, heal := s.OpenBreakable()
		db, c, other := &database{}, cacheOn(t, s, b, options{}), newCache(t, s, options{})
		keys := make([]string, 250_000)
		for i := range keys {
			keys[i] = fmt.Sprint(i)
		}
		db.wantRow(t, c, "last", "last")
		db.set("last", "new")
		fail()
		is(t, c.Delete(t.Context(), keys...), aside.ErrPending)
		is(t, c.Delete(t.Context(), "last"), aside.ErrLost)
		heal()
		is(t, errOf(c.Peek(t.Context(), "last")), aside.ErrMiss)
		time.Sleep(2 * time.Second)
		db.wantRow(t, other, "last", "new")
	})
}
