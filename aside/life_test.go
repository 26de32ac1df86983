package aside_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
)

// mortal is a server that can restart from a snapshot.
type mortal struct {
	backend.Backend
	restarts atomic.Uint64
	written  sync.Map
}

func (m *mortal) Life(string) uint64 { return 1 + m.restarts.Load() }

func (m *mortal) Get(ctx context.Context, keys []string, results []backend.Result) {
	m.Backend.Get(ctx, keys, results)
	for i, key := range keys {
		results[i].Life = m.Life(key)
	}
}

func (m *mortal) Apply(ctx context.Context, ops []backend.Op) []error {
	for _, op := range ops {
		m.written.Store(op.Key, nil)
	}
	return m.Backend.Apply(ctx, ops)
}

// snapshot returns a function that restarts the server with what it holds now.
func (m *mortal) snapshot(t *testing.T) (restart func()) {
	saved := map[string]backend.Result{}
	for key := range m.written.Range {
		saved[key.(string)] = stored(t, m.Backend, key.(string))
	}
	return func() {
		for key := range m.written.Range {
			old := saved[key.(string)]
			check(t, m.Backend.Apply(t.Context(), []backend.Op{{Key: key.(string), Value: old.Value, Delete: !old.Found}})[0])
		}
		m.restarts.Add(1)
	}
}

func TestNoCacheEntryOrTagReturnsWithASnapshot(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		db, server := &database{}, &mortal{Backend: s.Open()}
		c := cacheOn(t, s, server, options{Tags: tagAll})
		for key, invalidate := range invalidations {
			db.wantRow(t, c, key, key)
			restart := server.snapshot(t)
			db.set(key, "new")
			check(t, invalidate(t.Context(), c, key))
			restart()
			db.wantRow(t, c, key, "new")
			equal(t, "cached in the new life", db.cached(t, c, key), true)
		}
	})
}

func TestRevocationsAreRepeatedAfterEachRestart(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		ctx, server := t.Context(), &mortal{Backend: s.Open()}
		st := storeOn(t, s, server, storeOptions{Tags: func(key string, _ int) []string { return []string{key} }})
		for _, key := range []string{"deleted", "tagged", "taken", "renamed", "kept", "set again"} {
			check(t, st.Set(ctx, key, 1))
		}
		check(t, st.Delete(ctx, "set again"))
		time.Sleep(time.Microsecond)
		check(t, st.Set(ctx, "set again", 2))
		restart := server.snapshot(t)
		check(t, st.Delete(ctx, "deleted"))
		check(t, st.DeleteTag(ctx, "tagged"))
		check(t, errOf(st.Take(ctx, "taken")))
		check(t, st.Rename(ctx, "renamed", "new name"))

		for range 2 {
			restart()
			time.Sleep(time.Second)
			for _, key := range []string{"deleted", "tagged", "taken", "renamed"} {
				is(t, errOf(st.Get(ctx, key)), aside.ErrNotFound)
			}
			wantStored(t, st, "kept", 1)
			wantStored(t, st, "set again", 2)
		}
	})
}

func TestARestartEndsNoSessionThatCameAfterTwoOverlappingDeleteTags(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		ctx, server, o := t.Context(), &mortal{Backend: s.Open()}, storeOptions{Tags: byHundred}
		overtaking := storeOn(t, s, server, o)
		slow := &meddling{Backend: server}
		slow.meddle = func(int) error {
			if slow.applies == 1 {
				slow.applies++
				time.Sleep(time.Millisecond)
				check(t, overtaking.DeleteTag(ctx, "user 1"))
			}
			return nil
		}
		check(t, storeOn(t, s, slow, o).DeleteTag(ctx, "user 1"))
		check(t, overtaking.Set(ctx, "new login", 100))
		server.snapshot(t)()
		time.Sleep(2 * time.Second)
		wantStored(t, overtaking, "new login", 100)
	})
}

// afterWrite runs a function once, between the next write and its reply. Like a real
// backend, it knows no life until the server has answered.
type afterWrite struct {
	*mortal
	next     atomic.Pointer[func()]
	answered atomic.Bool
}

func (a *afterWrite) Life(key string) uint64 {
	if !a.answered.Load() {
		return 0
	}
	return a.mortal.Life(key)
}

func (a *afterWrite) Get(ctx context.Context, keys []string, results []backend.Result) {
	a.mortal.Get(ctx, keys, results)
	a.answered.Store(true)
}

func (a *afterWrite) Apply(ctx context.Context, ops []backend.Op) []error {
	errs := a.mortal.Apply(ctx, ops)
	if f := a.next.Swap(nil); f != nil {
		(*f)()
	}
	a.answered.Store(true)
	return errs
}

func TestARepeatThatASecondRestartLosesIsRepeated(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		server := &afterWrite{mortal: &mortal{Backend: s.Open()}}
		st := storeOn(t, s, server, storeOptions{})
		check(t, st.Set(t.Context(), "a", 1))
		restart := server.snapshot(t)
		check(t, st.Delete(t.Context(), "a"))
		restart()
		server.next.Store(&restart)
		time.Sleep(2 * time.Second)
		wantStored(t, st, "a", 0)
	})
}

func TestARevocationThatIsTheFirstRequestOfItsProcessIsRepeated(t *testing.T) {
	for name, revoke := range map[string]func(context.Context, *store) error{
		"Delete":    func(ctx context.Context, st *store) error { return st.Delete(ctx, "a") },
		"DeleteTag": func(ctx context.Context, st *store) error { return st.DeleteTag(ctx, "user 1") },
		"Take":      func(ctx context.Context, st *store) error { return errOf(st.Take(ctx, "a")) },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				server, o := &mortal{Backend: s.Open()}, storeOptions{Tags: byHundred}
				st := storeOn(t, s, server, o)
				check(t, st.Set(t.Context(), "a", 100))
				restart, newcomer := server.snapshot(t), &afterWrite{mortal: server}
				newcomer.next.Store(&restart)
				check(t, revoke(t.Context(), storeOn(t, s, newcomer, o)))
				time.Sleep(time.Second)
				wantStored(t, st, "a", 0)
			})
		})
	}
}

func TestAFirstInvalidationIsRepeatedOnlyAfterARestart(t *testing.T) {
	for name, restarts := range map[string]bool{"no restart": false, "restart": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				db, server := &database{}, &afterWrite{mortal: &mortal{Backend: s.Open()}}
				c := cacheOn(t, s, server, options{})
				if restarts {
					server.next.Store(new(server.snapshot(t)))
				}
				check(t, c.Delete(t.Context(), "a"))
				db.wantRow(t, c, "a", "a")
				time.Sleep(time.Second)
				equal(t, "still cached", errOf(c.Peek(t.Context(), "a")) == nil, !restarts)
			})
		})
	}
}

// lifeless is a server that never tells its life.
type lifeless struct{ backend.Backend }

func (lifeless) Life(string) uint64 { return 0 }

func TestAServerThatDoesNotTellItsLifeIsAskedOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		server := &meddling{Backend: s.Open(), meddle: func(int) error { return nil }}
		st := storeOn(t, s, lifeless{server}, storeOptions{})
		for range 3 {
			check(t, st.Delete(t.Context(), "a"))
			time.Sleep(time.Second)
		}
		equal(t, "reads", server.requests-server.applies, 1)
		equal(t, "writes", server.applies, 3)
	})
}
