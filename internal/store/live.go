package store

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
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

// A record is what one read found under a key.
type record struct {
	*keyspace.Cell
	key       Key
	tags      []string // that its value has, once statusOf has found it live
	restamped bool     // statusOf has changed its stamps, and a rewrite would save that

	// stampErr is why statusOf could not stamp one of its tags. Only Born then ties the record
	// to a DeleteTag, so it must get neither a later Born nor a later version of that tag.
	stampErr error
}

// rewrite returns the op that stores the edited record, if the key is unchanged.
func (r record) rewrite() (*backend.Op, error) {
	r.Token = 0
	return r.Replace(r.key.Name, &r.Entry)
}

// statusOf also brings the stamps of a live record up to date.
func (s Store) statusOf(ctx context.Context, r *record) (status, error) {
	switch {
	case r.Fault != nil:
		return gone, fmt.Errorf("%w: %w", ErrUnreadable, r.Fault)
	case r.Kind == entry.None || r.Kind == entry.Tag: // what a Rename leaves
		return gone, nil
	case r.Kind != entry.Record:
		return gone, fmt.Errorf("%w: it is a %v, which no Store writes", ErrUnreadable, r.Kind)
	}
	result, err := s.checkStamps(ctx, r)
	switch {
	case err != nil || result == revoked:
		return result, err
	case r.Deadline <= entry.Now():
		return gone, nil
	case result == arriving:
		return arriving, nil
	}
	stamps := len(r.Stamps)
	r.Stamps = WithoutLinks(r.Stamps) // the Rename has committed
	r.restamped = len(r.Stamps) < stamps
	return s.addMissingStamps(ctx, r)
}

func (s Store) checkStamps(ctx context.Context, r *record) (status, error) {
	result := live
	if len(r.Stamps) == 0 {
		return result, nil
	}
	for i, tag := range s.keyspace.Read(ctx, TagsOf(r.Stamps)) {
		switch {
		case tag.Err != nil:
			return gone, tag.Err
		case tag.Kind == entry.Record && linkVersion(tag.Token, r.key.Name) == r.Stamps[i].Version:
			result = arriving
		case tag.Version() != r.Stamps[i].Version:
			return revoked, nil
		}
	}
	return result, nil
}

// addMissingStamps is for a record that was written before the Store had one of its
// tags. With no version to compare, it goes by when the tag was last deleted.
func (s Store) addMissingStamps(ctx context.Context, r *record) (status, error) {
	if r.key.Tags == nil {
		return live, nil
	}
	r.tags = r.key.Tags(r.Payload)
	for _, tag := range s.ensureTags(ctx, unstamped(r.tags, r.Stamps), lastMoment(&r.Entry)) {
		switch {
		case tag.Deleted > 0 && tag.Deleted >= r.Born:
			return revoked, nil
		case tag.Err == nil:
			r.Stamps, r.restamped = append(r.Stamps, tag.Stamp), true
		case tag.Version == 0: // it could not be read
			return gone, tag.Err
		default: // the server refuses writes; a later read will stamp the record
			r.stampErr = tag.Err
		}
	}
	return live, nil
}

// unstamped returns the tags that have no stamp.
func unstamped(tags []string, stamps []entry.Stamp) (missing []string) {
	for _, tag := range tags {
		if !slices.ContainsFunc(stamps, func(stamp entry.Stamp) bool { return stamp.Tag == tag }) {
			missing = append(missing, tag)
		}
	}
	return missing
}

// WithoutLinks removes the links of a Rename from stamps, which leaves the tags.
func WithoutLinks(stamps []entry.Stamp) []entry.Stamp {
	return slices.DeleteFunc(stamps, func(stamp entry.Stamp) bool { return entry.IsSecret(stamp.Tag) })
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
func (s Store) withLive(ctx context.Context, key Key, decide func(record) (*backend.Op, error)) error {
	var outcome error
	var revokes bool // the op ends the record
	var born entry.Micros
	var life uint64
	err := s.keyspace.Swap(ctx, []string{key.Name}, nil, func(_ int, cell *keyspace.Cell) (*backend.Op, error) {
		outcome, revokes, born = nil, false, cell.Born
		r := record{Cell: cell, key: key}
		switch status, err := s.statusOf(ctx, &r); status {
		case live:
			op, err := decide(r)
			revokes = op != nil && !bytes.HasPrefix(op.Value, entry.Record.Prefix())
			if revokes {
				life = s.revocations.Life(key.Name)
			}
			return op, err
		case revoked:
			// The record and its tag were read at different times. Deleting the
			// record proves that it was not replaced in between.
			outcome = negative.ErrNotFound
			return cell.Replace(key.Name, nil)
		default:
			return nil, cmp.Or(err, negative.ErrNotFound)
		}
	})[0]
	if err == nil && revokes {
		s.revocations.Add(key.Name, life, born)
	}
	return cmp.Or(err, outcome)
}
