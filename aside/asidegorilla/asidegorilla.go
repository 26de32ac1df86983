// Package asidegorilla keeps the sessions of github.com/gorilla/sessions in an
// [aside.Store]. The cookie holds only a random id. Values are encoded with
// encoding/gob, so register your own types with gob.Register.
//
// To log out, set the session's Options.MaxAge to -1 and save it. To change its id,
// as every login should, set its ID to "" and save it. A slower request that then
// saves the old session gets [aside.ErrNotFound], and writes nothing.
//
// It does not implement:
//   - Key pairs and securecookie codecs. An id is random and counts only if the
//     server has it, so a signature would add nothing. Values are not encrypted.
//   - Ids of your own choice, since one could have come from the client. Any change
//     to a session's ID gives it a new random one.
//   - A maximum length. Values never go in the cookie, and the backend refuses what
//     is too large for it.
//   - Merging of concurrent saves. Gorilla hands over all the values and not what
//     changed, so the last save wins.
//   - Listing sessions, or logging a user out everywhere. Gorilla does not say whose
//     a session is. Use an [aside.Store] with Tags for that.
package asidegorilla

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/gorilla/sessions"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/ttl"
)

// maxIDs bounds the lookups that one request can cause with cookies of one name.
const maxIDs = 8

// Options configures a [Store]. The zero value is valid.
type Options struct {
	// Name and Namespace start every server key. The defaults are "gorilla" and "bb".
	Name, Namespace string

	Logger   *slog.Logger // the default is slog.Default
	Observer aside.Observer
}

// Store is a [sessions.Store]. It is safe for concurrent use.
type Store struct {
	// Options is copied to each session. It starts as Secure, HttpOnly, SameSite=Lax,
	// the path "/" and a MaxAge of 24 hours. Change it only before the first request.
	Options *sessions.Options

	records *aside.Store[key, record]

	// origins has each session's *origin, by a weak pointer to the session. The session
	// itself cannot carry it, because handlers may overwrite any of its fields.
	origins sync.Map
}

var _ sessions.Store = (*Store)(nil)

// New checks the options. It does no I/O.
func New(b backend.Backend, o Options) (*Store, error) {
	records, err := aside.NewStore(b, aside.StoreOptions[key, record]{
		Name: cmp.Or(o.Name, "gorilla"), Namespace: o.Namespace, Logger: o.Logger, Observer: o.Observer,
		TTL:    ttl.For(lifetime(defaultMaxAge)),
		TTLFor: func(_ key, r record) ttl.Policy { return ttl.For(lifetime(r.MaxAge)) },
	})
	if err != nil {
		return nil, err
	}
	cookie := sessions.Options{Path: "/", MaxAge: defaultMaxAge, Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode}
	return &Store{Options: &cookie, records: records}, nil
}

// Get is [Store.New], but loads a session only once for each request.
func (s *Store) Get(r *http.Request, name string) (*sessions.Session, error) {
	return sessions.GetRegistry(r).Get(s, name)
}

// New loads the session of the named cookie. If that is missing, unknown, expired or
// unreadable, it returns a new session and no error. In an outage it returns
// [aside.ErrUnavailable], and an empty session that cannot be saved.
//
// If the name comes more than once, New takes the first live session of the first eight ids.
func (s *Store) New(r *http.Request, name string) (*sessions.Session, error) {
	session := sessions.NewSession(s, name)
	*session.Options, session.IsNew = *s.Options, true
	for _, k := range keysOf(r, name) {
		stored, err := s.records.Get(r.Context(), k)
		if err == nil {
			err = stored.restore(session)
		}
		if errors.Is(err, aside.ErrNotFound) || errors.Is(err, aside.ErrUnreadable) {
			continue
		}
		if err != nil {
			*s.originOf(session) = origin{loadErr: err}
			return session, err
		}
		session.ID, session.IsNew = k.ID, false
		from := origin{id: k.ID, options: *session.Options, renewed: stored.Renewed}
		from.options.MaxAge = stored.MaxAge // so that Save renews if the store's has changed
		*s.originOf(session) = from
		break
	}
	return session, nil
}

// keysOf returns the first maxIDs ids in the cookies of this name. A browser sends one
// cookie for each path and domain that has set the name, and the live one may not be first.
func keysOf(r *http.Request, name string) (keys []key) {
	for _, cookie := range r.CookiesNamed(name) {
		if k := (key{Cookie: name, ID: cookie.Value}); k.ID != "" && !slices.Contains(keys, k) {
			keys = append(keys, k)
		}
		if len(keys) == maxIDs {
			break
		}
	}
	return keys
}

// Save stores the session, or deletes it if its MaxAge is negative. If the session
// has ended since it was loaded, Save returns [aside.ErrNotFound]. After any error
// the cookie is left as it was.
func (s *Store) Save(r *http.Request, w http.ResponseWriter, session *sessions.Session) error {
	options := *cmp.Or(session.Options, s.Options)
	cookie := sessions.NewCookie(session.Name(), "", &options)
	if err := cookie.Valid(); err != nil {
		return fmt.Errorf("bestby: the session's cookie: %w", err)
	}
	from := s.originOf(session)
	old := key{Cookie: session.Name(), ID: from.id}

	if options.MaxAge < 0 {
		if err := s.logOut(r, old); err != nil {
			return err
		}
		session.ID, *from = "", origin{}
		http.SetCookie(w, cookie)
		return nil
	}
	if from.loadErr != nil {
		return fmt.Errorf("bestby: the session was not loaded: %w", from.loadErr)
	}
	stored, err := newRecord(session, options.MaxAge, s.Options.MaxAge)
	if err != nil {
		return err
	}

	switch {
	case from.needsNewID(session):
		cookie.Value, err = s.issueID(r, old, stored)
	case from.needsRenewal(options):
		cookie.Value, err = from.id, s.renew(r.Context(), old, stored)
	default:
		// No cookie is sent: if the response were slow, it could replace a newer id.
		stored.Renewed = from.renewed
		return s.records.Replace(r.Context(), old, stored)
	}
	if err != nil {
		return err
	}
	session.ID = cookie.Value
	*from = origin{id: session.ID, options: options, renewed: stored.Renewed}
	http.SetCookie(w, cookie)
	return nil
}

// logOut deletes the session that was loaded, and those that the request's cookies name.
// The handler may not have loaded one, or only other processes can read it, or the next
// request would find it in place of the one that ended.
func (s *Store) logOut(r *http.Request, old key) error {
	keys := keysOf(r, old.Cookie)
	if old.ID != "" && !slices.Contains(keys, old) {
		keys = append(keys, old)
	}
	return s.delete(r.Context(), keys)
}

func (s *Store) delete(ctx context.Context, keys []key) error {
	if len(keys) == 0 {
		return nil
	}
	return s.records.Delete(ctx, keys...)
}

// issueID stores a session under a new id, and ends the old one if there is one.
// Unlike Rename and then Replace, it leaves the old id working if the values
// cannot be written.
func (s *Store) issueID(r *http.Request, old key, stored record) (string, error) {
	ctx, fresh := r.Context(), key{Cookie: old.Cookie, ID: rand.Text()}
	if old.ID != "" {
		// The next request could find another cookie's session before the new one.
		others := slices.DeleteFunc(keysOf(r, old.Cookie), func(k key) bool { return k == old })
		if err := s.delete(ctx, others); err != nil {
			return "", err
		}
	}
	if err := s.records.Add(ctx, fresh, stored); err != nil {
		return "", err
	}
	if old.ID == "" {
		return fresh.ID, nil
	}
	// Take fails if a logout or another change of id came first.
	if _, err := s.records.Take(ctx, old); err != nil {
		_ = s.records.Delete(ctx, fresh) // only frees memory: nobody learns this id
		return "", err
	}
	return fresh.ID, nil
}

func (s *Store) renew(ctx context.Context, k key, stored record) error {
	if err := s.records.Expire(ctx, k, ttl.For(lifetime(stored.MaxAge))); err != nil {
		return err
	}
	return s.records.Replace(ctx, k, stored)
}

// Close makes later calls return [aside.ErrClosed]. The backend stays open.
func (s *Store) Close(ctx context.Context) error { return s.records.Close(ctx) }
