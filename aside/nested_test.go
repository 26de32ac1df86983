package aside_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func TestInvalidatingARowReachesWhatWasBuiltFromItAtAnyDepth(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db, writer := &database{}, newCache(t, s, options{})
		w := newTower(t, s, s.Open(), via, db, options{})
		w.pages.want(t, "a b", "a b")
		w.pages.want(t, "b", "b")
		loads := 2
		for _, invalidate := range invalidations {
			for row, page := range map[string]string{"new": "new b", "": "- b", "newer": "newer b"} {
				db.set("a", row)
				check(t, invalidate(t.Context(), writer, "a"))
				w.pages.want(t, "a b", page)
				w.pages.want(t, "a b", page)
				w.pages.want(t, "b", "b")
				loads++
				w.pages.wantLoads(t, loads)
			}
		}
	})
}

func TestARowThatWasReloadedMeanwhileStillSpoilsThePage(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db := &database{}
		w := newTower(t, s, s.Open(), via, db, options{})
		db.set("a", "")
		w.pages.want(t, "a", "-")
		for _, row := range []string{"inserted", "updated"} {
			db.set("a", row)
			check(t, w.rows.Delete(t.Context(), "a"))
			w.rows.want(t, "a", row)
			w.pages.want(t, "a", row)
		}
	})
}

func TestAWriteThatRacesAnOuterLoadIsNotLost(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db, b, writer := &database{}, s.Open(), newCache(t, s, options{})
		w := newTower(t, s, b, via, db, options{})
		for way, invalidate := range invalidations {
			key := strings.ReplaceAll(way, " ", "-")
			pages := newLevel(t, s, b, via, options{Name: "page", Loader: racing(w.orders.read, 1, func() {
				db.set(key, "new")
				equal(t, way, invalidate(t.Context(), writer, key), nil)
			})})
			check(t, errOf(pages.read(t.Context(), key)))
			pages.want(t, key, "new")
		}
	})
}

func TestACallerWhoComesAfterAnInnerDeleteDoesNotShareTheOuterLoad(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, there backend.Backend) {
		writer := cacheOn(t, s, there, options{})
		for key, via := range map[string]reading{"Get": byGet, "Load": byLoad} {
			db := &database{}
			w := newTower(t, s, here, via, db, options{})
			pages := newLevel(t, s, here, via, options{Name: "page", Loader: racing(w.orders.read, 1, func() { time.Sleep(200 * time.Millisecond) })})
			go func() { _, _ = pages.read(t.Context(), key) }()
			synctest.Wait()
			db.set(key, "new")
			check(t, writer.Delete(t.Context(), key))
			pages.want(t, key, "new")
			time.Sleep(time.Second)
		}
	})
}

func TestALocalCopyGoesWithTheRowsThatItWasBuiltFrom(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db, writers := &database{}, []*cache{nil, newCache(t, s, options{})}
		w := newTower(t, s, s.Open(), via, db, withLocal())
		if writers[0] = w.rows.cache; s.Name == "memcached" {
			writers = writers[:1] // it announces nothing
		}
		for i, writer := range writers {
			for way, invalidate := range invalidations {
				before := w.pages.Stats().LocalHits
				testserver.Eventually(t, "the page is local", func() bool {
					check(t, errOf(w.pages.read(t.Context(), "a")))
					return w.pages.Stats().LocalHits > before
				})
				db.set("a", fmt.Sprint(way, i))
				check(t, invalidate(t.Context(), writer, "a"))
				if writer != w.rows.cache {
					testserver.Eventually(t, "the page is current", func() bool {
						page, _ := w.pages.read(t.Context(), "a")
						return page == db.row("a")
					})
				}
				w.pages.want(t, "a", db.row("a"))
			}
		}
	})
}

func TestALoaderIsNotServedFromALaggingLocalTier(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db, deaf := &database{}, &counting{Backend: s.Open()}
		w := newTower(t, s, deaf, via, db, withLocal())
		db.makeLocal(t, w.rows.cache, "a")
		db.set("a", "new")
		check(t, newCache(t, s, options{}).Delete(t.Context(), "a"))
		w.pages.want(t, "a", "new")
	})
}

func TestAnUntrackedReadIsNoDependency(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db, b := &database{}, s.Open()
		w := newTower(t, s, b, via, db, options{})
		pages := newLevel(t, s, b, via, options{Name: "page", Loader: func(ctx context.Context, key string) (string, error) {
			advert, _ := w.orders.read(aside.Untracked(ctx), "advert")
			order, err := w.orders.read(ctx, key)
			return order + " " + advert, err
		}})
		pages.want(t, "a", "a advert")
		db.set("advert", "sale")
		check(t, w.rows.Delete(t.Context(), "advert"))
		pages.want(t, "a", "a advert")
		w.orders.want(t, "advert", "sale") // its own loader's reads were tracked
		check(t, w.rows.Delete(t.Context(), "a"))
		pages.want(t, "a", "a sale")
	})
}

func TestAStaleRowIsNeverStoredInAPageAndTrackStaleSeesIt(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, _ backend.Backend) {
		for key, via := range map[string]reading{"Get": byGet, "Load": byLoad} {
			db := &database{}
			w := newTower(t, s, here, via, db, options{TTL: ttl.For(time.Minute).WithStaleIfError(time.Hour)})
			wantPage := func(want string, wantStale bool) {
				t.Helper()
				ctx, stale := aside.TrackStale(t.Context())
				page, err := w.pages.read(ctx, key)
				check(t, err)
				equal(t, "the page", page, want)
				equal(t, key+" was stale", stale(), wantStale)
			}
			wantPage(key, false)
			time.Sleep(2 * time.Minute)
			db.failing.Store(true)
			wantPage(key, true)
			wantPage(key, true)
			w.orders.wantMiss(t, key)
			w.pages.wantMiss(t, key)
			db.set(key, "new")
			db.failing.Store(false)
			time.Sleep(time.Minute)
			wantPage("new", false)
		}
	})
}

func TestAnUncachedRowIsNeverStoredInAPage(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db, writer := &database{}, newCache(t, s, options{})
		w := newTower(t, s, s.Open(), via, db, options{TTLFor: func(key, _ string) ttl.Policy {
			return map[string]ttl.Policy{"expired": ttl.Unix(1)}[key]
		}})
		wantUnstored := func(key string) {
			t.Helper()
			w.pages.want(t, key, db.row(key))
			w.pages.wantMiss(t, key)
			db.set(key, "new")
			w.pages.want(t, key, "new")
		}
		wantUnstored("expired")
		check(t, aside.Write(t.Context(), func(ctx context.Context) error {
			check(t, writer.Delete(ctx, "held"))
			check(t, writer.DeleteTag(ctx, "only tag-held"))
			wantUnstored("held")
			wantUnstored("tag-held")
			return nil
		}))
		w.rows.SetBypass(true)
		wantUnstored("bypassed")
	})
}

func TestARowFromAnotherBackendCapsThePagesDeadline(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, _ backend.Backend) {
		db, elsewhere := &database{}, backends.NewSite(t, "memory")
		b, fail, _ := elsewhere.OpenBreakable()
		rows := newLevel(t, elsewhere, b, byLoad, options{Loader: db.load, TTL: ttl.For(time.Minute).WithJitter(0)})
		pages := newLevel(t, s, here, byLoad, options{Name: "page", Loader: rows.join})
		pages.want(t, "a", "a")
		db.set("a", "new")
		time.Sleep(time.Minute - time.Millisecond)
		pages.want(t, "a", "a")
		time.Sleep(time.Millisecond)
		pages.want(t, "a", "new")

		fail()
		pages.want(t, "b", "b")
		pages.wantMiss(t, "b")
	})
}

func TestARefreshOfARowReloadsThePageOnlyIfItChangedSomething(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, _ backend.Backend) {
		for key, via := range map[string]reading{"Get": byGet, "Load": byLoad} {
			db := &database{}
			w := newTower(t, s, here, via, db, options{TTL: ttl.For(time.Minute).WithJitter(0).WithRefreshAhead(0.5)})
			refresh := func() {
				time.Sleep(31 * time.Second)
				check(t, errOf(w.rows.read(t.Context(), key)))
				synctest.Wait()
			}
			w.pages.want(t, key, key)
			for range 4 {
				refresh()
				w.pages.want(t, key, key)
			}
			db.wantQueries(t, 5)
			w.orders.wantLoads(t, 1)
			w.pages.wantLoads(t, 1)
			db.set(key, "new")
			refresh()
			w.pages.want(t, key, "new")
		}
	})
}
