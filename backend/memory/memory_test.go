package memory_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/backendtest"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func TestConformance(t *testing.T) {
	backendtest.Run(t, func(t *testing.T) backend.Backend {
		return backends.Owned(memory.New(memory.WithMaxBytes(1 << 20)))(t)
	})
}

func get(b backend.Backend, key string) backend.Result {
	results := make([]backend.Result, 1)
	b.Get(context.Background(), []string{key}, results)
	return results[0]
}

func TestItStaysWithinItsBytesAndKeepsWhatIsUsed(t *testing.T) {
	b := backends.Owned(memory.New(memory.WithMaxBytes(10_000)))(t)
	for i := range 1000 {
		b.Apply(t.Context(), []backend.Op{{Key: strconv.Itoa(i), Value: make([]byte, i)}})
		if !get(b, "0").Found || b.Bytes() > 10_000 {
			t.Fatalf("after %d writes: %d bytes, and the busy key is %+v", i, b.Bytes(), get(b, "0"))
		}
	}
	if get(b, "1").Found {
		t.Error("an unused key was kept")
	}
}

func TestExpiredValuesAreFreedWithoutAReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := backends.Owned(memory.New())(t)
		b.Apply(t.Context(), []backend.Op{{Key: "year", TTL: 365 * 24 * time.Hour}})
		one := b.Bytes()
		b.Apply(t.Context(), []backend.Op{{Key: "minute", TTL: time.Minute}})
		if time.Sleep(time.Minute + 2*time.Second); b.Bytes() != one {
			t.Errorf("%d bytes, want %d", b.Bytes(), one)
		}
		if time.Sleep(365 * 24 * time.Hour); b.Bytes() != 0 {
			t.Errorf("%d bytes are left", b.Bytes())
		}
	})
}

func TestAClosedBackendSaysSo(t *testing.T) {
	b := backends.Owned(memory.New())(t)
	if err := errors.Join(b.Close(), get(b, "k").Err); !errors.Is(err, backend.ErrClosed) {
		t.Error(err)
	}
}

func ExampleBackend_SetError() {
	b, _ := memory.New()
	defer b.Close()

	b.SetError(errors.New("connection refused"))
	fmt.Println(b.Apply(context.Background(), []backend.Op{{Key: "k", Delete: true}}))
	// Output: [connection refused]
}
