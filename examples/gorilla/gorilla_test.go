// Package gorilla shows how to move from gorilla's CookieStore, and how to use gin-contrib/sessions.
package gorilla

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	ginsessions "github.com/gin-contrib/sessions"
	"github.com/gin-gonic/gin"
	"github.com/gorilla/sessions"

	"github.com/bestby-go/bestby/aside/asidegorilla"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func logIn(store sessions.Store, w http.ResponseWriter, r *http.Request, user string) error {
	session, err := store.Get(r, "session")
	if err != nil {
		return err
	}
	session.ID = "" // CookieStore did not need this line
	session.Values = map[any]any{"user": user}
	return session.Save(r, w)
}

type ginStore struct{ *asidegorilla.Store }

func (s ginStore) Options(o ginsessions.Options) { s.Store.Options = o.ToGorillaOptions() }

func newRouter(store *asidegorilla.Store) *gin.Engine {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(ginsessions.Sessions("session", ginStore{store}), func(c *gin.Context) {
		if _, err := store.Get(c.Request, "session"); err != nil {
			c.AbortWithStatus(http.StatusServiceUnavailable) // gin-contrib would only log it
		}
	})
	router.POST("/login", func(c *gin.Context) { // a real login checks a password first
		if err := logIn(store, c.Writer, c.Request, c.Query("user")); err != nil {
			c.AbortWithStatus(http.StatusServiceUnavailable)
		}
	})
	router.POST("/logout", func(c *gin.Context) {
		session := ginsessions.Default(c)
		session.Options(ginsessions.Options{Path: "/", MaxAge: -1})
		if err := session.Save(); err != nil {
			c.AbortWithStatus(http.StatusServiceUnavailable)
		}
	})
	router.POST("/me", func(c *gin.Context) {
		user, _ := ginsessions.Default(c).Get("user").(string)
		c.String(http.StatusOK, "%s", user)
	})
	return router
}

func newStore(t *testing.T, b backend.Backend) *asidegorilla.Store {
	store, err := asidegorilla.New(b, asidegorilla.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close(context.Background()) })
	return store
}

func newRequest(path string, cookies []*http.Cookie) *http.Request {
	r := httptest.NewRequest(http.MethodPost, path, nil)
	for _, cookie := range cookies {
		r.AddCookie(cookie)
	}
	return r
}

func TestTheLastUsersCookieDoesNotBecomeTheNextUsers(t *testing.T) {
	cookieAfter := func(store sessions.Store, user string, cookies []*http.Cookie) []*http.Cookie {
		w := httptest.NewRecorder()
		if err := logIn(store, w, newRequest("/", cookies), user); err != nil {
			t.Fatal(err)
		}
		return w.Result().Cookies()
	}
	store := newStore(t, backends.NewSite(t, "memory").Open())
	wantUser := func(cookies []*http.Cookie, want any) {
		t.Helper()
		if s, err := store.Get(newRequest("/", cookies), "session"); err != nil || s.Values["user"] != want {
			t.Errorf("got %v and %v, want the user %v", s.Values, err, want)
		}
	}
	beforeMove := cookieAfter(sessions.NewCookieStore([]byte("a key for the test")), "ada", nil)
	wantUser(beforeMove, nil)
	ada := cookieAfter(store, "ada", beforeMove)
	wantUser(ada, "ada")
	bob := cookieAfter(store, "bob", ada)
	wantUser(bob, "bob")
	wantUser(ada, nil)
}

func TestGinLogsInAndOutAndReportsAnOutage(t *testing.T) {
	server := backends.NewSite(t, "memory").Open().(*backends.Process)
	router := newRouter(newStore(t, server))
	want := func(path string, cookies []*http.Cookie, status int, body string) []*http.Cookie {
		t.Helper()
		w := httptest.NewRecorder()
		if router.ServeHTTP(w, newRequest(path, cookies)); w.Code != status || w.Body.String() != body {
			t.Errorf("%s: got %d %q, want %d %q", path, w.Code, w.Body, status, body)
		}
		return w.Result().Cookies()
	}
	ada := want("/login?user=ada", nil, 200, "")
	want("/me", ada, 200, "ada")
	bob := want("/login?user=bob", ada, 200, "")
	want("/me", ada, 200, "")
	want("/me", bob, 200, "bob")
	want("/logout", bob, 200, "")
	want("/me", bob, 200, "")
	server.SetError(errors.New("down"))
	want("/me", bob, 503, "")
}
