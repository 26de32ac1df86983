// Package asidescs is a session store for github.com/alexedwards/scs/v2. Give the
// result of [New] to a SessionManager, and turn on Secure, which scs leaves off:
//
//	sessions := scs.New()
//	sessions.Store = store
//	sessions.ErrorFunc = asidescs.ErrorFunc
//	sessions.Cookie.Secure = true
//
// The store cannot turn it on for you, because scs never shows it a cookie.
//
// A slow request cannot undo a logout or a change of token, which is scs's word for a
// session's id. An outage is an error, and the user of an unreadable session logs in
// again. Lifetimes are the SessionManager's.
//
// It does not implement All or AllCtx, so SessionManager.Iterate panics: tokens reach
// the server only as hashes, and memcached cannot list its keys.
package asidescs

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/task"
	"github.com/bestby-go/bestby/ttl"
)

// ErrEnded is the result of saving a session that was logged out, got a new token or
// expired while the request ran. scs passes it to its ErrorFunc. If the save reported
// success, scs would send the old token again, and that cookie could replace a newer one.
var ErrEnded = errors.New("bestby: the session ended while the request ran")

// keepTombstones is scs's default Lifetime, and far longer than a request.
const keepTombstones = 24 * time.Hour

// Options configures a [Store].
type Options struct {
	// Name and Namespace start every server key. The defaults are "scs" and "bb".
	// Tombstones, which mark the tokens that have ended, go under Name + "-ended".
	Name, Namespace string
}

// Store implements scs.Store and scs.CtxStore. It is safe for concurrent use.
type Store struct {
	sessions   *aside.Store[string, session]
	tombstones *aside.Store[string, bool]
	inUse      tokensInUse
	timeout    time.Duration // the backend's
}

type session struct {
	Data   []byte
	Expiry time.Time
}

// New checks the options. It does no I/O.
func New(b backend.Backend, o Options) (*Store, error) {
	name := cmp.Or(o.Name, "scs")
	sessions, err := aside.NewStore(b, aside.StoreOptions[string, session]{
		Name: name, Namespace: o.Namespace,
		TTL:    ttl.Session(), // required, though TTLFor always chooses
		TTLFor: func(_ string, s session) ttl.Policy { return ttl.Until(s.Expiry) },
	})
	if err != nil {
		return nil, err
	}
	tombstones, err := aside.NewStore(b, aside.StoreOptions[string, bool]{
		Name: name + "-ended", Namespace: o.Namespace, TTL: ttl.For(keepTombstones),
	})
	if err != nil {
		return nil, errors.Join(err, sessions.Close(context.Background()))
	}
	return &Store{
		sessions: sessions, tombstones: tombstones,
		inUse: tokensInUse{requests: map[string]int{}}, timeout: b.Timeout(),
	}, nil
}

// FindCtx returns a session's data. One that is missing, expired or unreadable is
// not found, so scs starts a new session under a token of its own.
func (s *Store) FindCtx(ctx context.Context, token string) (data []byte, found bool, err error) {
	stored, err := s.sessions.Get(ctx, token)
	switch {
	case errors.Is(err, aside.ErrNotFound), errors.Is(err, aside.ErrUnreadable):
		return nil, false, nil
	case err != nil:
		return nil, false, err
	case isUnreadableGob(stored.Data):
		return nil, false, nil
	}
	s.inUse.add(ctx, token)
	return stored.Data, true, nil
}

// CommitCtx saves a session until expiry, or returns [ErrEnded]. It saves a session
// that exists even if ctx has ended because the browser left, but then creates none.
func (s *Store) CommitCtx(ctx context.Context, token string, data []byte, expiry time.Time) error {
	outlasting, release := task.Outlast(ctx, s.timeout)
	defer release()

	// After a server restart, a logout is repeated only for a session that was created
	// before it. Upsert keeps the time of creation, which Set would not.
	var existed bool
	_, err := s.sessions.Upsert(outlasting, token, func(_ session, found bool) (session, error) {
		next := session{Data: data, Expiry: expiry.UTC()}
		existed = found
		if found {
			return next, nil
		}
		if err := s.checkIsNew(outlasting, token); err != nil {
			return next, err
		}
		return next, ctx.Err() // once ctx has ended, inUse may have forgotten the token
	})
	if err != nil || !existed {
		return err
	}
	err = s.sessions.Expire(outlasting, token, ttl.Until(expiry)) // Upsert kept the old deadline
	if errors.Is(err, aside.ErrNotFound) {
		return ErrEnded
	}
	return err
}

// checkIsNew is for a token that has no session. It returns ErrEnded if the token once
// had one. scs does not say, since it saves new and old sessions alike.
func (s *Store) checkIsNew(ctx context.Context, token string) error {
	if s.inUse.has(token) {
		return ErrEnded
	}
	switch _, err := s.tombstones.Get(ctx, token); {
	case errors.Is(err, aside.ErrNotFound):
		return nil
	case err == nil, errors.Is(err, aside.ErrUnreadable):
		return ErrEnded
	default:
		return err
	}
}

// DeleteCtx ends a session for good, even if ctx has ended because the user closed the
// tab. A session that is missing is no error.
func (s *Store) DeleteCtx(ctx context.Context, token string) error {
	if token == "" { // scs destroys a session that it never saved
		return nil
	}
	outlasting, release := task.Outlast(ctx, s.timeout)
	defer release()

	// The tombstone is written first, so a Commit that finds no session finds the
	// tombstone. It does not overwrite the session, because only a Delete is repeated
	// after a server restart.
	err := s.tombstones.Set(outlasting, token, true)
	if err != nil && !errors.Is(err, backend.ErrFull) { // a full server must not stop a logout
		return err
	}
	return s.sessions.Delete(ctx, token)
}

// Find is [Store.FindCtx] with no context.
func (s *Store) Find(token string) (data []byte, found bool, err error) {
	return s.FindCtx(context.Background(), token)
}

// Commit is [Store.CommitCtx] with no context.
func (s *Store) Commit(token string, data []byte, expiry time.Time) error {
	return s.CommitCtx(context.Background(), token, data, expiry)
}

// Delete is [Store.DeleteCtx] with no context.
func (s *Store) Delete(token string) error { return s.DeleteCtx(context.Background(), token) }

// Close is [aside.Store.Close]. The backend stays open.
func (s *Store) Close(ctx context.Context) error {
	return errors.Join(s.sessions.Close(ctx), s.tombstones.Close(ctx))
}
