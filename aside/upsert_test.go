package aside_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func count(n int, _ bool) (int, error) { return n + 1, nil }

func TestContendedUpsertsInOneProcessCostNoMoreThanUncontendedOnes(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		b := &backends.Counting{Backend: s.Open()}
		st := storeOn(t, s, b, storeOptions{TTL: ttl.For(time.Hour)})
		together(64, func(int) {
			for range 30 {
				equal(t, "Upsert", errOf(st.Upsert(t.Context(), "n", count)), nil)
			}
		})
		equal(t, "commands", b.Keys.Load(), 2*1920)
		wantStored(t, st, "n", 1920)
	})
}

func TestUpsertsOfManyProcessesAllCount(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		var created atomic.Int64
		stores := []*aside.Store[string, int]{newStore(t, s, storeOptions{}), newStore(t, s, storeOptions{}), newStore(t, s, storeOptions{})}
		together(60, func(i int) {
			if n, _ := stores[i%3].Upsert(t.Context(), "n", count); n == 1 {
				created.Add(1)
			}
		})
		equal(t, "callers that created it", created.Load(), 1)
		wantStored(t, stores[0], "n", 60)
	})
}

func TestUpsertStartsALifetimeOnlyForANewEntry(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		ctx, st := t.Context(), newStore(t, s, storeOptions{TTL: ttl.For(time.Minute), Tags: byHundred})
		for _, want := range []int{1, 2, 3, 1, 2} {
			got, err := st.Upsert(ctx, "n", count)
			check(t, err)
			equal(t, "the count", got, want)
			time.Sleep(20 * time.Second)
		}
		check(t, st.DeleteTag(ctx, "user 0"))
		is(t, errOf(st.Upsert(ctx, "n", func(_ int, found bool) (int, error) {
			equal(t, "found after its tag was deleted", found, false)
			return 0, errDatabase
		})), errDatabase)
		is(t, errOf(st.Get(ctx, "n")), aside.ErrNotFound)
	})
}
