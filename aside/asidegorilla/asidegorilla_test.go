package asidegorilla

import (
	"context"
	"encoding/gob"
	"errors"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"reflect"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorilla/sessions"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

type session = sessions.Session

func want(t *testing.T, what string, got, expected any) {
	t.Helper()
	err, _ := got.(error)
	target, _ := expected.(error)
	if target != nil && errors.Is(err, target) || reflect.DeepEqual(got, expected) {
		return
	}
	t.Errorf("%s: got %v, want %v", what, got, expected)
}

func open(t *testing.T, b backend.Backend, namespace string) *Store {
	store, err := New(b, Options{Namespace: namespace})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close(context.Background()) })
	return store
}

// visit is one request. Its handler saves the session after change, unless that is nil.
type visit struct {
	change           func(*session)
	user             any
	isNew            bool
	loadErr, saveErr error
}

// browser is an HTTPS client with a cookie jar, and its server.
type browser struct {
	t      *testing.T
	store  *Store
	client *http.Client
	url    *url.URL
	visits chan *visit
	served chan *visit
}

func newBrowser(t *testing.T, b backend.Backend, namespace string) *browser {
	br := &browser{t: t, store: open(t, b, namespace), visits: make(chan *visit, 1), served: make(chan *visit, 2)}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := <-br.visits
		s, err := br.store.Get(r, "sid")
		v.user, v.isNew, v.loadErr = s.Values["user"], s.IsNew, err
		if v.change != nil {
			v.change(s)
			v.saveErr = s.Save(r, w)
		}
		br.served <- v
	}))
	t.Cleanup(server.Close)
	br.client = server.Client()
	br.client.Jar, _ = cookiejar.New(nil)
	br.url, _ = url.Parse(server.URL)
	return br
}

func (b *browser) visit(change func(*session)) *visit {
	b.visits <- &visit{change: change}
	response, err := b.client.Get(b.url.String())
	if err != nil {
		b.t.Error(err)
		return &visit{}
	}
	_ = response.Body.Close()
	return <-b.served
}

func (b *browser) id() string {
	for _, cookie := range b.client.Jar.Cookies(b.url) {
		return cookie.Value
	}
	return ""
}

func (b *browser) setID(id string) {
	b.client.Jar.SetCookies(b.url, []*http.Cookie{{Name: "sid", Value: id, Path: "/"}})
}

func logIn(s *session)    { s.ID, s.Values["user"] = "", "ada" }
func logOut(s *session)   { s.Options.MaxAge = -1 }
func remember(s *session) { s.Options.MaxAge = 90 * defaultMaxAge }
func touch(*session)      {}

func loggedIn(t *testing.T, test func(*testing.T, *browser)) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		b := newBrowser(t, site.Open(), site.Namespace)
		want(t, "the login", b.visit(logIn).saveErr, nil)
		test(t, b)
	})
}

func TestFlashesAndRegisteredTypesComeBackOnce(t *testing.T) {
	type notice struct{ Level int }
	gob.Register(notice{})
	loggedIn(t, func(t *testing.T, b *browser) {
		b.visit(func(s *session) {
			s.AddFlash("saved")
			s.AddFlash(&notice{Level: 2})
			s.AddFlash(make([]byte, 20_000), "large")
		})
		b.visit(func(s *session) {
			want(t, "flashes", s.Flashes(), []any{"saved", notice{Level: 2}})
			want(t, "flashes under a key", s.Flashes("large"), []any{make([]byte, 20_000)})
		})
		b.visit(func(s *session) { want(t, "values left", s.Values, map[any]any{"user": "ada"}) })
	})
}

func TestARefusedSaveKeepsTheSession(t *testing.T) {
	type unregistered struct{ N int }
	loggedIn(t, func(t *testing.T, b *browser) {
		for name, change := range map[string]func(*session){
			"an unregistered type": func(s *session) { s.ID, s.Values["x"] = "", unregistered{} },
			"an invalid path":      func(s *session) { s.ID, s.Options.Path = "", "/;" },
		} {
			if b.visit(change).saveErr == nil {
				t.Errorf("%s: got no error, want one", name)
			}
			want(t, "the user after "+name, b.visit(nil).user, "ada")
		}
	})
}

func TestASlowRequestCannotUndoALogoutOrAChangeOfID(t *testing.T) {
	loggedIn(t, func(t *testing.T, b *browser) {
		for _, ending := range []func(*session){logOut, logIn} {
			for _, slow := range []func(*session){touch, remember, logIn} {
				b.visit(logIn)
				old, current := b.id(), ""
				late := b.visit(func(s *session) {
					want(t, "the quick request", b.visit(ending).saveErr, nil)
					current = b.id()
					slow(s)
				})
				want(t, "the slow save", late.saveErr, aside.ErrNotFound)
				want(t, "the cookie", b.id(), current)
				want(t, "logged out", b.visit(nil).isNew, current == "")
				b.setID(old)
				want(t, "the old id's user", b.visit(nil).user, nil)
			}
		}
	})
}

func TestAnOutageIsAnErrorAndNotALogout(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		breakable, fail, heal := site.OpenBreakable()
		b := newBrowser(t, breakable, site.Namespace)
		b.visit(logIn)
		fail()
		want(t, "a logout", b.visit(logOut).saveErr, aside.ErrUnavailable)
		careless := b.visit(func(*session) {
			heal()
			testserver.Eventually(t, "the server is back", func() bool { return b.visit(nil).loadErr == nil })
		})
		want(t, "the load", careless.loadErr, aside.ErrUnavailable)
		want(t, "a save of what was not loaded", careless.saveErr, aside.ErrUnavailable)
		want(t, "the user", b.visit(nil).user, "ada")
	})
}

func TestAnUnreadableOrMadeUpSessionIsANewLogin(t *testing.T) {
	loggedIn(t, func(t *testing.T, b *browser) {
		want(t, "spoiling", b.store.records.Replace(t.Context(), key{Cookie: "sid", ID: b.id()}, record{Values: []byte("?")}), nil)
		for _, id := range []string{b.id(), "MADEUP"} {
			b.setID(id)
			v := b.visit(func(s *session) { s.ID, s.Values["user"] = id, "bob" })
			want(t, "the visit", []any{v.isNew, v.user, v.loadErr, v.saveErr}, []any{true, nil, nil, nil})
			want(t, "the new id's user", b.visit(nil).user, "bob")
			b.setID(id)
			want(t, "the refused id's user", b.visit(nil).user, nil)
		}
	})
}

// During a deploy, other processes may be able to read what this one cannot.
func TestALogoutEndsASessionThatThisProcessCannotRead(t *testing.T) {
	loggedIn(t, func(t *testing.T, b *browser) {
		k := key{Cookie: "sid", ID: b.id()}
		want(t, "spoiling", b.store.records.Replace(t.Context(), k, record{Values: []byte("?")}), nil)
		want(t, "the logout", b.visit(logOut).saveErr, nil)
		_, err := b.store.records.Get(t.Context(), k)
		want(t, "the session on the server", err, aside.ErrNotFound)
	})
}

func TestALogoutNeedNotLoadTheSession(t *testing.T) {
	loggedIn(t, func(t *testing.T, b *browser) {
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		r.AddCookie(&http.Cookie{Name: "sid", Value: b.id()})
		blank := sessions.NewSession(b.store, "sid")
		logOut(blank)
		want(t, "the logout", blank.Save(r, httptest.NewRecorder()), nil)
		want(t, "the old id's user", b.visit(nil).user, nil)
	})
}

func TestLifetimesFollowTheSessionsOptions(t *testing.T) {
	loggedIn(t, func(t *testing.T, b *browser) {
		for maxAge, expected := range map[int]time.Duration{0: 24 * time.Hour, 3600: time.Hour, 90 * 86400: 90 * 24 * time.Hour} {
			before := time.Now().Add(-time.Second)
			b.visit(func(s *session) { s.Options.MaxAge = maxAge })
			for _, change := range []func(*session){touch, logIn} {
				b.visit(change)
				deadline, err := b.store.records.Deadline(t.Context(), key{Cookie: "sid", ID: b.id()})
				if start := deadline.Add(-expected); err != nil || start.Before(before) || start.After(time.Now()) {
					t.Errorf("MaxAge %d: got %v and %v, want %v", maxAge, time.Until(deadline), err, expected)
				}
			}
		}
	})
}

func TestASaveRenewsTheSessionAndItsCookieOnlyWhenDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := open(t, backends.NewSite(t, "memory").Open(), "")
		var cookie string
		saveAfter := func(wait time.Duration) (isNew, sentCookie bool) {
			time.Sleep(wait)
			r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
			r.Header.Set("Cookie", cookie)
			s, err := store.Get(r, "sid")
			want(t, "load and save", errors.Join(err, sessions.Save(r, w)), nil)
			cookie = "sid=" + s.ID
			return s.IsNew, w.Header().Get("Set-Cookie") != ""
		}
		for _, step := range []struct {
			wait              time.Duration
			isNew, sentCookie bool
		}{{0, true, true}, {time.Minute, false, false}, {23 * time.Hour, false, true}, {23 * time.Hour, false, true}, {25 * time.Hour, true, true}} {
			isNew, sentCookie := saveAfter(step.wait)
			want(t, "new, and cookie sent, after "+step.wait.String(), []bool{isNew, sentCookie}, []bool{step.isNew, step.sentCookie})
		}
	})
}

func TestFinishedRequestsLeaveNothingInMemory(t *testing.T) {
	b := newBrowser(t, backends.NewSite(t, "memory").Open(), "")
	b.visit(logIn)
	b.client.CloseIdleConnections()
	testserver.Eventually(t, "the origins are freed", func() bool {
		runtime.GC()
		for range b.store.origins.Range {
			return false
		}
		return true
	})
}

// request loads the session that a Cookie header names, and saves it after change,
// unless that is nil.
func request(t *testing.T, store *Store, header string, change func(*session)) (*session, []*http.Cookie) {
	t.Helper()
	r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	r.Header.Set("Cookie", header)
	s, err := store.Get(r, "sid")
	want(t, "the load", err, nil)
	if change != nil {
		change(s)
		want(t, "the save", s.Save(r, w), nil)
	}
	return s, w.Result().Cookies()
}

func newCookie(t *testing.T, store *Store, change func(*session)) string {
	t.Helper()
	s, _ := request(t, store, "", change)
	return "sid=" + s.ID
}

func isLive(t *testing.T, store *Store, header string) bool {
	t.Helper()
	s, _ := request(t, store, header, nil)
	return !s.IsNew
}

func TestALoweredMaxAgeAppliesUnlessAHandlerChoseOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := backends.NewSite(t, "memory").Open()
		before, after := open(t, b, ""), open(t, b, "")
		after.Options.MaxAge = 3600
		busy, idle, remembered := newCookie(t, before, logIn), newCookie(t, before, logIn), newCookie(t, before, remember)

		s, cookies := request(t, after, busy, touch)
		if len(cookies) != 1 || cookies[0].MaxAge != 3600 {
			t.Errorf("got the cookies %v, want one with a MaxAge of 3600", cookies)
		}
		deadline, _ := after.records.Deadline(t.Context(), key{Cookie: "sid", ID: s.ID})
		want(t, "the lifetime", time.Until(deadline), time.Hour)

		time.Sleep(61 * time.Minute)
		want(t, "the idle session is live", isLive(t, after, idle), false)
		s, _ = request(t, after, remembered, touch)
		want(t, "the chosen MaxAge", s.Options.MaxAge, 90*defaultMaxAge)
	})
}

func TestVersion02SharesItsSessions(t *testing.T) {
	type record02 struct {
		Values  []byte
		MaxAge  int
		Renewed time.Time
	}
	b := backends.NewSite(t, "memory").Open()
	store := open(t, b, "")
	old, err := aside.NewStore(b, aside.StoreOptions[key, record02]{Name: "gorilla", TTL: ttl.For(time.Hour)})
	if err != nil {
		t.Fatal(err)
	}
	defer old.Close(t.Context())
	s, _ := request(t, store, "", logIn)
	saved, err := old.Update(t.Context(), key{Cookie: "sid", ID: s.ID}, func(r record02) (record02, error) { return r, nil })
	want(t, "what 0.2 read", []any{saved.MaxAge, err}, []any{defaultMaxAge, nil})
	s, _ = request(t, store, "sid="+s.ID, touch)
	want(t, "the user that 0.2 saved", s.Values["user"], "ada")

	store.Options.MaxAge = 3600
	s, _ = request(t, store, "sid="+s.ID, nil)
	want(t, "the MaxAge once this version has saved it", s.Options.MaxAge, 3600)
}

func TestTheLiveSessionIsFoundAmongCookiesOfOneName(t *testing.T) {
	store := open(t, backends.NewSite(t, "memory").Open(), "")
	live := newCookie(t, store, logIn)
	for _, header := range []string{"sid=ENDED; " + live, live + "; sid=ENDED", `sid=; other={"a":1}; sid=A; sid=A; ` + live} {
		want(t, header, isLive(t, store, header), true)
	}

	var many string
	for i := range 100 {
		many += "sid=" + strconv.Itoa(i) + "; "
	}
	misses := store.records.Stats().Misses
	want(t, "a session behind 100 ids is found", isLive(t, store, many+live), false)
	want(t, "lookups", store.records.Stats().Misses-misses, int64(maxIDs))
}

func TestALogoutOrALoginEndsEverySessionThatTheBrowserSent(t *testing.T) {
	store := open(t, backends.NewSite(t, "memory").Open(), "")
	for name, change := range map[string]func(*session){"a logout": logOut, "a login": logIn} {
		header := "sid=ENDED; " + newCookie(t, store, logIn) + "; " + newCookie(t, store, logIn)
		request(t, store, header, change)
		want(t, "an old id is live after "+name, isLive(t, store, header), false)
	}
}
