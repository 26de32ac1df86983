// Package store is the protocol of aside.Store, over server keys and bytes.
//
// Whatever changes an existing record does so by compare-and-swap, and keeps the
// versions of its tags. So nothing can bring a deleted record back.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/report"
	"github.com/bestby-go/bestby/negative"
	"github.com/bestby-go/bestby/ttl"
)

// Package aside exports and documents these errors.
var (
	ErrExists     = errors.New("bestby: the key exists")
	ErrUnreadable = errors.New("bestby: the stored value cannot be read")
)

var errArriving = fmt.Errorf("%w: a Rename to it has not finished", ErrExists)

// renewAfter is the part of the idle time that passes between two renewals.
const renewAfter = 50

// Store is safe for concurrent use.
type Store struct {
	keyspace *keyspace.Keyspace
	turns    *turns

	// revocations has, for each deleted key, the latest birth that the delete covers.
	revocations *keyspace.Journal[entry.Micros]
}

// Open returns a Store, to be closed once. It does no I/O.
func Open(b backend.Backend, breaker *keyspace.Breaker, space entry.Space, r *report.Reporter) Store {
	k := keyspace.New(b, breaker, space, r, keyspace.Storing)
	return Store{
		keyspace:    k,
		turns:       &turns{byKey: map[string]*turn{}},
		revocations: keyspace.NewJournal(b, keepRevocations, revokeAgain(k)),
	}
}

// Close stops the Store's goroutines.
func (s Store) Close() { s.revocations.Close() }

// Key names a record.
type Key struct {
	Name string // on the server

	// Tags returns the server keys of the tags that a payload has under this key. It
	// is nil if the Store has no tags.
	Tags func(payload []byte) []string
}

// Draft is a value on its way to the server.
type Draft struct {
	Payload []byte
	Tags    []string // server keys
}

// Get gives a record's payload to accept. If that takes it, Get renews a record that
// slides, and saves stamps that have changed. A write that fails does not fail the read.
func (s Store) Get(ctx context.Context, key Key, accept func(payload []byte) error) error {
	writing := false
	err := s.withLive(ctx, key, func(r record) (*backend.Op, error) {
		if err := accept(r.Payload); err != nil {
			return nil, err
		}
		renewed := renew(&r.Entry)
		if writing = renewed || r.restamped; !writing {
			return nil, nil
		}
		return r.rewrite()
	})
	if writing && errors.Is(err, keyspace.ErrUnavailable) {
		s.keyspace.Report.Warn("an entry could not be renewed", err)
		return nil
	}
	return err
}

// Peek gives a record's payload to accept, and leaves the record as it is.
func (s Store) Peek(ctx context.Context, key Key, accept func(payload []byte) error) error {
	return s.withLive(ctx, key, func(r record) (*backend.Op, error) { return nil, accept(r.Payload) })
}

// renew moves the deadline of a record that slides, if that is worth a write.
func renew(e *entry.Entry) bool {
	idleUntil := entry.Now().Plus(e.Idle)
	if e.Idle == 0 || e.Deadline >= e.Limit || idleUntil-e.Deadline < max(e.Idle/renewAfter, 1) {
		return false
	}
	e.Deadline = min(idleUntil, e.Limit)
	return true
}

// Deadline returns when a record expires.
func (s Store) Deadline(ctx context.Context, key Key) (deadline time.Time, err error) {
	err = s.withLive(ctx, key, func(r record) (*backend.Op, error) {
		deadline = r.Deadline.Time()
		return nil, nil
	})
	return deadline, err
}

// Set stores a new record, whatever the key holds.
func (s Store) Set(ctx context.Context, key Key, d Draft, policy ttl.Policy) error {
	e, err := s.newRecord(ctx, d, policy)
	if err != nil {
		return err
	}
	op, err := keyspace.Put(key.Name, &e)
	if err != nil {
		return err
	}
	if op.Delete { // its deadline is past
		return s.Delete(ctx, []string{key.Name})
	}
	return s.keyspace.Apply(ctx, op)[0]
}

// Add stores a new record, unless the key holds one.
func (s Store) Add(ctx context.Context, key Key, d Draft, policy ttl.Policy) error {
	e, err := s.newRecord(ctx, d, policy)
	if err == nil {
		err = s.add(ctx, key, &e)
	}
	return err
}

func (s Store) add(ctx context.Context, key Key, e *entry.Entry) error {
	return s.keyspace.Swap(ctx, []string{key.Name}, make([]keyspace.Cell, 1), func(_ int, cell *keyspace.Cell) (*backend.Op, error) {
		switch status, err := s.statusOf(ctx, &record{Cell: cell, key: key}); {
		case status == arriving && slices.Equal(cell.Stamps, e.Stamps):
			return nil, nil // an earlier try of the same Rename has added it
		case status == arriving:
			return nil, errArriving
		case err != nil || status == live:
			return nil, cmp.Or(err, ErrExists)
		}
		return cell.Replace(key.Name, e)
	})[0]
}

func (s Store) newRecord(ctx context.Context, d Draft, policy ttl.Policy) (e entry.Entry, err error) {
	e = entry.Entry{Kind: entry.Record, Born: entry.NowMicros(), Payload: d.Payload}
	setLifetime(&e, policy)
	e.Stamps, err = s.stamp(ctx, d.Tags, lastMoment(&e))
	return e, err
}

func setLifetime(e *entry.Entry, policy ttl.Policy) {
	now := time.Now()
	if e.Deadline, e.Idle, e.Limit = entry.At(policy.Deadline(now)), entry.Span(policy.Idle()), 0; e.Idle > 0 {
		e.Limit = entry.At(policy.Limit(now))
	}
}

// lastMoment is as long as e can live, and so as long as its tags must.
func lastMoment(e *entry.Entry) entry.Millis { return max(e.Deadline, e.Limit) }

func (s Store) ensureTags(ctx context.Context, tags []string, until entry.Millis) []keyspace.Ensured {
	return s.keyspace.EnsureTags(ctx, tags, nil, func(string) entry.Millis { return until })
}

func (s Store) stamp(ctx context.Context, tags []string, until entry.Millis) (stamps []entry.Stamp, err error) {
	for _, tag := range s.ensureTags(ctx, tags, until) {
		stamps, err = append(stamps, tag.Stamp), cmp.Or(err, tag.Err)
	}
	return stamps, err
}

// Update replaces a record's value, and renews a record that slides.
func (s Store) Update(ctx context.Context, key Key, change func(payload []byte) (Draft, error)) error {
	defer s.turns.take(ctx, key.Name)()
	return s.update(ctx, key, change)
}

// Upsert is Update, or else Add of what create returns.
func (s Store) Upsert(ctx context.Context, key Key, change func(payload []byte) (Draft, error), create func() (Draft, ttl.Policy, error)) error {
	defer s.turns.take(ctx, key.Name)()
	for {
		var refusal error // of change, which may itself be ErrNotFound
		err := s.update(ctx, key, func(payload []byte) (d Draft, _ error) {
			d, refusal = change(payload)
			return d, refusal
		})
		if refusal != nil || !errors.Is(err, negative.ErrNotFound) {
			return err
		}
		d, policy, err := create()
		if err != nil {
			return err
		}
		// An arriving record reads as missing, so another try would go round for ever.
		if err = s.Add(ctx, key, d, policy); !errors.Is(err, ErrExists) || errors.Is(err, errArriving) {
			return err
		}
	}
}

func (s Store) update(ctx context.Context, key Key, change func(payload []byte) (Draft, error)) error {
	return s.withLive(ctx, key, func(r record) (*backend.Op, error) {
		if r.stampErr != nil {
			return nil, r.stampErr
		}
		d, err := change(r.Payload)
		if err != nil {
			return nil, err
		}
		kept := slices.DeleteFunc(r.Stamps, func(old entry.Stamp) bool {
			// A tag that only another version of the program knows must stay.
			return slices.Contains(r.tags, old.Tag) && !slices.Contains(d.Tags, old.Tag)
		})
		added, err := s.stamp(ctx, unstamped(d.Tags, kept), lastMoment(&r.Entry))
		if err != nil {
			return nil, err
		}
		if r.Deadline <= entry.Now() {
			return nil, negative.ErrNotFound // it expired while change ran
		}
		renew(&r.Entry)
		r.Payload, r.Stamps = d.Payload, append(kept, added...)
		return r.rewrite()
	})
}

// Expire gives a record a new lifetime.
func (s Store) Expire(ctx context.Context, key Key, policy ttl.Policy) error {
	return s.withLive(ctx, key, func(r record) (*backend.Op, error) {
		setLifetime(&r.Entry, policy)
		// This only extends the tags. The record keeps the versions that it has.
		if _, err := s.stamp(ctx, TagsOf(r.Stamps), lastMoment(&r.Entry)); err != nil {
			return nil, err
		}
		return r.rewrite()
	})
}

// Take deletes a record whose payload accept has taken.
func (s Store) Take(ctx context.Context, key Key, accept func(payload []byte) error) error {
	return s.withLive(ctx, key, func(r record) (*backend.Op, error) {
		if err := accept(r.Payload); err != nil {
			return nil, err
		}
		return r.Replace(key.Name, nil)
	})
}
