package asidegorilla_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/bestby-go/bestby/aside/asidegorilla"
	"github.com/bestby-go/bestby/backend/memory"
)

func Example() {
	b, err := memory.New()
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	store, err := asidegorilla.New(b, asidegorilla.Options{Namespace: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close(context.Background())
	store.Options.MaxAge = 8 * 60 * 60

	logIn := func(w http.ResponseWriter, r *http.Request) {
		session, err := store.Get(r, "session")
		if err == nil {
			session.ID = "" // a login gets a new id
			session.Values["user"] = "ada"
			err = session.Save(r, w)
		}
		if err != nil {
			http.Error(w, "please try again", http.StatusServiceUnavailable)
		}
	}

	w := httptest.NewRecorder()
	logIn(w, httptest.NewRequest(http.MethodPost, "/login", nil))
	cookie := w.Result().Cookies()[0]
	fmt.Println(cookie.Path, cookie.MaxAge, cookie.Secure, cookie.HttpOnly, cookie.SameSite == http.SameSiteLaxMode)
	// Output: / 28800 true true true
}
