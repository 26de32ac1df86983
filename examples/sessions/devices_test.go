package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

type device struct{ User, Name string }

// devices is a "Your devices" page.
type devices struct {
	sessions *aside.Store[string, device]   // by handle
	index    *aside.Store[string, []string] // each user's handles
}

// handleOf names a session. Unlike the cookie's id, a handle is safe to store and to show.
func handleOf(id string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(id))) }

func (d devices) logIn(ctx context.Context, user, name string) (id string, err error) {
	id = rand.Text()
	if err := d.sessions.Add(ctx, handleOf(id), device{user, name}); err != nil {
		return "", err
	}
	_, err = d.index.Upsert(ctx, user, func(handles []string, _ bool) ([]string, error) {
		return append(handles, handleOf(id)), nil
	})
	if err != nil {
		return "", err
	}
	return id, d.index.Expire(ctx, user, ttl.For(12*time.Hour)) // as long as the new session can live
}

func (d devices) list(ctx context.Context, user string) (map[string]device, error) {
	handles, err := d.index.Get(ctx, user)
	if err != nil && !errors.Is(err, aside.ErrNotFound) {
		return nil, err
	}
	live := map[string]device{}
	for _, handle := range handles {
		s, err := d.sessions.Peek(ctx, handle) // Get would keep every device logged in
		switch {
		case err == nil:
			live[handle] = s
		case errors.Is(err, aside.ErrNotFound), errors.Is(err, aside.ErrUnreadable):
			d.forget(ctx, user, handle)
		default:
			return nil, err
		}
	}
	return live, nil
}

// forget only keeps the index short, so it may fail.
func (d devices) forget(ctx context.Context, user, handle string) {
	_, _ = d.index.Update(ctx, user, func(handles []string) ([]string, error) {
		return slices.DeleteFunc(handles, func(h string) bool { return h == handle }), nil
	})
}

func (d devices) end(ctx context.Context, user, handle string) error {
	s, err := d.sessions.Peek(ctx, handle)
	if err != nil {
		return err
	}
	if s.User != user { // the handle came from the browser
		return aside.ErrNotFound
	}
	return d.sessions.Delete(ctx, handle)
}

func newStore[V any](t *testing.T, name string, lifetime ttl.Policy) *aside.Store[string, V] {
	store, err := aside.NewStore(backends.NewSite(t, "memory").Open(), aside.StoreOptions[string, V]{Name: name, TTL: lifetime})
	wantError(t, err, nil)
	t.Cleanup(func() { _ = store.Close(context.Background()) })
	return store
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func TestAUserListsTheirDevicesAndEndsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		d := devices{newStore[device](t, "session", ttl.Session()), newStore[[]string](t, "devices", ttl.For(12*time.Hour))}
		wantListed := func(want ...string) {
			t.Helper()
			live, err := d.list(ctx, "ada")
			wantError(t, err, nil)
			var names []string
			for _, s := range live {
				names = append(names, s.Name)
			}
			if slices.Sort(names); !slices.Equal(names, want) {
				t.Fatalf("got the devices %v, want %v", names, want)
			}
		}
		wantListed()
		handles := map[string]string{}
		for _, name := range []string{"laptop", "phone", "tablet"} {
			id, err := d.logIn(ctx, "ada", name)
			wantError(t, err, nil)
			handles[name] = handleOf(id)
		}
		wantError(t, d.end(ctx, "bob", handles["laptop"]), aside.ErrNotFound)
		wantError(t, d.end(ctx, "ada", handles["phone"]), nil)
		time.Sleep(20 * time.Minute)
		wantListed("laptop", "tablet")
		_, err := d.sessions.Get(ctx, handles["laptop"])
		wantError(t, err, nil)
		time.Sleep(20 * time.Minute)
		wantListed("laptop")
		if index, err := d.index.Get(ctx, "ada"); len(index) != 1 {
			t.Errorf("got the index %v and %v, want one handle", index, err)
		}
	})
}
