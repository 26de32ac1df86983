package backend_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// These tests watch both network drivers through a relay.

func get(ctx context.Context, b backend.Backend, key string) backend.Result {
	results := make([]backend.Result, 1)
	b.Get(ctx, []string{key}, results)
	return results[0]
}

func TestAWriteWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, site *backends.Site) {
		b, relay := site.OpenRelayed(backends.Patient)
		b.Apply(t.Context(), []backend.Op{{Key: site.Namespace, Delete: true}}) // opens a connection
		relay.LoseReply("precious")
		err := b.Apply(t.Context(), []backend.Op{{Key: site.Namespace, Value: []byte("precious"), If: backend.IfAbsent, TTL: time.Minute}})[0]
		if err == nil || errors.Is(err, backend.ErrConflict) {
			t.Errorf("got %v, want an unknown outcome", err)
		}
		if got := get(t.Context(), b, site.Namespace); string(got.Value) != "precious" {
			t.Errorf("the write did not land: %+v", got)
		}
	})
}

func TestManyCallersShareRequestsAndChurnNoConnections(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, site *backends.Site) {
		const callers, each = 256, 20
		b, relay := site.OpenRelayed(backends.Patient)
		relay.Delay(5 * time.Millisecond)
		var all sync.WaitGroup
		for range callers {
			all.Go(func() {
				for range each {
					if err := get(t.Context(), b, site.Namespace).Err; err != nil {
						t.Error(err)
					}
				}
			})
		}
		all.Wait()
		if requests, connections := relay.Requests.Load(), relay.Connections.Load(); requests > callers*each/2 || connections > 16 {
			t.Errorf("%d reads took %d requests and %d connections", callers*each, requests, connections)
		}
	})
}

func TestASilentServerHoldsNoCallerPastItsContextOrTheTimeout(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, site *backends.Site) {
		patient, relay := site.OpenRelayed(time.Hour)
		relay.Hang()
		defer relay.Refuse()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		if err := get(ctx, patient, "k").Err; !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		if get(t.Context(), site.Dial(relay.Addr, 50*time.Millisecond), "k").Err == nil {
			t.Error("the read succeeded")
		}
	})
}
