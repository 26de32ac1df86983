package sim

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

// A session is an entry of the Store. Each is set once, and has a tag of its own.
type session struct {
	ID      string
	Updates int
}

func sessionTags(_ string, s session) []string { return []string{s.ID} }

func (s *scenario) sessionLimit() time.Duration { return 2 * s.SessionIdle }

func (s *scenario) sessionTTL() ttl.Policy { return ttl.Sliding(s.SessionIdle, s.sessionLimit()) }

func (s *scenario) sessionOptions(tags func(string, session) []string) aside.StoreOptions[string, session] {
	return aside.StoreOptions[string, session]{
		Name:   "sessions",
		TTL:    s.sessionTTL(),
		Tags:   tags,
		Logger: silent,
	}
}

// A handle is a key under which a session may have been stored. No two sessions have the same key.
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

func (s *sessions) all() []handle {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.handles)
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
	renamedTo string // the new key of a Rename
	err       error
}

func (u *sessionUse) String() string {
	return fmt.Sprintf("%s of %v by p%d from %s to %s gave error %v", u.method, u.handle, u.process, when(u.began), when(u.ended), u.err)
}

// useSession makes two calls at once on one session, from any processes.
func (p *process) useSession() {
	w := p.world
	h, ok := w.sessions.recent(w.dice)
	if !ok || w.dice.chance(0.3) {
		p.newSession()
		return
	}
	for _, user := range []*process{p, w.anyProcess()} {
		method := pick(w.dice, "Get", "Get", "Peek", "Update", "Expire", "Rename", "Take", "Take", "Delete", "DeleteTag")
		w.actors.Go(func() { user.callStore(method, h) })
	}
}

func (p *process) newSession() {
	w := p.world
	key := w.sessions.newKey()
	if w.dice.chance(w.scenario.SetAgainRate) {
		// If this Delete is repeated after a restart, it must spare the Set that follows.
		if p.store.Delete(p.life, key) != nil {
			return // it may yet land
		}
		time.Sleep(time.Microsecond) // the precision with which the Store orders the two
		p = w.anyProcess()
	}
	p.callStore("Set", handle{key: key, session: key})
}

// getEverySession finds what has come back or gone missing, among sessions that callers no longer use.
func (p *process) getEverySession() {
	for _, h := range p.world.sessions.all() {
		p.world.actors.Go(func() { p.callStore("Get", h) })
	}
}

func (p *process) callStore(method string, h handle) {
	w := p.world
	ctx, c, end := p.begin(p.life, method)
	var err error
	var renamedTo string
	switch method {
	case "Set":
		store := p.store
		if w.dice.chance(w.scenario.UntaggedRate) {
			store = p.untagged
		}
		err = store.Set(ctx, h.key, session{ID: h.session})
	case "Get":
		_, err = p.store.Get(ctx, h.key)
	case "Peek":
		_, err = p.store.Peek(ctx, h.key)
	case "Update":
		_, err = p.store.Update(ctx, h.key, func(s session) (session, error) { s.Updates++; return s, nil })
	case "Expire":
		err = p.store.Expire(ctx, h.key, w.scenario.sessionTTL())
	case "Rename":
		renamedTo = w.sessions.newKey()
		w.actors.Go(func() { // the new key must not be live before the Rename has committed
			time.Sleep(w.dice.upTo(backendTimeout))
			w.anyProcess().callStore("Get", handle{key: renamedTo, session: h.session})
		})
		err = p.store.Rename(ctx, h.key, renamedTo)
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
	w.history.sessionUse.add(&sessionUse{c, h, renamedTo, err})
	switch {
	case method == "Set" && err == nil:
		w.sessions.add(h)
	case method == "Rename": // even one that failed may have left a copy
		w.sessions.add(handle{key: renamedTo, session: h.session})
	}
}
