//go:build unix

package proof

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/ttl"
)

// sessions is a Store in which each key has a tag of its own.
type sessions struct {
	*aside.Store[string, string]
	t *testing.T
}

func newSessions(t *testing.T, at target) sessions {
	s := must(aside.NewStore(at.backend(t), aside.StoreOptions[string, string]{
		Name: "session", TTL: ttl.For(time.Hour),
		Tags: func(key, _ string) []string { return []string{"user of " + key} },
	}))
	t.Cleanup(func() { _ = s.Close(context.Background()) })
	return sessions{s, t}
}

// persist repeats a call while the server is unavailable, as in the midst of a failover.
func (s sessions) persist(call func() error) (err error) {
	s.t.Helper()
	testserver.Eventually(s.t, "the Store answers", func() bool {
		err = call()
		return !errors.Is(err, aside.ErrUnavailable)
	})
	return err
}

func (s sessions) set(key, value string) {
	must(0, s.persist(func() error { return s.Set(s.t.Context(), key, value) }))
}

// value returns "" for a key that is gone.
func (s sessions) value(key string) (value string) {
	err := s.persist(func() (err error) {
		value, err = s.Get(s.t.Context(), key)
		return err
	})
	if !errors.Is(err, aside.ErrNotFound) {
		must(0, err)
	}
	return value
}

// revoke ends a session in the way that its key begins with.
func (s sessions) revoke(key string) {
	err := s.persist(func() (err error) {
		switch ctx := s.t.Context(); strings.Fields(key)[0] {
		case "Delete":
			err = s.Delete(ctx, key)
		case "DeleteTag":
			err = s.DeleteTag(ctx, "user of "+key)
		case "Take":
			_, err = s.Take(ctx, key)
		case "Rename":
			err = s.Rename(ctx, key, "new "+key)
		}
		return err
	})
	if !errors.Is(err, aside.ErrNotFound) { // an attempt that seemed to fail has landed
		must(0, err)
	}
}

// sessionKeys returns enough keys for each way to revoke that every shard has some.
func sessionKeys(fate string, ways ...string) (keys []string) {
	for i := range sized(8, 25) {
		for _, way := range ways {
			keys = append(keys, fmt.Sprint(way, " ", fate, " ", i))
		}
	}
	return keys
}

func TestRevocationsAreMadeAgainAfterARestartOrFailoverAndOtherSessionsStay(t *testing.T) {
	eachRollback(t, func(t *testing.T, r rollback) {
		revoker, other := newSessions(t, r.at), newSessions(t, r.at)
		revoked := sessionKeys("revoked", "Delete", "DeleteTag", "Take", "Rename")
		setBefore := sessionKeys("set again before", "Delete", "DeleteTag", "Take", "Rename")
		setAfter := sessionKeys("set again after", "Delete", "Take", "Rename")
		want := map[string]string{}
		set := func(keys []string, value string) {
			for _, key := range keys {
				other.set(key, value)
				want[key] = value
			}
		}
		revoke := func(keys []string) {
			for _, key := range keys {
				revoker.revoke(key)
				want[key] = ""
			}
		}
		for _, keys := range [][]string{revoked, setBefore, setAfter, sessionKeys("untouched", "none")} {
			set(keys, "first")
		}
		revoke(setBefore)
		set(setBefore, "second")

		lose := r.begin()
		revoke(revoked)
		revoke(setAfter)
		lose()
		returned := time.Now()
		other = newSessions(t, r.at) // which knows only the new primary
		set(setAfter, "second")

		for _, key := range revoked {
			testserver.Eventually(t, key+" is gone", func() bool { return other.value(key) == "" })
		}
		within(t, "the revoked sessions are gone", time.Since(returned), repeatBound)
		time.Sleep(sized(100*time.Millisecond, repeatBound)) // for a repeat that would delete too much
		for key, value := range want {
			if got := other.value(key); got != value {
				t.Errorf("%q is %q, want %q", key, got, value)
			}
		}
	})
}
