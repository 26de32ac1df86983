package aside

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/cache"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/store"
	"github.com/bestby-go/bestby/ttl"
)

// longestCookie stands in for the longest lifetime that TTLFor may have chosen.
// Browsers keep no cookie for longer.
const longestCookie = 400 * 24 * time.Hour

// Store holds expiring data whose only home is the backend, such as sessions and
// one-time codes. It is safe for concurrent use.
//
// A missing or expired entry is [ErrNotFound], and an outage is [ErrUnavailable].
// A value that the server refuses as too large is backend.ErrTooLarge, and the old
// one stays. Keys and tags reach the server only as hashes.
//
// It waits for a slow server until its context ends, or the client gives up.
type Store[K comparable, V any] struct {
	typed[K, V]
	options StoreOptions[K, V]
	core    store.Store
	closed  atomic.Bool

	releaseBreaker func()
}

// NewStore checks the options and the types K and V. It does no I/O.
func NewStore[K comparable, V any](b backend.Backend, o StoreOptions[K, V]) (*Store[K, V], error) {
	t, err := newTyped[K](b, sharedOptions[V]{
		name: o.Name, namespace: o.Namespace, form: entry.Secret, codec: o.Codec, logger: o.Logger, observer: o.Observer,
	})
	if invalid := cmp.Or(validForStore(o.TTL), checkUnit(o.TTL)); err == nil && invalid != nil {
		err = fmt.Errorf("the option TTL: %w", invalid)
	}
	if err != nil {
		return nil, named("Store", o.Name, err)
	}
	breaker, release := cache.ShareBreaker(b)
	return &Store[K, V]{typed: t, options: o, core: store.Open(b, breaker, t.space, t.report), releaseBreaker: release}, nil
}

func (s *Store[K, V]) keyOf(key K) (store.Key, error) { return s.keyWith(key, s.decode) }

// keyWith returns a key that finds its tags with decode.
func (s *Store[K, V]) keyWith(key K, decode func([]byte) (V, error)) (k store.Key, err error) {
	if s.closed.Load() {
		return k, ErrClosed
	}
	if s.options.Tags != nil {
		k.Tags = func(payload []byte) []string {
			v, err := decode(payload)
			if err != nil {
				return nil // whoever needs the value reports that
			}
			return s.tagsOf(key, v)
		}
	}
	k.Name, err = s.namer.Name(key)
	return k, err
}

// counted gives the result of a read, which never has both a value and an error.
func (s *Store[K, V]) counted(value V, err error) (V, error) {
	if err == nil {
		s.report.Count(EventHit, 1)
		return value, nil
	}
	if errors.Is(err, ErrNotFound) {
		s.report.Count(EventMiss, 1)
	}
	var zero V
	return zero, err
}

// Get returns key's value. It renews a sliding lifetime, once a fiftieth of the
// idle time has passed since the last renewal.
func (s *Store[K, V]) Get(ctx context.Context, key K) (V, error) {
	return s.read(ctx, key, s.core.Get)
}

// Peek is [Store.Get] without renewing, as to list a user's sessions.
func (s *Store[K, V]) Peek(ctx context.Context, key K) (V, error) {
	return s.read(ctx, key, s.core.Peek)
}

// read decodes a payload once, though both its tags and the caller need the value.
func (s *Store[K, V]) read(ctx context.Context, key K, get func(context.Context, store.Key, func([]byte) error) error) (V, error) {
	var last struct {
		payload []byte
		value   V
		err     error
	}
	decode := func(payload []byte) (V, error) {
		if last.payload == nil || !bytes.Equal(payload, last.payload) {
			last.payload = payload
			last.value, last.err = s.decode(payload)
		}
		return last.value, last.err
	}
	k, err := s.keyWith(key, decode)
	if err == nil {
		err = get(ctx, k, func(payload []byte) error {
			_, err := decode(payload)
			return err
		})
	}
	return s.counted(last.value, err)
}

// Set stores v and starts a new lifetime. If its deadline is past, Set deletes the
// key. To save an existing session use [Store.Replace] or [Store.Update], which
// cannot undo a logout.
func (s *Store[K, V]) Set(ctx context.Context, key K, v V) error {
	return s.create(ctx, key, v, s.core.Set)
}

// Add is [Store.Set], or [ErrExists] if the key is taken.
func (s *Store[K, V]) Add(ctx context.Context, key K, v V) error {
	return s.create(ctx, key, v, s.core.Add)
}

func (s *Store[K, V]) create(ctx context.Context, key K, v V, put func(context.Context, store.Key, store.Draft, ttl.Policy) error) error {
	k, err := s.keyOf(key)
	if err != nil {
		return err
	}
	d, policy, err := s.newDraft(key, v)
	if err != nil {
		return err
	}
	return put(ctx, k, d, policy)
}

// newDraft is for an entry that starts a lifetime.
func (s *Store[K, V]) newDraft(key K, v V) (d store.Draft, policy ttl.Policy, err error) {
	policy = s.options.TTL
	if s.options.TTLFor != nil {
		policy = cmp.Or(s.options.TTLFor(key, v), policy)
		if err := validForStore(policy); err != nil {
			return d, policy, fmt.Errorf("bestby: TTLFor: %w", err)
		}
	}
	d, err = s.draft(key, v)
	return d, policy, err
}

func (s *Store[K, V]) tagsOf(key K, v V) []string {
	if s.options.Tags == nil {
		return nil
	}
	return tagKeys(s.options.Tags(key, v), s.space.SecretTag)
}

func (s *Store[K, V]) draft(key K, v V) (d store.Draft, err error) {
	d.Tags = s.tagsOf(key, v)
	d.Payload, err = s.encode(v)
	return d, err
}

// Replace stores v if the key exists. It treats the lifetime as [Store.Update] does.
func (s *Store[K, V]) Replace(ctx context.Context, key K, v V) error {
	_, err := s.Update(ctx, key, func(V) (V, error) { return v, nil })
	return err
}

// Update atomically replaces key's value with what f makes of it, and returns the
// new value. It may run f more than once, and applies it once. If f fails, Update
// writes nothing and returns that error.
//
// It renews a sliding lifetime, as [Store.Get] does. A fixed deadline stays. It does
// not call TTLFor: to change the lifetime, use [Store.Expire].
//
// Callers in one process take turns on a key, so f should be quick.
func (s *Store[K, V]) Update(ctx context.Context, key K, f func(V) (V, error)) (value V, err error) {
	k, err := s.keyOf(key)
	if err != nil {
		return value, err
	}
	err = s.core.Update(ctx, k, s.changing(key, &value, f))
	return s.counted(value, err)
}

// Upsert is [Store.Update] for a key that may be missing, as for a counter. Then f
// gets the zero V and false, and its result starts a lifetime. While a Rename to the
// key is unfinished, it returns [ErrExists].
func (s *Store[K, V]) Upsert(ctx context.Context, key K, f func(v V, found bool) (V, error)) (value V, err error) {
	k, err := s.keyOf(key)
	if err != nil {
		return value, err
	}
	event := EventHit
	change := s.changing(key, &value, func(v V) (V, error) {
		event = EventHit
		return f(v, true)
	})
	var zero V
	err = s.core.Upsert(ctx, k, change, func() (d store.Draft, policy ttl.Policy, err error) {
		event = EventMiss
		if value, err = f(zero, false); err != nil {
			return d, policy, err
		}
		return s.newDraft(key, value)
	})
	if err != nil {
		return zero, err
	}
	s.report.Count(event, 1)
	return value, nil
}

// changing returns a function that applies f to a payload, and leaves the result in value.
func (s *Store[K, V]) changing(key K, value *V, f func(V) (V, error)) func([]byte) (store.Draft, error) {
	return func(payload []byte) (d store.Draft, err error) {
		if *value, err = s.decode(payload); err != nil {
			return d, err
		}
		if *value, err = f(*value); err != nil {
			return d, err
		}
		return s.draft(key, *value)
	}
}

// Rename moves an entry with its deadline, maximum lifetime and tags, as to rotate
// a session id. If to is taken, it returns [ErrExists].
func (s *Store[K, V]) Rename(ctx context.Context, from, to K) error {
	source, errFrom := s.keyOf(from)
	target, errTo := s.keyOf(to)
	if err := cmp.Or(errFrom, errTo); err != nil {
		return err
	}
	return s.core.Rename(ctx, source, target)
}

// Take returns key's value and deletes it. At most one caller gets it.
func (s *Store[K, V]) Take(ctx context.Context, key K) (V, error) {
	return s.read(ctx, key, s.core.Take)
}

// Delete removes keys. One that is missing is no error. Like [Store.DeleteTag], it
// goes on for the backend's timeout after ctx has been cancelled.
func (s *Store[K, V]) Delete(ctx context.Context, keys ...K) error {
	if s.closed.Load() {
		return ErrClosed
	}
	s.report.Count(EventInvalidation, len(keys))
	names, err := s.serverKeys(keys)
	return cmp.Or(s.core.Delete(ctx, names), err)
}

// DeleteTag removes this Store's entries with any of these tags, as to log a user
// out everywhere. That includes entries from before the Store had the tag.
func (s *Store[K, V]) DeleteTag(ctx context.Context, tags ...string) error {
	if s.closed.Load() {
		return ErrClosed
	}
	s.report.Count(EventInvalidation, len(tags))
	lifetimes := []ttl.Policy{s.options.TTL}
	if s.options.TTLFor != nil {
		lifetimes = append(lifetimes, ttl.For(longestCookie))
	}
	return s.core.DeleteTags(ctx, tagKeys(tags, s.space.SecretTag), lifetimes)
}

// Deadline returns when key expires unless it is renewed, or the zero Time if it
// never does. It does not renew.
func (s *Store[K, V]) Deadline(ctx context.Context, key K) (time.Time, error) {
	k, err := s.keyOf(key)
	if err != nil {
		return time.Time{}, err
	}
	return s.core.Deadline(ctx, k)
}

// Expire gives key a new lifetime from now. With ttl.Forever it never expires.
// A lifetime under a millisecond is an error, so for a fixed moment pass ttl.Until.
func (s *Store[K, V]) Expire(ctx context.Context, key K, p ttl.Policy) error {
	k, err := s.keyOf(key)
	if err != nil {
		return err
	}
	if err := cmp.Or(validForStore(p), checkUnit(p)); err != nil {
		return fmt.Errorf("bestby: Expire: %w", err)
	}
	return s.core.Expire(ctx, k, p)
}

// ServerKey returns the name of key on the server, or "" if its MarshalText fails.
func (s *Store[K, V]) ServerKey(key K) string {
	name, _ := s.namer.Name(key)
	return name
}

// Stats returns the counters.
func (s *Store[K, V]) Stats() Stats { return statsOf(s.report, 0) }

// Close makes later calls return [ErrClosed], and forgets the revocations that the
// Store would repeat after a restart of the server. The backend stays open.
func (s *Store[K, V]) Close(context.Context) error {
	if !s.closed.Swap(true) {
		s.core.Close()
		s.releaseBreaker()
	}
	return nil
}
