//go:build unix

package proof

import (
	"errors"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func TestClearCostsTheSameForAnyNumberOfKeys(t *testing.T) {
	onBoth(t, func(t *testing.T, top topology) {
		neighbour := rowOptions()
		neighbour.Name = "rows"
		other, reader := newCache(t, top.patient(), neighbour), newCache(t, top.patient(), rowOptions())
		fill(t, other, 1)
		b := &backends.Counting{Backend: top.patient().backend(t)}
		writer := must(aside.NewCache(b, rowOptions()))
		defer writer.Close(t.Context())

		var costs []int64
		for _, size := range []int{10, sized(5000, 1_000_000)} {
			fill(t, reader, size)
			must(reader.Peek(t.Context(), size-1))
			began := time.Now()
			must(0, writer.Clear(t.Context()))
			took := time.Since(began)
			costs = append(costs, b.Keys.Swap(0))
			t.Logf("%d keys: Clear took %v, and made %d reads and writes", size, took, costs[len(costs)-1])
			if *long && took > 2*time.Second {
				t.Errorf("Clear took %v, want 2s at most", took)
			}
			for key := 0; key < size; key += size / 10 {
				if _, err := reader.Peek(t.Context(), key); !errors.Is(err, aside.ErrMiss) {
					t.Errorf("key %d after Clear: got the error %v, want ErrMiss", key, err)
				}
			}
		}
		if costs[0] != costs[1] {
			t.Errorf("got the costs %v, want them equal", costs)
		}
		if _, err := other.Peek(t.Context(), 0); err != nil {
			t.Errorf("another Cache's entry: got %v, want a hit", err)
		}
	})
}
