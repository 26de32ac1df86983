package aside_test

import (
	"context"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
)

type currency struct{ Code string }

// internedCurrencies is a codec that has one pointer for each currency.
type internedCurrencies map[string]*currency

func (internedCurrencies) Marshal(c *currency) ([]byte, error) { return []byte(c.Code), nil }

func (all internedCurrencies) Unmarshal(code []byte) (*currency, error) {
	return all[string(code)], nil
}

func TestAHitReturnsTheSharedPointerOfACodecAsAMissDoes(t *testing.T) {
	for name, local := range map[string]aside.LocalOptions{"with no local tier": {}, "with a local tier": {Size: 10}} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				all := internedCurrencies{"EUR": {"EUR"}, "USD": {"USD"}}
				load := func(_ context.Context, code string) (*currency, error) { return all[code], nil }
				c := newCache(t, s, aside.CacheOptions[string, *currency]{Codec: all, Local: local, Loader: load})
				for read := range 5 {
					euro, err := c.Get(t.Context(), "EUR", load)
					check(t, err)
					dollar, err := c.Load(t.Context(), "USD")
					check(t, err)
					if euro != all["EUR"] || dollar != all["USD"] {
						t.Errorf("read %d: got %p from Get and %p from Load, want %p and %p", read, euro, dollar, all["EUR"], all["USD"])
					}
					time.Sleep(time.Second)
				}
				equal(t, "loads", c.Stats().Loads, 2)
				equal(t, "some hits were local", c.Stats().LocalHits > 0, local.Size > 0)
			})
		})
	}
}
