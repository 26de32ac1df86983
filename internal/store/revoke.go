package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/task"
	"github.com/bestby-go/bestby/ttl"
)

// keepRevocations is long, because a server can restart from an old snapshot.
const keepRevocations = 24 * time.Hour

// Delete removes keys.
func (s Store) Delete(ctx context.Context, keys []string) error {
	ctx, release := s.outlasting(ctx)
	defer release()
	return s.remove(ctx, keys)
}

func (s Store) remove(ctx context.Context, keys []string) error {
	assumed, lives := make([]keyspace.Cell, len(keys)), make([]uint64, len(keys))
	if s.revocations.MustRead(keys) {
		assumed = nil
	}
	errs := s.keyspace.Swap(ctx, keys, assumed, func(i int, _ *keyspace.Cell) (*backend.Op, error) {
		lives[i] = s.revocations.Life(keys[i])
		return &backend.Op{Key: keys[i], Delete: true}, nil
	})
	now := entry.NowMicros()
	for i, key := range keys {
		s.revocations.Add(key, lives[i], now) // even one that failed may have landed
	}
	return cmp.Or(errs...)
}

// DeleteTags revokes the records that have any of these tags. Each tag gets a new
// version, and says when it was deleted: that is for the records that lack its stamp.
// It says so for as long as a record with one of these lifetimes can live.
func (s Store) DeleteTags(ctx context.Context, tags []string, lifetimes []ttl.Policy) error {
	ctx, release := s.outlasting(ctx)
	defer release()
	var until entry.Millis
	for _, policy := range lifetimes {
		var e entry.Entry
		setLifetime(&e, policy)
		until = max(until, lastMoment(&e))
	}
	lives, deleted := make([]uint64, len(tags)), make([]entry.Micros, len(tags))
	for i := range tags {
		deleted[i] = entry.NowMicros()
	}
	errs := s.keyspace.Swap(ctx, tags, nil, func(i int, cell *keyspace.Cell) (*backend.Op, error) {
		lives[i] = s.revocations.Life(tags[i])
		// Each version is born after the one that it replaces, whatever the clocks say.
		// So a repeat of this revocation covers all earlier versions, and no later one.
		deleted[i] = max(entry.NowMicros(), cell.Born)
		tag := entry.NewTag(entry.NewToken(), deleted[i]+1, until)
		tag.Deleted = deleted[i]
		return cell.Replace(tags[i], tag)
	})
	var refused []string
	for i, name := range tags {
		s.revocations.Add(name, lives[i], deleted[i])
		if errors.Is(errs[i], backend.ErrFull) { // a full server still takes a delete
			refused, errs[i] = append(refused, name), nil
		}
	}
	return cmp.Or(s.remove(ctx, refused), cmp.Or(errs...))
}

// outlasting is for revocations. A user who logs out and closes the tab must not stay
// logged in.
func (s Store) outlasting(ctx context.Context) (_ context.Context, release func()) {
	return task.Outlast(ctx, s.keyspace.Backend.Timeout())
}

// revokeAgain deletes what a restart or a failover has brought back under each key.
// It leaves alone what was created after the revocation.
func revokeAgain(k *keyspace.Keyspace) func(context.Context, []string, []entry.Micros) []error {
	return func(ctx context.Context, keys []string, bornBy []entry.Micros) []error {
		return k.Swap(ctx, keys, nil, func(i int, cell *keyspace.Cell) (*backend.Op, error) {
			if cell.Kind == entry.None || cell.Born > bornBy[i] {
				return nil, nil
			}
			return cell.Replace(keys[i], nil)
		})
	}
}
