package goredis

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func openAt(t *testing.T, o *redis.Options) (*Backend, *redis.Client) {
	client := redis.NewClient(o)
	b, err := New(client, WithTimeout(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = client.Close(), b.Close() })
	return b, client
}

// Nothing else would end these reads within the hour.
func TestALoneReadEndsAtItsDeadlineThoughTheClientHasNoTimeouts(t *testing.T) {
	t.Parallel()
	relay := testserver.NewRelay(t, testserver.Redis(t))
	b, client := openAt(t, &redis.Options{Addr: relay.Addr, ReadTimeout: -2, WriteTimeout: -2, DialTimeout: time.Hour})
	server := b.topology.(*standalone)
	if result, answered := server.ReadAlone(t.Context(), "k"); !answered {
		t.Fatalf("got %v, want an answer", result.Err)
	}
	relay.Hang()
	for _, connection := range []string{"open", "new"} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		if result, answered := server.ReadAlone(ctx, "k"); answered {
			t.Errorf("on the %s connection: got %+v, want no answer", connection, result)
		}
		cancel()
	}
	if client.Options().ContextTimeoutEnabled {
		t.Error("the application's options were changed")
	}
}

func TestAnAddThatConflictsIsOneCommand(t *testing.T) {
	t.Parallel()
	b, client := openAt(t, &redis.Options{Addr: testserver.Redis8.Start(t).Addr})
	for _, want := range []error{nil, backend.ErrConflict} {
		if err := b.Apply(t.Context(), []backend.Op{{Key: "k", If: backend.IfAbsent}})[0]; !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	if stats := client.Info(t.Context(), "commandstats").Val(); !strings.Contains(stats, "cmdstat_set:calls=2,") || strings.Contains(stats, "cmdstat_eval") {
		t.Errorf("got %s, want two SETs and no script", stats)
	}
}
