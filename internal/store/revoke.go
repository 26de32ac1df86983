package store

import (
	"cmp"
	"context"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

// keepRevocations is long, because a server can restart from an old snapshot.
const keepRevocations = 24 * time.Hour

// Delete removes records or tags.
func (s Store) Delete(ctx context.Context, keys []string) error {
	ops, lives := make([]backend.Op, len(keys)), make([]uint64, len(keys))
	for i, key := range keys {
		ops[i], lives[i] = backend.Op{Key: key, Delete: true}, s.revocations.Life(key)
	}
	errs := s.keyspace.Apply(ctx, ops...)
	now := entry.NowMicros()
	for i, key := range keys {
		s.revocations.Add(key, lives[i], now) // even one that failed may have landed
	}
	return cmp.Or(errs...)
}

// revokeAgain deletes what a restart or a failover has brought back under each key.
// It leaves alone what was created after the revocation.
func revokeAgain(k *keyspace.Keyspace) func(context.Context, []string, []entry.Micros) []error {
	return func(ctx context.Context, keys []string, bornBy []entry.Micros) []error {
		return k.Swap(ctx, keys, nil, func(i int, slot *keyspace.Slot) (*backend.Op, error) {
			if slot.Kind == entry.None || slot.Born > bornBy[i] {
				return nil, nil
			}
			return slot.Replace(keys[i], nil)
		})
	}
}
