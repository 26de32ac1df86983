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
	now := entry.NowMicros()
	ops, lives := make([]backend.Op, len(tags)), make([]uint64, len(tags))
	for i, name := range tags {
		tag := entry.NewTag(entry.NewToken(), now+1, until) // so a repeat of this revocation spares it
		tag.Deleted = now
		op, err := keyspace.Put(name, tag)
		if err != nil {
			return err
		}
		ops[i], lives[i] = op, s.revocations.Life(name)
	}

	errs := s.keyspace.Apply(ctx, ops...)
	var refused []string
	for i, name := range tags {
		s.revocations.Add(name, lives[i], now)
		if errors.Is(errs[i], backend.ErrFull) { // a full server still takes a delete
			refused, errs[i] = append(refused, name), nil
		}
	}
	return cmp.Or(s.remove(ctx, refused), cmp.Or(errs...))
}

// outlasting returns a context that goes on for the backend's timeout after ctx has
// been cancelled. A user who logs out and closes the tab must not stay logged in.
func (s Store) outlasting(ctx context.Context) (_ context.Context, release func()) {
	longer := context.WithoutCancel(ctx)
	var cancel context.CancelFunc
	if deadline, ok := ctx.Deadline(); ok && time.Now().Before(deadline) {
		longer, cancel = context.WithDeadline(longer, deadline)
	} else {
		longer, cancel = context.WithCancel(longer)
	}
	stop := context.AfterFunc(ctx, func() {
		if task.Sleep(longer, s.keyspace.Backend.Timeout()) {
			cancel()
		}
	})
	return longer, func() {
		stop()
		cancel()
	}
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
