package aside_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/coalesce"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// These tests leave every timeout of the backends and their clients at its default.

const farRoundTrip = 400 * time.Millisecond

func TestAStoreWaitsForAServerThatStalls(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, s *site) {
		b, relay := s.OpenRelayed(coalesce.DefaultTimeout)
		store := storeOn(t, s, b, aside.StoreOptions[string, string]{})
		defer store.Close(t.Context())
		check(t, store.Set(t.Context(), "session", "ada"))

		for _, stall := range []time.Duration{300 * time.Millisecond, 2 * time.Second} {
			check(t, store.Set(t.Context(), "code", "1234"))
			relay.Hang()
			var calls sync.WaitGroup
			expect := func(call func(context.Context, string) (string, error), key, want string) {
				calls.Go(func() {
					if got, err := call(t.Context(), key); got != want || err != nil {
						t.Errorf("%s in a stall of %v: got %q and %v, want %q", key, stall, got, err, want)
					}
				})
			}
			for range 20 {
				expect(store.Get, "session", "ada")
			}
			expect(store.Take, "code", "1234")
			time.Sleep(stall)
			relay.Heal()
			calls.Wait()
			is(t, errOf(store.Take(t.Context(), "code")), aside.ErrNotFound)
		}
	})
}

func TestAStoreWorksOverALongRoundTrip(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, s *site) {
		b, relay := s.OpenRelayed(coalesce.DefaultTimeout)
		relay.Delay(farRoundTrip)
		far := storeOn(t, s, b, aside.StoreOptions[string, string]{})
		defer far.Close(t.Context())
		near := newStore(t, s, aside.StoreOptions[string, string]{})
		for _, want := range []string{"new", "replaced"} {
			check(t, far.Set(t.Context(), "session", want))
			got, err := near.Get(t.Context(), "session")
			check(t, err)
			equal(t, "the session", got, want)
		}
	})
}

func TestADeleteOverALongRoundTripLandsOnce(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, s *site) {
		b, relay := s.OpenRelayed(coalesce.DefaultTimeout)
		relay.Delay(farRoundTrip)
		far, near := cacheOn(t, s, b, options{}), newCache(t, s, options{})
		var db database
		db.set("k", "old")
		db.wantRow(t, near, "k", "old")

		db.set("k", "new")
		_ = far.Delete(t.Context(), "k") // it stops waiting before the answer comes
		testserver.Eventually(t, "the delete lands", func() bool {
			row, err := near.Get(t.Context(), "k", db.load)
			return err == nil && row == "new"
		})
		ctx, cancel := context.WithTimeout(t.Context(), backends.Patient)
		defer cancel()
		check(t, far.Flush(ctx))

		// A second landing would have removed the new row, and cost a third query.
		db.wantRow(t, near, "k", "new")
		db.wantQueries(t, 2)
	})
}
