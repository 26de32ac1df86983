package aside

import (
	"bytes"
	"cmp"

	"github.com/bestby-go/bestby/internal/cache"
	"github.com/bestby-go/bestby/internal/clone"
	"github.com/bestby-go/bestby/internal/local"
)

// localTier keeps plain data decoded and hands out copies. Anything else it keeps
// encoded, and decodes for each caller.
type localTier[K comparable, V any] struct {
	*local.Tier[K, localValue[V]]
	plain  bool
	copyOf func(V) V // nil if assignment copies a V
	decode func([]byte) (V, error)
}

type localValue[V any] struct {
	absent  bool
	value   V
	payload []byte
}

func newLocalTier[K comparable, V any](t *typed[K, V], o LocalOptions) (l *localTier[K, V], err error) {
	l = &localTier[K, V]{decode: t.decode}
	l.copyOf, l.plain = clone.For[V]()
	l.Tier, err = local.New[K, localValue[V]](o.Size, cmp.Or(o.MaxAge, defaultMaxAge))
	return l, err
}

func (l *localTier[K, V]) copyOut(kept *localValue[V], to *V) (err error) {
	switch {
	case !l.plain:
		*to, err = l.decode(kept.payload)
	case l.copyOf != nil:
		*to = l.copyOf(kept.value)
	default:
		*to = kept.value
	}
	return err
}

// update makes the tier agree with the backend: it keeps only what is there.
func (l *localTier[K, V]) update(key K, it *cache.Item, result *outcome[V], ticket local.Ticket) {
	kept := localValue[V]{absent: result.absent}
	switch {
	case it.FreshUntil == 0 || result.err != nil && !result.absent:
		l.Remove(key)
		return
	case result.absent:
	case !l.plain:
		kept.payload = bytes.Clone(it.Payload) // or it would pin its whole batch
	default:
		_ = l.copyOut(&localValue[V]{value: result.value}, &kept.value) // only decoding fails
	}
	l.Put(key, kept, ticket, local.Source{Key: it.Key, Tags: it.Tags, FreshUntil: it.FreshUntil, StaleUntil: it.StaleUntil})
}
