package aside_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func TestClearReachesEveryProcessAndWhatWasBuiltFromTheCacheButNoOther(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, there backend.Backend) {
		writer := cacheOn(t, s, there, options{})
		for key, o := range map[string]options{"remote": {}, "local": withLocal()} {
			db := &database{}
			w := newTower(t, s, here, byLoad, db, o)
			other := newLevel(t, s, here, byLoad, options{Name: "rows", Loader: db.load, Tags: tagAll})
			db.set("absent", "")
			for range 3 {
				w.pages.want(t, key, key)
				other.want(t, key, key)
				db.wantRow(t, w.rows.cache, key, key)
				db.wantRow(t, w.rows.cache, "absent", "")
			}
			db.set(key, "new")
			db.set("absent", "inserted")
			began := time.Now()
			check(t, writer.Clear(t.Context()))
			if took := time.Since(began); took > 2*time.Second {
				t.Errorf("Clear took %v, want 2s at most", took)
			}
			w.pages.want(t, key, "new")
			w.rows.want(t, key, "new")
			w.rows.want(t, "absent", "inserted")
			other.want(t, key, key)
			check(t, errOf(w.pages.Peek(t.Context(), key)))
			check(t, writer.Delete(t.Context(), "absent"))
		}
	})
}

func TestALoadThatAClearOvertakesIsNeitherSharedNorServed(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, there backend.Backend) {
		db, writer := &database{}, cacheOn(t, s, there, options{})
		for key, via := range map[string]reading{"Get": byGet, "Load": byLoad} {
			rows := newLevel(t, s, here, via, options{Loader: racing(db.load, 1, func() { time.Sleep(1500 * time.Millisecond) })})
			go func() { _, _ = rows.read(t.Context(), key) }()
			synctest.Wait()
			db.set(key, "new")
			check(t, writer.Clear(t.Context()))
			rows.want(t, key, "new")
			time.Sleep(2 * time.Second)
			db.wantRow(t, writer, key, "new")
		}
	})
}

func TestAClearInsideWriteCoversWhatWasCachedBeforeTheCommit(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, there backend.Backend) {
		db, reader, writer := &database{}, cacheOn(t, s, here, options{}), cacheOn(t, s, there, options{})
		check(t, aside.Write(t.Context(), func(ctx context.Context) error {
			check(t, writer.Clear(ctx))
			db.wantRow(t, reader, "a", "a")
			db.set("a", "new")
			return nil
		}))
		db.wantRow(t, reader, "a", "new")
	})
}

func TestALostMarkerEmptiesNothingAndIsPutBack(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, there backend.Backend) {
		db, c, marker := &database{}, cacheOn(t, s, here, options{}), s.Namespace+":row:#clear"
		db.wantRow(t, c, "before", "before")
		check(t, c.Clear(t.Context()))
		db.wantRow(t, c, "after", "after")
		equal(t, "the marker is there", stored(t, there, marker).Found, true)
		check(t, there.Apply(t.Context(), []backend.Op{{Key: marker, Delete: true}})[0])
		check(t, errOf(cacheOn(t, s, there, options{}).Peek(t.Context(), "after")))
		time.Sleep(time.Second)
		check(t, errOf(c.Peek(t.Context(), "after")))
		synctest.Wait()
		is(t, errOf(cacheOn(t, s, there, options{}).Peek(t.Context(), "before")), aside.ErrMiss)
	})
}

func TestAClearDuringAnOutageIsPendingAndLandsLater(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		b, fail, heal := s.OpenBreakable()
		db, writer, reader := &database{}, cacheOn(t, s, b, options{}), newCache(t, s, options{})
		db.wantRow(t, reader, "a", "a")
		db.set("a", "new")
		fail()
		is(t, writer.Clear(t.Context()), aside.ErrPending)
		heal()
		testserver.Eventually(t, "the entry is cleared", func() bool { return errOf(reader.Peek(t.Context(), "a")) != nil })
		db.wantRow(t, reader, "a", "new")
	})
}

func TestABypassSendsThisProcessToItsLoaderWhileItsInvalidationsGoOn(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db, o := &database{}, withLocal()
		o.Loader = db.load
		rows, other := newLevel(t, s, s.Open(), via, o), newCache(t, s, options{Tags: tagAll})
		db.makeLocal(t, rows.cache, "a")
		db.wantRow(t, other, "kept", "kept")
		db.set("a", "new")

		rows.SetBypass(true)
		for _, key := range []string{"a", "a", "kept", "cold"} {
			rows.want(t, key, db.row(key))
		}
		rows.wantLoads(t, 4)
		is(t, errOf(other.Peek(t.Context(), "cold")), aside.ErrMiss)
		db.wantRow(t, other, "a", "a")
		check(t, rows.Delete(t.Context(), "a"))
		db.wantRow(t, other, "a", "new")

		rows.SetBypass(false)
		rows.want(t, "a", "new")
		rows.want(t, "kept", "kept")
		rows.wantLoads(t, 4)
	})
}
