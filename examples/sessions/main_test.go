package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/examples/internal/programtest"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func TestOneUserOnTwoDevices(t *testing.T) {
	programtest.WantOutput(t, run, `laptop GET /me: 401 log in
laptop POST /login?user=demo: 200
phone POST /login?user=demo: 200
laptop POST /rotate: 200
laptop GET /me: 200 demo
phone POST /logout-everywhere: 200
laptop GET /me: 401 log in
laptop POST /login?user=demo: 200
laptop POST /logout: 200
laptop GET /me: 401 log in
`)
}

func TestLifetimesRotationAndAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		env := programtest.Env(t, backends.NewSite(t, "memory"))
		handler, _ := newHandler(env)
		want := func(status int, method, path string, cookies []*http.Cookie) []*http.Cookie {
			t.Helper()
			w, r := httptest.NewRecorder(), httptest.NewRequest(method, path, nil)
			for _, cookie := range cookies {
				r.AddCookie(cookie)
			}
			if handler.ServeHTTP(w, r); w.Code != status {
				t.Errorf("%s at %v: got %d, want %d", path, time.Now().UTC(), w.Code, status)
			}
			return w.Result().Cookies()
		}
		idle, old := want(200, "POST", "/login?user=a", nil), want(200, "POST", "/login?user=a", nil)
		busy := want(200, "POST", "/rotate", old)
		want(401, "GET", "/me", old)

		env.Backend.(*backends.Process).SetError(errors.New("down"))
		want(503, "GET", "/me", busy)
		env.Backend.(*backends.Process).SetError(nil)

		for range 36 {
			want(200, "GET", "/me", busy)
			time.Sleep(20 * time.Minute)
		}
		want(401, "GET", "/me", idle)
		want(401, "GET", "/me", busy)
	})
}

func TestASessionThatNoLongerFitsItsTypeAsksForANewLogin(t *testing.T) {
	type oldSession struct{ User int }
	env := programtest.Env(t, backends.NewSite(t, "memory"))
	beforeDeploy, err := aside.NewStore(env.Backend, aside.StoreOptions[string, oldSession]{
		Name: "session", Namespace: env.Namespace, TTL: ttl.Session(),
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := beforeDeploy.Set(t.Context(), "old", oldSession{User: 7}); err != nil {
		t.Fatal(err)
	}
	handler, err := newHandler(env)
	if err != nil {
		t.Fatal(err)
	}

	cookie := &http.Cookie{Name: cookieName, Value: "old"}
	for _, step := range []struct {
		method, path string
		status       int
	}{
		{"GET", "/me", 401},
		{"POST", "/logout-everywhere", 401},
		{"POST", "/login?user=a", 200},
		{"GET", "/me", 200},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(step.method, step.path, nil)
		r.AddCookie(cookie)
		if handler.ServeHTTP(w, r); w.Code != step.status {
			t.Errorf("%s: got %d, want %d", step.path, w.Code, step.status)
		}
		if set := w.Result().Cookies(); len(set) > 0 {
			cookie = set[0]
		}
	}
}

// Behind a proxy that ends TLS, the handler sees plain HTTP.
func TestTheCookieIsSecureOnAPlainRequestToo(t *testing.T) {
	handler, err := newHandler(programtest.Env(t, backends.NewSite(t, "memory")))
	if err != nil {
		t.Fatal(err)
	}
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest("POST", "/login?user=a", nil))
	if cookies := w.Result().Cookies(); len(cookies) != 1 || !cookies[0].Secure {
		t.Errorf("got the cookies %v, want one that is Secure", cookies)
	}
}

func TestALogoutTakesEffectAfterTheUserHasClosedTheTab(t *testing.T) {
	handler, err := newHandler(programtest.Env(t, backends.NewSite(t, "memory")))
	if err != nil {
		t.Fatal(err)
	}
	closedTab, cancel := context.WithCancel(t.Context())
	cancel()
	for _, path := range []string{"/logout", "/logout-everywhere"} {
		login := httptest.NewRecorder()
		handler.ServeHTTP(login, httptest.NewRequest("POST", "/login?user=a", nil))
		send := func(ctx context.Context, method, path string) (status int) {
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, path, nil)
			r.AddCookie(login.Result().Cookies()[0])
			handler.ServeHTTP(w, r)
			return w.Code
		}
		send(closedTab, "POST", path)
		if got := send(t.Context(), "GET", "/me"); got != 401 {
			t.Errorf("after %s: got %d, want 401", path, got)
		}
	}
}
