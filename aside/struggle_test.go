package aside_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bestby-go/bestby/ttl"
)

// taking returns a loader that heeds its context, and takes what d says.
func taking(d func() time.Duration) loader {
	return func(ctx context.Context, key string) (string, error) {
		select {
		case <-time.After(d()):
			return key, nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

func TestMoreSlowKeysThanSlotsAreAllCachedInTheEnd(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		c := newCache(t, s, options{MaxLoads: 8, Loader: taking(func() time.Duration { return 4 * time.Second })})
		together(9, func(i int) {
			var err error
			for range 300 {
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				_, err = c.Load(ctx, fmt.Sprint(i))
				cancel()
			}
			equal(t, "the last read's error", err, nil)
		})
	})
}

func TestAHungQueryIsTriedAgainForCallersThatAreCancelled(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		var queries atomic.Int64
		c := newCache(t, s, options{Loader: taking(func() time.Duration {
			if queries.Add(1) == 1 {
				return time.Hour
			}
			return time.Millisecond
		})})
		for range 4 {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(300*time.Millisecond, cancel)
			_, _ = c.Load(ctx, "a")
		}
		check(t, errOf(c.Peek(t.Context(), "a")))
	})
}

func TestGetServesTheLastGoodValueWhileQueriesOutlastItsCallers(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{TTL: ttl.For(time.Minute).WithStaleIfError(time.Hour)})
		db.wantRow(t, c, "a", "a")
		time.Sleep(time.Minute)
		hang := taking(func() time.Duration { return time.Hour })
		hasty, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		is(t, errOf(c.Get(hasty, "a", hang)), context.DeadlineExceeded)
		time.Sleep(time.Millisecond)
		check(t, errOf(c.Get(t.Context(), "a", hang)))
		equal(t, "loads", c.Stats().Loads, 2)
	})
}
