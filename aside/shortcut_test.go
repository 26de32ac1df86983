package aside_test

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func TestAnUnchangedEntryIsDecodedOnceAndAChangedOneAgain(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, reader, writer := &database{}, newCache(t, s, options{}), newCache(t, s, options{})
		for _, row := range []string{"first", "second"} {
			db.set("a", row)
			check(t, writer.Delete(t.Context(), "a"))
			db.wantRow(t, writer, "a", row)
			// Each decoding gives a string memory of its own, and a clone shares it.
			decodings := map[uintptr]string{}
			for range 10 {
				got, err := reader.Peek(t.Context(), "a")
				equal(t, fmt.Sprint("the row, with the error ", err), got, row)
				decodings[reflect.ValueOf(got).Pointer()] = got
			}
			equal(t, "decodings", len(decodings), 1)
		}
	})
}

func TestTheValueThatALeaseCarriedIsNotTakenForItsResult(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db := &database{}
		caches := processes(t, s, 2, options{TTL: ttl.For(time.Minute).WithRefreshAhead(0.9)})
		db.wantRow(t, caches[0], "a", "a")
		time.Sleep(30 * time.Second)
		db.set("a", "new")
		finish := db.stalled(t, caches[0], "a")
		db.wantRow(t, caches[1], "a", "a")
		finish()
		db.wantRow(t, caches[1], "a", "new")
	})
}

// chill reads so many missing keys that c stops looking them up.
func chill(t *testing.T, db *database, c *cache) {
	for range 40 {
		key := fmt.Sprint("cold ", db.queries.Load())
		db.wantRow(t, c, key, key)
	}
}

func TestAColdCacheTakesItsLeaseWithoutALookup(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, b := &database{}, &backends.Counting{Backend: s.Open()}
		c := cacheOn(t, s, b, options{})
		chill(t, db, c)
		before := b.Keys.Load()
		db.wantRow(t, c, "a", "a")
		equal(t, "commands for a miss", b.Keys.Load()-before, 2)

		for range 20 {
			db.wantRow(t, c, "a", "a")
		}
		equal(t, "stats", c.Stats(), aside.Stats{Hits: 20, Misses: 41, Loads: 41})
		before = b.Keys.Load()
		db.wantRow(t, c, "a", "a")
		equal(t, "commands for a hit, once it is warm", b.Keys.Load()-before, 1)
	})
}

func TestAColdCacheHeedsHoldsDeletesAndOutages(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		b, fail, _ := s.OpenBreakable()
		db, c, writer := &database{}, cacheOn(t, s, b, options{}), newCache(t, s, options{})
		chill(t, db, c)
		check(t, aside.Write(t.Context(), func(ctx context.Context) error {
			check(t, writer.Delete(ctx, "held"))
			equal(t, "cached while held", db.cached(t, c, "held"), false)
			return nil
		}))

		chill(t, db, c)
		finish := db.stalled(t, c, "overtaken")
		db.set("overtaken", "new")
		check(t, writer.Delete(t.Context(), "overtaken"))
		finish()
		db.wantRow(t, c, "overtaken", "new")

		chill(t, db, c)
		fail()
		db.wantRow(t, c, "down", "down")
	})
}
