package store

import (
	"context"
	"errors"

	"github.com/cespare/xxhash/v2"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/negative"
)

// Rename moves a record. The keys may be on different servers, yet wherever the
// process dies, the record is live under exactly one of them:
//
//  1. A copy goes under to, with a link: a stamp that treats from as a tag. The
//     copy is not live, because from is no tag.
//  2. from is swapped for that tag. This is the commit.
//  3. The copy is rewritten without the link, and the tag is deleted.
//
// If from changes before the commit, the copy counts as revoked.
func (s Store) Rename(ctx context.Context, from, to Key) error {
	var link keyspace.Cell
	err := s.withLive(ctx, from, func(r record) (*backend.Op, error) {
		if r.stampErr != nil {
			return nil, r.stampErr
		}
		e, version := r.Entry, linkVersion(r.Token, to.Name)
		e.Token, e.Stamps = 0, append(e.Stamps, entry.Stamp{Tag: from.Name, Version: version})
		e.Born = max(entry.NowMicros(), r.Born+1) // no earlier revocation of either key covers it
		if err := s.add(ctx, to, &e); err != nil {
			return nil, err
		}
		tag := entry.NewTag(version, e.Born, lastMoment(&e))
		op, err := r.Replace(from.Name, tag)
		if err == nil {
			link = keyspace.Written(op, tag)
		}
		return op, err
	})
	if err != nil {
		return err
	}

	// It has committed. If the rest fails, the copy stays live through its link, until
	// its next read drops that.
	err = s.withLive(ctx, to, record.rewrite)
	if err == nil || errors.Is(err, negative.ErrNotFound) {
		s.keyspace.Apply(ctx, link.Remove(from.Name))
	}
	return nil
}

// linkVersion is the same for a retry, and differs for a rival Rename to another
// key, whose copy this one's commit must not bring to life.
func linkVersion(token uint64, to string) uint64 { return (token ^ xxhash.Sum64String(to)) | 1 }
