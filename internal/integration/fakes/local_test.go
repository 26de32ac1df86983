package fakes_test

import (
	"context"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func TestALocalTierWorksOnMiniredis(t *testing.T) {
	server, log := miniredis.RunT(t), &testserver.Log{}
	open := func(local aside.LocalOptions) *aside.Cache[string, int] {
		b := backends.Owned(goredis.New(testserver.Client(t, server.Addr()), goredis.WithTimeout(backends.Patient), goredis.WithLogger(log.Logger())))(t)
		c, err := aside.NewCache(b, aside.CacheOptions[string, int]{Name: "row", TTL: ttl.For(time.Hour), Local: local})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = c.Close(context.Background()) })
		return c
	}
	reader, writer := open(aside.LocalOptions{Size: 10, MaxAge: time.Hour}), open(aside.LocalOptions{})
	for row := range 5 {
		before := reader.Stats().LocalHits
		testserver.Eventually(t, "the key is local", func() bool {
			got, err := reader.Get(t.Context(), "key", func(context.Context, string) (int, error) { return row, nil })
			if got != row || err != nil {
				t.Fatalf("got %d, %v; want %d", got, err, row)
			}
			return reader.Stats().LocalHits > before
		})
		if err := writer.Delete(t.Context(), "key"); err != nil {
			t.Fatal(err)
		}
	}
	// One quick Delete is proof that polls work, since without them each takes 500 ms.
	testserver.Eventually(t, "a Delete does not wait out the permit", func() bool {
		began := time.Now()
		return writer.Delete(t.Context(), "key") == nil && time.Since(began) < 400*time.Millisecond
	})
	if log.Count("half a second") != 0 {
		t.Errorf("got the log %q, want no failed round", log)
	}
}
