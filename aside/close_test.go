package aside_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
)

func TestCloseDeliversWhatIsOwedThoughItsContextHasEnded(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		b, fail, heal := s.OpenBreakable()
		db, c, other := &database{}, cacheOn(t, s, b, options{}), newCache(t, s, options{})
		db.wantRow(t, other, "a", "a")
		db.set("a", "new")
		fail()
		is(t, c.Delete(t.Context(), "a"), aside.ErrPending)
		time.AfterFunc(500*time.Millisecond, heal)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		check(t, c.Close(ended))
		db.wantRow(t, other, "a", "new")
	})
}

func TestTheCachesOfADeadBackendShareTheirWaitAtClose(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for want, ctx := range map[time.Duration]context.Context{5 * time.Second: context.Background(), time.Second: ended} {
		t.Run(want.String(), func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				b, fail, _ := s.OpenBreakable()
				fail()
				caches := make([]*cache, 4)
				for i := range caches {
					caches[i] = cacheOn(t, s, b, options{Name: fmt.Sprint("c", i)})
					is(t, caches[i].Delete(t.Context(), "a"), aside.ErrPending)
				}
				is(t, caches[1].Clear(t.Context()), aside.ErrPending)
				began := time.Now()
				for _, c := range caches {
					is(t, c.Close(ctx), aside.ErrPending)
				}
				equal(t, "the wait in all", time.Since(began), want)
			})
		})
	}
}

func TestCloseWaitsAfreshInTheNextOutage(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		b, fail, heal := s.OpenBreakable()
		first, second := cacheOn(t, s, b, options{}), cacheOn(t, s, b, options{Name: "second"})
		fail()
		is(t, first.Delete(t.Context(), "a"), aside.ErrPending)
		is(t, first.Close(context.Background()), aside.ErrPending)
		heal()
		time.Sleep(time.Second)

		fail()
		is(t, second.Delete(t.Context(), "a"), aside.ErrPending)
		time.AfterFunc(3*time.Second, heal)
		check(t, second.Close(context.Background()))
	})
}
