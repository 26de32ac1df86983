package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/asidescs"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func withBrowser(t *testing.T, test func(*testing.T, *browser)) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		test(t, newBrowser(t, newStore(t, site.Open(), site.Namespace)))
	})
}

func TestASlowRequestCannotUndoALogout(t *testing.T) {
	withBrowser(t, func(_ *testing.T, b *browser) {
		old := b.logIn()
		finish := b.startSlowRequest()
		b.want(200, "POST", "/logout")
		finish()
		b.setToken(old)
		b.want(401, "GET", "/me")
	})
}

func TestASlowRequestCannotUndoAChangeOfID(t *testing.T) {
	withBrowser(t, func(_ *testing.T, b *browser) {
		old := b.logIn()
		finish := b.startSlowRequest()
		b.logIn()
		finish()
		b.want(200, "GET", "/me") // the jar still has the new id
		b.setToken(old)
		b.want(401, "GET", "/me")
	})
}

func TestALogoutOutlastsARestartThatLosesItsTombstone(t *testing.T) {
	server := testserver.StartRedis(t)
	redis, err := goredis.New(testserver.Client(t, server.Addr))
	must(t, err)
	t.Cleanup(func() { _ = redis.Close() })
	store := newStore(t, redis, "test")
	leaver, stayer := newBrowser(t, store), newBrowser(t, store)
	old := leaver.logIn()
	stayer.logIn()
	crash := server.Snapshot()
	finish := leaver.startSlowRequest()
	leaver.want(200, "POST", "/logout")
	crash()
	testserver.Eventually(t, "the logout is repeated", func() bool {
		_, found, err := store.Find(old)
		return err == nil && !found
	})
	finish()
	leaver.setToken(old)
	leaver.want(401, "GET", "/me")
	stayer.want(200, "GET", "/me")
}

func TestAMadeUpIDGivesWayToASafeCookie(t *testing.T) {
	withBrowser(t, func(t *testing.T, b *browser) {
		b.setToken("made-up")
		cookies := b.want(200, "POST", "/cart")
		if len(cookies) != 1 {
			t.Fatalf("got the cookies %v, want one", cookies)
		}
		if c := cookies[0]; c.Value == "made-up" || !c.Secure || !c.HttpOnly || c.SameSite != http.SameSiteLaxMode {
			t.Errorf("got %v, want a new id that is Secure, HttpOnly and SameSite=Lax", c)
		}
	})
}

func TestAnOutageIsAnErrorAndNoLogout(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		server, fail, heal := site.OpenBreakable()
		store := newStore(t, server, site.Namespace)
		b := newBrowser(t, store)
		token := b.logIn()
		fail()
		b.want(503, "GET", "/me")
		heal()
		testserver.Eventually(t, "the server is back", func() bool {
			_, _, err := store.Find(token)
			return err == nil
		})
		b.want(200, "GET", "/me")
	})
}

func TestAnUnreadableSessionIsANewLogin(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		b := newBrowser(t, newStore(t, site.Open(), site.Namespace))
		b.logIn()
		b.want(200, "POST", "/outdated")
		b.want(401, "GET", "/me")

		other, err := aside.NewStore(site.Open(), aside.StoreOptions[string, int]{Name: "session", Namespace: site.Namespace, TTL: ttl.Session()})
		must(t, err)
		must(t, other.Set(t.Context(), b.logIn(), 7))
		must(t, other.Close(t.Context()))
		b.want(401, "GET", "/me")
		b.logIn()
		b.want(200, "GET", "/me")
	})
}

func TestLifetimesAreThoseOfTheSessionManager(t *testing.T) {
	sessions := newSessions(nil) // scs.New starts a goroutine, which must stay outside the bubble
	synctest.Test(t, func(t *testing.T) {
		site := backends.NewSite(t, "memory")
		sessions.Store = newStore(t, site.Open(), site.Namespace)
		handler := sessions.LoadAndSave(newRouter(sessions))
		want := func(status int, method, path string, cookie *http.Cookie) []*http.Cookie {
			t.Helper()
			w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, nil)
			r.AddCookie(cookie)
			if handler.ServeHTTP(w, r); w.Code != status {
				t.Fatalf("%s at %v: got %d, want %d", path, time.Now().UTC(), w.Code, status)
			}
			return w.Result().Cookies()
		}
		none := &http.Cookie{Name: "other"}
		idle := want(200, "POST", "/login?user=a", none)[0]
		time.Sleep(31 * time.Minute)
		want(401, "GET", "/me", idle)
		busy := want(200, "POST", "/login?user=a", none)[0]
		for range 25 { // the last read is 11h36m after the login
			want(200, "GET", "/me", busy)
			time.Sleep(29 * time.Minute)
		}
		want(401, "GET", "/me", busy)
	})
}

func wantData(t *testing.T, store *asidescs.Store, token, want string) {
	t.Helper()
	if data, found, err := store.Find(token); string(data) != want || found != (want != "") || err != nil {
		t.Errorf("%s: got %q, %v, %v; want %q", token, data, found, err, want)
	}
}

func TestFindGivesTheLastCommitUntilItExpiresOrIsDeleted(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		store, later := newStore(t, site.Open(), site.Namespace), time.Now().Add(time.Hour)
		wantData(t, store, "a", "")
		for _, data := range []string{"first", "second"} {
			must(t, store.Commit("a", []byte(data), later))
			wantData(t, store, "a", data)
		}
		must(t, store.Delete("a"))
		wantData(t, store, "a", "")
		must(t, store.Delete("missing"))

		must(t, store.Commit("b", []byte("brief"), time.Now().Add(50*time.Millisecond)))
		testserver.Eventually(t, "the session expires", func() bool {
			_, found, err := store.Find("b")
			return err == nil && !found
		})
	})
}

func TestALogoutTakesEffectAfterTheUserHasClosedTheTab(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		store := newStore(t, site.Open(), site.Namespace)
		must(t, store.Commit("a", []byte("data"), time.Now().Add(time.Hour)))
		request, closeTab := context.WithCancel(t.Context())
		closeTab()
		must(t, store.DeleteCtx(request, "a"))
		wantData(t, store, "a", "")
	})
}

func TestASaveTakesEffectAfterTheBrowserHasLeft(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		store := newStore(t, site.Open(), site.Namespace)
		must(t, store.Commit("a", []byte("a full basket"), time.Now().Add(time.Hour)))
		request, leave := context.WithCancel(t.Context())
		leave()
		must(t, store.CommitCtx(request, "a", []byte("an empty basket"), time.Now().Add(time.Hour)))
		wantData(t, store, "a", "an empty basket")

		// This could be a session whose logout has lost its tombstone.
		err := store.CommitCtx(request, "b", []byte("data"), time.Now().Add(time.Hour))
		if !errors.Is(err, context.Canceled) || errors.Is(err, aside.ErrUnavailable) {
			t.Errorf("a missing session: got %v, want only context.Canceled", err)
		}
		wantData(t, store, "b", "")
	})
}

func TestAPageThatLoadsWhileAnotherTabLogsInIsServed(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		sessions := newSessions(newStore(t, site.Open(), site.Namespace))
		serve := func(handler http.Handler, cookie *http.Cookie) *httptest.ResponseRecorder {
			w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/login?user=a", nil)
			r.AddCookie(cookie)
			sessions.LoadAndSave(handler).ServeHTTP(w, r)
			return w
		}
		cookie := serve(newRouter(sessions), &http.Cookie{Name: "other"}).Result().Cookies()[0]
		page := serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			serve(newRouter(sessions), cookie)
			_, _ = w.Write([]byte("the page"))
		}), cookie)
		if set := page.Header().Get("Set-Cookie"); page.Code != 200 || page.Body.String() != "the page" || set != "" {
			t.Errorf("got %d %q and the cookie %q, want 200, the page and no cookie", page.Code, page.Body, set)
		}
	})
}

func TestErrorFuncTellsAnOutageFromAFault(t *testing.T) {
	for err, want := range map[error]int{aside.ErrUnavailable: 503, context.Canceled: 503, errors.New("a codec failed"): 500} {
		w := httptest.NewRecorder()
		if asidescs.ErrorFunc(w, httptest.NewRequest("GET", "/", nil), err); w.Code != want {
			t.Errorf("%v: got %d, want %d", err, w.Code, want)
		}
	}
}

func TestACommitPastItsExpiryLeavesNoSession(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		store := newStore(t, site.Open(), site.Namespace)
		must(t, store.Commit("old", []byte("data"), time.Now().Add(time.Hour)))
		for _, token := range []string{"old", "new"} {
			must(t, store.Commit(token, []byte("data"), time.Now().Add(-time.Second)))
			wantData(t, store, token, "")
		}
	})
}

func TestCommitsThatRaceAnotherProcessesLogoutNeverOutliveIt(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		saver, ender := newStore(t, site.Open(), site.Namespace), newStore(t, site.Open(), site.Namespace)
		for i := range 20 {
			token := strconv.Itoa(i)
			commit := func() error { return saver.Commit(token, []byte("data"), time.Now().Add(time.Hour)) }
			must(t, commit())
			var racers sync.WaitGroup
			for range 3 {
				racers.Go(func() { _ = commit() })
			}
			must(t, ender.Delete(token))
			racers.Wait()
			if err := commit(); !errors.Is(err, asidescs.ErrEnded) {
				t.Fatalf("got %v, want ErrEnded", err)
			}
			wantData(t, saver, token, "")
		}
	})
}
