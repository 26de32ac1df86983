package aside_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// writesSlowly takes 10 ms for each op of a call.
type writesSlowly struct{ backend.Backend }

func (w writesSlowly) Apply(ctx context.Context, ops []backend.Op) []error {
	time.Sleep(time.Duration(len(ops)) * 10 * time.Millisecond)
	return w.Backend.Apply(ctx, ops)
}

func TestALargeWriteCostsNoOtherWriteItsHold(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var log testserver.Log
		db, reader := &database{}, newCache(t, s, options{})
		c := cacheOn(t, s, writesSlowly{s.Open()}, options{Logger: log.Logger()})
		many := make([]string, 800)
		for i := range many {
			many[i] = fmt.Sprint(i)
		}
		together(2, func(i int) {
			check(t, aside.Write(t.Context(), func(ctx context.Context) error {
				check(t, c.Delete(ctx, [][]string{many, {"a"}}[i]...))
				for range 30 {
					time.Sleep(time.Second)
					if db.cached(t, reader, "a") && i == 1 {
						return fmt.Errorf("the small Write's key was cached at %v", time.Now())
					}
				}
				return nil
			}))
		})
		equal(t, "warnings of the large Write's own holds", log.Count("a hold has lapsed"), 1)
	})
}

func TestAHoldIsLoggedOnlyIfItLapses(t *testing.T) {
	for outage, want := range map[time.Duration]int{2 * time.Second: 0, 7 * time.Second: 1, 20 * time.Second: 1} {
		t.Run(outage.String(), func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				var log testserver.Log
				b, fail, heal := s.OpenBreakable()
				c := cacheOn(t, s, b, options{Logger: log.Logger()})
				check(t, aside.Write(t.Context(), func(ctx context.Context) error {
					check(t, c.Delete(ctx, "a"))
					fail()
					time.AfterFunc(outage, heal)
					time.Sleep(10 * time.Second)
					return nil
				}))
				equal(t, "warnings", log.Count("a hold has lapsed"), want)
			})
		})
	}
}
