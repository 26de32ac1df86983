package sim

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

const sessionIdle, sessionLimit = 2 * time.Second, 4 * time.Second

// A session is an entry of the Store. Each is set once, and has a tag of its own.
type session struct {
	ID      string
	Updates int
}

func sessionOptions() aside.StoreOptions[string, session] {
	return aside.StoreOptions[string, session]{
		Name:   "sessions",
		TTL:    ttl.Sliding(sessionIdle, sessionLimit),
		Tags:   func(_ string, s session) []string { return []string{s.ID} },
		Logger: silent,
	}
}

// A handle is a key under which a session was stored. No key is used twice.
type handle struct{ key, session string }

type sessions struct {
	mu      sync.Mutex
	keys    int
	handles []handle
}

func (s *sessions) newKey() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys++
	return fmt.Sprint("key", s.keys)
}

func (s *sessions) add(h handle) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handles = append(s.handles, h)
}

// recent keeps to the last two, so that callers meet.
func (s *sessions) recent(d *dice) (h handle, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.handles) == 0 {
		return handle{}, false
	}
	return pick(d, s.handles[max(0, len(s.handles)-2):]...), true
}

// A sessionUse is one call of the Store.
type sessionUse struct {
	*call
	handle
	err error
}

func (u *sessionUse) String() string {
	return fmt.Sprintf("%s of %v by p%d from %s to %s gave error %v", u.method, u.handle, u.process, when(u.began), when(u.ended), u.err)
}

// useSession makes two calls at once on one session, from any processes.
func (p *process) useSession() {
	w := p.world
	h, ok := w.sessions.recent(w.dice)
	if !ok || w.dice.chance(0.3) {
		key := w.sessions.newKey()
		p.callStore("Set", handle{key: key, session: key})
		return
	}
	for _, user := range []*process{p, w.anyProcess()} {
		method := pick(w.dice, "Get", "Get", "Update", "Expire", "Rename", "Take", "Take", "Delete", "DeleteTag")
		w.actors.Go(func() { user.callStore(method, h) })
	}
}

func (p *process) callStore(method string, h handle) {
	w := p.world
	ctx, c, end := p.begin(p.life, method)
	var err error
	stored := h
	switch method {
	case "Set":
		err = p.store.Set(ctx, h.key, session{ID: h.session})
	case "Get":
		_, err = p.store.Get(ctx, h.key)
	case "Update":
		_, err = p.store.Update(ctx, h.key, func(s session) (session, error) { s.Updates++; return s, nil })
	case "Expire":
		err = p.store.Expire(ctx, h.key, ttl.Sliding(sessionIdle, sessionLimit))
	case "Rename":
		stored.key = w.sessions.newKey()
		err = p.store.Rename(ctx, h.key, stored.key)
	case "Take":
		_, err = p.store.Take(ctx, h.key)
	case "Delete":
		err = p.store.Delete(ctx, h.key)
	case "DeleteTag":
		err = p.store.DeleteTag(ctx, h.session)
	}
	end()
	if p.isDead() {
		err = aside.ErrUnavailable // nobody learns what became of it
	}
	w.history.sessionUse.add(&sessionUse{c, h, err})
	if err == nil && (method == "Set" || method == "Rename") {
		w.sessions.add(stored)
	}
}

func (u *sessionUse) is(methods ...string) bool { return slices.Contains(methods, u.method) }

func (u *sessionUse) found() bool {
	return u.err == nil && u.is("Get", "Update", "Expire", "Rename", "Take")
}

func (u *sessionUse) revokes(h handle) bool {
	wholeSession := u.is("Take", "DeleteTag") && u.session == h.session
	oneKey := u.is("Delete", "Rename") && u.key == h.key
	return u.err == nil && (wholeSession || oneKey)
}

func checkSingleUse(h *history) *violation {
	for _, u := range h.sessionUse.all {
		for _, other := range h.sessionUse.all {
			if other == u || !u.found() || !other.revokes(u.handle) {
				continue
			}
			if other.ended < u.began || u.is("Take") && other.is("Take") {
				return violated(item{}, u.ended, "%v, want ErrNotFound because %v", u, other)
			}
		}
	}
	return nil
}

// checkStoreOnTime finds a session that is used past its limit, or missed while it must be there.
func checkStoreOnTime(h *history) *violation {
	for _, u := range h.sessionUse.all {
		keptUntil, goneAt := never, moment(0)
		for _, other := range h.sessionUse.all {
			switch {
			case other.session != u.session || other.began > u.ended || other == u:
			case other.is("Set", "Expire"):
				keptUntil, goneAt = min(keptUntil, other.began+sessionIdle), max(goneAt, other.ended+sessionLimit)
			case other.is("Take", "Rename", "Delete", "DeleteTag"):
				keptUntil = 0
			}
		}
		if u.found() && u.began > goneAt+rounding {
			return violated(item{}, u.ended, "%v, want ErrNotFound from %s", u, when(goneAt))
		}
		if errors.Is(u.err, aside.ErrNotFound) && u.ended < keptUntil-rounding {
			return violated(item{}, u.ended, "%v, want the session until %s", u, when(keptUntil))
		}
	}
	return nil
}

func checkStoreUp(h *history) *violation {
	for _, u := range h.sessionUse.all {
		left := u.ended >= u.leaves && isContextError(u.err)
		due := u.leaves
		if u.is("Delete", "DeleteTag") {
			due += backendTimeout // a logout outlasts a cancellation
		}
		switch {
		case u.ended > due:
			return violated(item{}, u.ended, "%v, want it to return by %s", u, when(due))
		case u.err != nil && !left && !errors.Is(u.err, aside.ErrNotFound) && !errors.Is(u.err, aside.ErrUnavailable):
			return violated(item{}, u.ended, "%v, want ErrNotFound or ErrUnavailable", u)
		}
	}
	return nil
}
