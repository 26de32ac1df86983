package main

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

// logInVisitor turns a visitor's session into a user's.
func logInVisitor(ctx context.Context, sessions *aside.Store[string, session], old, user string, remember bool) (string, error) {
	id := rand.Text()
	err := sessions.Rename(ctx, old, id)
	if err == nil {
		err = sessions.Replace(ctx, id, session{User: user})
	}
	if err == nil && remember {
		err = sessions.Expire(ctx, id, ttl.For(30*24*time.Hour))
	}
	return id, err
}

func TestRememberMeIsChosenAtLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, sessions := t.Context(), newStore[session](t, "session", ttl.Session())
		for remember, want := range map[bool]error{true: nil, false: aside.ErrNotFound} {
			wantError(t, sessions.Add(ctx, "visitor", session{}), nil)
			id, err := logInVisitor(ctx, sessions, "visitor", "ada", remember)
			wantError(t, err, nil)
			time.Sleep(29 * 24 * time.Hour)
			_, err = sessions.Get(ctx, id)
			wantError(t, err, want)
		}
	})
}

var errLocked = errors.New("too many attempts")

type lockout struct {
	Attempts int
	Until    time.Time
}

// countAttempt comes before the check of a password. After a right one, delete the entry.
func countAttempt(ctx context.Context, lockouts *aside.Store[string, lockout], user string) error {
	l, err := lockouts.Upsert(ctx, user, func(l lockout, _ bool) (lockout, error) {
		if time.Now().Before(l.Until) {
			return l, errLocked
		}
		if l.Attempts++; l.Attempts >= 3 {
			l.Until = time.Now().Add(time.Minute << min(l.Attempts-3, 10))
		}
		return l, nil
	})
	if err != nil || l.Until.IsZero() {
		return err
	}
	return lockouts.Expire(ctx, user, ttl.Until(l.Until.Add(time.Hour))) // the count outlives the lock
}

func TestALockoutGrowsPastTheStoresLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lockouts := newStore[lockout](t, "lockout", ttl.For(time.Hour))
		attempt := func() error { return countAttempt(t.Context(), lockouts, "ada") }
		wantError(t, errors.Join(attempt(), attempt()), nil)
		for lock := time.Minute; lock < 10*time.Hour; lock *= 2 {
			wantError(t, attempt(), nil)
			time.Sleep(lock - time.Second)
			wantError(t, attempt(), errLocked)
			time.Sleep(time.Second)
		}
		time.Sleep(time.Hour)
		wantError(t, errors.Join(attempt(), attempt(), attempt()), nil)
	})
}
