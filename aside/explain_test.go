package aside_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func debugLog() (*testserver.Log, *slog.Logger) {
	log := &testserver.Log{}
	return log, slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func wantLogged(t *testing.T, log *testserver.Log, text string, times int) {
	t.Helper()
	if log.Count(text) != times || log.Count("secret") > 0 {
		t.Errorf("want %q %d times, and no key or tag, in:\n%s", text, times, log)
	}
}

func TestAnAccessTokenAsADependencyShowsAsOutdatedAndIsNamed(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		b := s.Open()
		log, logger := debugLog()
		tokens := cacheOn(t, s, b, options{Name: "access token", TTL: ttl.For(time.Minute), Loader: func(context.Context, string) (string, error) {
			return time.Now().String(), nil
		}})
		rates := cacheOn(t, s, b, options{Logger: logger, Loader: func(ctx context.Context, key string) (string, error) {
			return key, errOf(tokens.Load(ctx, "secret"))
		}})
		for range 4 {
			check(t, errOf(rates.Load(t.Context(), "secret")))
			time.Sleep(2 * time.Minute)
		}
		equal(t, "the counters", rates.Stats(), aside.Stats{Misses: 4, Loads: 4, Outdated: 3})
		wantLogged(t, log, `has expired or been evicted" inner="access token"`, 3)
	})
}

func TestAnInnerReadThatIsNeverStoredShowsAsDiscardedAndIsNamed(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, b := &database{}, s.Open()
		log, logger := debugLog()
		offers := cacheOn(t, s, b, options{Name: "offer", Logger: logger, TTL: ttl.Until(time.Now().Add(-time.Hour)), Loader: db.load})
		pages := cacheOn(t, s, b, options{Logger: logger, Loader: offers.Load})
		for range 3 {
			check(t, errOf(pages.Load(t.Context(), "secret")))
		}
		equal(t, "the counters", pages.Stats(), aside.Stats{Misses: 3, Loads: 3, Discarded: 3})
		wantLogged(t, log, `name=row cause="a read inside its loader got a value that was not stored" inner=offer`, 3)
		wantLogged(t, log, `name=offer cause="its deadline has passed"`, 3)
	})
}

func TestEachWayInWhichTheCacheDoesNotHelpIsCountedAndLogged(t *testing.T) {
	type world struct {
		*cache
		ctx  context.Context
		db   *database
		read func(context.Context)
		fail func()
	}
	for cause, c := range map[string]struct {
		want aside.Stats
		play func(world)
	}{
		"a tag was deleted": {aside.Stats{Outdated: 1, Invalidations: 2}, func(w world) {
			_ = w.DeleteTag(w.ctx, "all", "another")
			w.read(w.ctx)
		}},
		"the Cache was cleared": {aside.Stats{Outdated: 1}, func(w world) {
			_ = w.Clear(w.ctx)
			w.read(w.ctx)
		}},
		"a Write or ReplicaLag holds": {aside.Stats{Bypassed: 1, Invalidations: 1}, func(w world) {
			_ = aside.Write(w.ctx, func(ctx context.Context) error {
				defer w.read(w.ctx)
				return w.Delete(ctx, "secret")
			})
		}},
		"inside a Write": {aside.Stats{Bypassed: 1}, func(w world) {
			_ = aside.Write(w.ctx, func(ctx context.Context) error { w.read(ctx); return nil })
		}},
		"from Bypass":    {aside.Stats{Bypassed: 1}, func(w world) { w.read(aside.Bypass(w.ctx)) }},
		"SetBypass":      {aside.Stats{Bypassed: 1}, func(w world) { w.SetBypass(true); w.read(w.ctx) }},
		"did not answer": {aside.Stats{Bypassed: 1}, func(w world) { w.fail(); w.read(w.ctx) }},
		"invalidated or evicted during the load": {aside.Stats{Discarded: 1, Invalidations: 1}, func(w world) {
			_, _ = w.Get(w.ctx, "secret too", racing(w.db.load, 1, func() { _ = w.Delete(w.ctx, "secret too") }))
		}},
	} {
		t.Run(cause, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				log, logger := debugLog()
				b, fail, _ := s.OpenBreakable()
				w := world{cache: cacheOn(t, s, b, options{Logger: logger, Tags: tagAll}), ctx: t.Context(), db: &database{}, fail: fail}
				w.read = func(ctx context.Context) { check(t, errOf(w.Get(ctx, "secret", w.db.load))) }
				w.read(w.ctx)
				c.play(w)
				got := w.Stats()
				equal(t, "the counters", aside.Stats{Outdated: got.Outdated, Bypassed: got.Bypassed, Discarded: got.Discarded, Invalidations: got.Invalidations}, c.want)
				wantLogged(t, log, cause, 1)
			})
		})
	}
}

func TestBypassReachesEveryLoaderAndNeitherSharesNorStores(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db := &database{}
		w := newTower(t, s, s.Open(), via, db, withLocal())
		w.pages.want(t, "a", "a")
		db.set("a", "new")
		together(3, func(int) {
			got, err := w.pages.read(aside.Bypass(t.Context()), "a")
			equal(t, fmt.Sprint("the page, with the error ", err), got, "new")
		})
		db.wantQueries(t, 4)
		w.pages.want(t, "a", "a")
		w.rows.want(t, "a", "a")
	})
}

func TestBypassCountsAgainstMaxLoadsExceptForGetInsideWrite(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{MaxLoads: 1})
		finish, done := db.stalled(t, c, "in the only slot"), make(chan struct{})
		check(t, aside.Write(aside.Bypass(t.Context()), func(ctx context.Context) error { return errOf(c.Get(ctx, "a", db.load)) }))
		go func() {
			defer close(done)
			equal(t, "the error", errOf(c.Get(aside.Bypass(t.Context()), "a", db.load)), nil)
		}()
		synctest.Wait()
		db.wantQueries(t, 2)
		finish()
		<-done
		db.wantQueries(t, 3)
	})
}

func TestHashKeysKeepsEveryKeyFromTheServer(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, c := &database{}, newCache(t, s, options{HashKeys: true})
		name := c.ServerKey("secret")
		if !strings.Contains(name, ":row:#k") || strings.Contains(name, "secret") {
			t.Errorf("got the server key %s, want a hashed one", name)
		}
		equal(t, "a key that is hashed anyway", c.ServerKey("two words"), newCache(t, s, options{}).ServerKey("two words"))
		db.wantRow(t, c, "secret", "secret")
		check(t, errOf(c.Peek(t.Context(), "secret")))
		if !stored(t, s.Open(), name).Found {
			t.Errorf("got nothing under %s, want the entry", name)
		}
		check(t, c.Delete(t.Context(), "secret"))
		is(t, errOf(c.Peek(t.Context(), "secret")), aside.ErrMiss)
	})
}
