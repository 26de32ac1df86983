package memory_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

const smallSize = 10_000

func small(t *testing.T) *memory.Backend {
	return backends.Owned(memory.New(memory.WithMaxBytes(smallSize)))(t)
}

func put(ctx context.Context, b backend.Backend, key string, value []byte) error {
	return b.Apply(ctx, []backend.Op{{Key: key, Value: value}})[0]
}

func putSession(ctx context.Context, b backend.Backend, key string, value []byte) error {
	return b.Apply(ctx, []backend.Op{{Key: key, Value: value, Irreplaceable: true}})[0]
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAFloodOfCacheReadsLogsNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, ctx := small(t), t.Context()
		sessions, err := aside.NewStore(b, aside.StoreOptions[string, string]{
			Name: "session", TTL: ttl.Session(),
			Tags: func(_, user string) []string { return []string{user} },
		})
		must(t, err)
		defer sessions.Close(ctx)
		rows, err := aside.NewCache(b, aside.CacheOptions[int, int]{
			Name: "row", TTL: ttl.Hot(),
			Tags: func(id int) []string { return []string{strconv.Itoa(id)} },
		})
		must(t, err)
		defer rows.Close(ctx)

		must(t, sessions.Add(ctx, "id", "ann"))
		const last = 200
		for id := range last + 1 {
			_, err := rows.Get(ctx, id, func(context.Context, int) (int, error) { return id, nil })
			must(t, err)
		}
		if user, err := sessions.Get(ctx, "id"); user != "ann" || err != nil {
			t.Errorf("the session is %q with the error %v, want ann", user, err)
		}
		if id, err := rows.Peek(ctx, last); id != last || err != nil {
			t.Errorf("the newest row is %d with the error %v, want %d", id, err, last)
		}
	})
}

func TestAFloodOfCachedValuesLeavesOnlyHoldsAndMarkers(t *testing.T) {
	for kind := entry.Value; kind <= entry.Marker; kind++ {
		b := small(t)
		op, err := keyspace.Put("k", &entry.Entry{Kind: kind, Deadline: entry.Forever})
		must(t, errors.Join(err, b.Apply(t.Context(), []backend.Op{op})[0]))
		for i := range 100 {
			must(t, put(t.Context(), b, strconv.Itoa(i), nil))
		}
		if got, want := get(b, "k").Found, kind == entry.Hold || kind == entry.Marker; got != want {
			t.Errorf("a %v is there: %v, want %v", kind, got, want)
		}
	}
}

func TestWhenStoresFillTheMemoryOnlyTheyCanMakeRoom(t *testing.T) {
	b := small(t)
	must(t, putSession(t.Context(), b, "old session", make([]byte, smallSize/2)))
	must(t, put(t.Context(), b, "row", []byte("old")))

	err := put(t.Context(), b, "row", make([]byte, smallSize/2))
	if row := get(b, "row").Value; !errors.Is(err, backend.ErrFull) || string(row) != "old" {
		t.Errorf("got %v and the row %.10q, want ErrFull and the old row", err, row)
	}
	must(t, putSession(t.Context(), b, "new session", make([]byte, smallSize/2)))
	for key, want := range map[string]bool{"row": false, "old session": false, "new session": true} {
		if got := get(b, key).Found; got != want {
			t.Errorf("the %s is there: %v, want %v", key, got, want)
		}
	}
}

func TestAnyMixOfWritesStaysWithinTheBytesAndFreesThemAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, random := small(t), rand.New(rand.NewPCG(1, 2))
		for i := range 2000 {
			op := backend.Op{Key: strconv.Itoa(random.IntN(20)), Value: make([]byte, random.IntN(3000)), TTL: time.Minute, Delete: i%7 == 0}
			op.Irreplaceable = random.IntN(2) == 0
			err := b.Apply(t.Context(), []backend.Op{op})[0]
			if !errors.Is(err, backend.ErrFull) {
				must(t, err)
			}
			if b.Bytes() > smallSize {
				t.Fatalf("write %d leaves %d bytes, want at most %d", i, b.Bytes(), smallSize)
			}
		}
		if time.Sleep(time.Hour); b.Bytes() != 0 {
			t.Errorf("%d bytes are left, want 0", b.Bytes())
		}
	})
}
