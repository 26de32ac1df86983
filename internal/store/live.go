package store

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keys"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/negative"
)

type status uint8

const (
	gone     status = iota
	live            // and its stamps are all tags
	revoked         // one of its tags has been deleted
	arriving        // a Rename to this key has not committed yet
)

func (s Store) statusOf(ctx context.Context, key string, slot *keyspace.Slot) (status, error) {
	switch {
	case slot.Fault != nil:
		return gone, fmt.Errorf("%w: %w", ErrUnreadable, slot.Fault)
	case slot.Kind == entry.None || slot.Kind == entry.Tag: // what a Rename leaves
		return gone, nil
	case slot.Kind != entry.Record:
		return gone, fmt.Errorf("%w: it is a %v, which no Store writes", ErrUnreadable, slot.Kind)
	}
	result := live
	if len(slot.Stamps) > 0 {
		for i, tag := range s.keyspace.Read(ctx, TagsOf(slot.Stamps)) {
			switch {
			case tag.Err != nil:
				return gone, tag.Err
			case tag.Kind == entry.Record && linkVersion(tag.Token, key) == slot.Stamps[i].Version:
				result = arriving
			case tag.Version() != slot.Stamps[i].Version:
				return revoked, nil
			}
		}
	}
	if result == live { // a Rename's link has served, and any rewrite drops it
		slot.Stamps = WithoutLinks(slot.Stamps)
	}
	if slot.Deadline <= entry.Now() {
		return gone, nil
	}
	return result, nil
}

// WithoutLinks removes the links of a Rename from stamps, which leaves the tags.
func WithoutLinks(stamps []entry.Stamp) []entry.Stamp {
	return slices.DeleteFunc(stamps, func(stamp entry.Stamp) bool { return keys.IsSecret(stamp.Tag) })
}

// TagsOf returns the server key of each stamp.
func TagsOf(stamps []entry.Stamp) []string {
	tags := make([]string, len(stamps))
	for i, stamp := range stamps {
		tags[i] = stamp.Tag
	}
	return tags
}

// withLive applies the op that decide makes of a live record, again after each
// conflict.
func (s Store) withLive(ctx context.Context, key string, decide func(*keyspace.Slot) (*backend.Op, error)) error {
	var outcome error
	var revokes bool // the op ends the record
	var born entry.Micros
	life := s.revocations.Life(key)
	err := s.keyspace.Swap(ctx, []string{key}, nil, func(_ int, slot *keyspace.Slot) (*backend.Op, error) {
		outcome, revokes, born = nil, false, slot.Born
		switch status, err := s.statusOf(ctx, key, slot); status {
		case live:
			op, err := decide(slot)
			revokes = op != nil && !bytes.HasPrefix(op.Value, entry.Record.Prefix())
			return op, err
		case revoked:
			// The record and its tag were read at different times. Deleting the
			// record proves that it was not replaced in between.
			outcome = negative.ErrNotFound
			return slot.Replace(key, nil)
		default:
			return nil, cmp.Or(err, negative.ErrNotFound)
		}
	})[0]
	if err == nil && revokes {
		s.revocations.Add(key, life, born)
	}
	return cmp.Or(err, outcome)
}

// rewrite returns the op that stores slot's edited record, if the key is unchanged.
func rewrite(key string, slot *keyspace.Slot) (*backend.Op, error) {
	slot.Token = 0
	return slot.Replace(key, &slot.Entry)
}
