package main

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"

	"github.com/alexedwards/scs/v2"
	"github.com/gin-gonic/gin"

	"github.com/bestby-go/bestby/aside/asidescs"
	"github.com/bestby-go/bestby/backend"
)

var _ scs.CtxStore = (*asidescs.Store)(nil)

// outdated is a value that can be saved and not read, like one from before a deploy.
type outdated struct{}

func (outdated) GobEncode() ([]byte, error) { return []byte{1}, nil }
func (*outdated) GobDecode([]byte) error    { return errors.New("the type has changed") }

func newStore(t *testing.T, b backend.Backend, namespace string) *asidescs.Store {
	store, err := asidescs.New(b, asidescs.Options{Name: "session", Namespace: namespace})
	must(t, err)
	t.Cleanup(func() { _ = store.Close(context.Background()) })
	return store
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// browser is one user of the example, which has a few more routes for the tests.
type browser struct {
	t              *testing.T
	client         *http.Client
	url            *url.URL
	loaded, resume chan struct{}
}

func newBrowser(t *testing.T, store *asidescs.Store) *browser {
	b := &browser{t: t, loaded: make(chan struct{}), resume: make(chan struct{})}
	sessions := newSessions(store)
	router := newRouter(sessions)
	router.POST("/slow", func(c *gin.Context) {
		close(b.loaded)
		<-b.resume
		sessions.Put(c.Request.Context(), "cart", 1)
	})
	router.POST("/cart", func(c *gin.Context) { sessions.Put(c.Request.Context(), "cart", 1) })
	gob.Register(outdated{})
	router.POST("/outdated", func(c *gin.Context) { sessions.Put(c.Request.Context(), "cart", outdated{}) })

	server := httptest.NewTLSServer(sessions.LoadAndSave(router))
	t.Cleanup(server.Close)
	b.client = server.Client()
	b.client.Jar, _ = cookiejar.New(nil)
	b.url, _ = url.Parse(server.URL)
	return b
}

func (b *browser) want(status int, method, path string) []*http.Cookie {
	b.t.Helper()
	request, _ := http.NewRequestWithContext(b.t.Context(), method, b.url.String()+path, nil)
	response, err := b.client.Do(request)
	if err != nil {
		b.t.Error(err)
		return nil
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != status {
		b.t.Errorf("%s: got %d %q, want %d", path, response.StatusCode, body, status)
	}
	return response.Cookies()
}

func (b *browser) logIn() (token string) {
	b.t.Helper()
	b.want(200, "POST", "/login?user=demo")
	return b.token()
}

func (b *browser) token() string {
	for _, cookie := range b.client.Jar.Cookies(b.url) {
		return cookie.Value
	}
	return ""
}

func (b *browser) setToken(token string) {
	b.client.Jar.SetCookies(b.url, []*http.Cookie{{Name: "session", Value: token, Path: "/"}})
}

// startSlowRequest returns once the session is loaded. Its save must be refused, so
// that it gets no cookie.
func (b *browser) startSlowRequest() (finish func()) {
	var request sync.WaitGroup
	request.Go(func() {
		if cookies := b.want(200, "POST", "/slow"); len(cookies) > 0 {
			b.t.Errorf("the slow request got the cookies %v, want none", cookies)
		}
	})
	finish = sync.OnceFunc(func() {
		close(b.resume)
		request.Wait()
	})
	b.t.Cleanup(finish)
	<-b.loaded
	return finish
}
