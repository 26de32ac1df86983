package memcached

import (
	"errors"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func openAt(t *testing.T, addr string) (*Backend, *loneServer) {
	client := memcache.New(addr)
	b, err := New(client, WithTimeout(time.Hour))
	if err != nil || len(b.loneServers) != 1 {
		t.Fatalf("got %+v, %v, want a backend that reads alone", b, err)
	}
	t.Cleanup(func() { _, _ = b.Close(), client.Close() })
	return b, b.loneServers[0]
}

func TestAnEarlyReadChangesNoOutcome(t *testing.T) {
	t.Parallel()
	b, s := openAt(t, testserver.StartMemcached(t).Addr)
	set := func(value string) func(string) error {
		return func(key string) error { return s.client.Set(&memcache.Item{Key: key, Value: []byte(value)}) }
	}
	for key, c := range map[string]struct {
		meanwhile func(key string) error
		match     string
		want      error
	}{
		"untouched": {func(string) error { return nil }, "lease", nil},
		"deleted":   {s.client.Delete, "lease", backend.ErrConflict},
		"replaced":  {set("other"), "lease", backend.ErrConflict},
		"rewritten": {set("lease"), "lease", nil},
		"successor": {set("other"), "other", nil},
	} {
		if err := b.Apply(t.Context(), []backend.Op{{Key: key, Value: []byte("lease"), If: backend.IfAbsent, WillReplace: true}})[0]; err != nil {
			t.Fatal(err)
		}
		if early := s.early.young[key].reply.Wait(t.Context()); early.Version == 0 {
			t.Fatalf("%s: read %+v early, want a CAS id", key, early)
		}
		if err := c.meanwhile(key); err != nil {
			t.Fatal(err)
		}
		if err := b.Apply(t.Context(), []backend.Op{{Key: key, Value: []byte("value"), If: backend.IfHead, Match: []byte(c.match)}})[0]; !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", key, err, c.want)
		}
	}
}

func TestEarlyReadsAreTakenOnceAndOnlyWhileRecent(t *testing.T) {
	var e earlyReads
	start := time.Now()
	for _, key := range []string{"taken", "late", "forgotten"} {
		e.put(key, earlyRead{asked: start})
	}
	_, first := e.take("taken", start)
	_, second := e.take("taken", start)
	_, late := e.take("late", start.Add(casLifetime))
	if !first || second || late {
		t.Errorf("got %v, %v and %v, want only the first", first, second, late)
	}
	e.put("a", earlyRead{asked: start.Add(2 * casLifetime)})
	e.put("b", earlyRead{asked: start.Add(4 * casLifetime)})
	if held := len(e.young) + len(e.old); held != 2 {
		t.Errorf("%d reads are held, want 2", held)
	}
}

// The client's own timeout is an hour.
func TestALoneReadWaitsForNoDialAndNoSilentServer(t *testing.T) {
	t.Parallel()
	relay := testserver.NewRelay(t, testserver.Memcached(t))
	_, s := openAt(t, relay.Addr)
	if result, _ := s.ReadAlone(t.Context(), "k"); !errors.Is(result.Err, errDialling) {
		t.Errorf("got %v, want %v", result.Err, errDialling)
	}
	testserver.Eventually(t, "a lone read is answered", func() bool {
		_, answered := s.ReadAlone(t.Context(), "k")
		return answered
	})
	relay.Hang()
	if result, answered := s.ReadAlone(t.Context(), "k"); answered {
		t.Errorf("got %+v, want no answer", result)
	}
}
