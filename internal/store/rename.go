package store

import (
	"context"
	"errors"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/negative"
)

// Rename moves a record. The keys may be on different servers, yet wherever the
// process dies, the record is live under exactly one of them:
//
//  1. A copy goes under to, with a stamp that treats from as a tag. It is not
//     live, because from is no tag.
//  2. from is swapped for that tag. This is the commit.
//  3. The copy is rewritten without the stamp, and the tag is deleted.
func (s Store) Rename(ctx context.Context, from, to string) error {
	var copied, link keyspace.Slot
	err := s.withLive(ctx, from, func(slot *keyspace.Slot) (*backend.Op, error) {
		s.discard(ctx, to, &copied) // of an attempt that met a conflict
		e, version := slot.Entry, entry.NewToken()
		e.Token, e.Stamps = 0, append(e.Stamps, entry.Stamp{Tag: from, Version: version})
		written, err := s.add(ctx, to, &e)
		if err != nil {
			return nil, err
		}
		tag := keyspace.NewTag(version, lastMoment(&e))
		op, err := slot.Replace(from, tag)
		copied, link = written, keyspace.Written(op, tag)
		return op, err
	})
	if err != nil {
		if !errors.Is(err, keyspace.ErrUnavailable) || errors.Is(err, backend.ErrFull) { // else it may have committed
			s.discard(ctx, to, &copied)
		}
		return err
	}

	err = s.withLive(ctx, to, func(slot *keyspace.Slot) (*backend.Op, error) { return rewrite(to, slot, func(*entry.Entry) {}) })
	if err != nil && !errors.Is(err, negative.ErrNotFound) {
		return nil // it has committed, and stays live through the link
	}
	s.discard(ctx, from, &link)
	return nil
}

// discard deletes what this call wrote. If that fails, it expires unused.
func (s Store) discard(ctx context.Context, key string, written *keyspace.Slot) {
	if written.Kind != entry.None {
		op, _ := written.Replace(key, nil) // a delete cannot be too large
		s.Apply(ctx, *op)
		*written = keyspace.Slot{}
	}
}
