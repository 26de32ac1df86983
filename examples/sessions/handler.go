package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/examples/internal/program"
	"github.com/bestby-go/bestby/ttl"
)

const cookieName = "session"

type session struct{ User string }

func newHandler(env program.Env) (http.Handler, error) {
	sessions, err := aside.NewStore(env.Backend, aside.StoreOptions[string, session]{
		Name:      "session",
		Namespace: env.Namespace,
		TTL:       ttl.Session(), // 30 minutes idle, 12 hours at most
		Tags:      func(_ string, s session) []string { return []string{"user:" + s.User} },
	})
	if err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	handle(mux, "POST /login", func(w http.ResponseWriter, r *http.Request, old string) error {
		// A real service checks a password here. The id is always new, so that
		// nobody can plant one.
		id := rand.Text()
		if err := errors.Join(sessions.Delete(r.Context(), old), sessions.Add(r.Context(), id, session{r.FormValue("user")})); err != nil {
			return err
		}
		setCookie(w, id)
		return nil
	})
	handle(mux, "GET /me", func(w http.ResponseWriter, r *http.Request, id string) error {
		s, err := sessions.Get(r.Context(), id)
		if err == nil {
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			fmt.Fprintln(w, s.User)
		}
		return err
	})
	handle(mux, "POST /rotate", func(w http.ResponseWriter, r *http.Request, old string) error {
		id := rand.Text()
		if err := sessions.Rename(r.Context(), old, id); err != nil {
			return err
		}
		setCookie(w, id)
		return nil
	})
	handle(mux, "POST /logout", func(_ http.ResponseWriter, r *http.Request, id string) error {
		return sessions.Delete(r.Context(), id)
	})
	handle(mux, "POST /logout-everywhere", func(_ http.ResponseWriter, r *http.Request, id string) error {
		s, err := sessions.Get(r.Context(), id)
		if err != nil {
			return err
		}
		return sessions.DeleteTag(r.Context(), "user:"+s.User)
	})
	return http.NewCrossOriginProtection().Handler(mux), nil
}

func handle(mux *http.ServeMux, pattern string, serve func(w http.ResponseWriter, r *http.Request, id string) error) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		// A logout must finish even if the user has closed the tab.
		r = r.WithContext(context.WithoutCancel(r.Context()))

		var id string
		if cookie, err := r.Cookie(cookieName); err == nil {
			id = cookie.Value
		}
		switch err := serve(w, r, id); {
		case errors.Is(err, aside.ErrNotFound), errors.Is(err, aside.ErrUnreadable):
			// A session is unreadable after a deploy changes the type of a field.
			http.Error(w, "log in", http.StatusUnauthorized)
		case err != nil: // an outage logs nobody out
			http.Error(w, "try again", http.StatusServiceUnavailable)
		}
	})
}

// setCookie does not make Secure depend on the request, which is plain HTTP behind a
// proxy that ends TLS.
func setCookie(w http.ResponseWriter, id string) {
	http.SetCookie(w, &http.Cookie{Name: cookieName, Value: id, Path: "/", HttpOnly: true, Secure: true, SameSite: http.SameSiteLaxMode})
}
