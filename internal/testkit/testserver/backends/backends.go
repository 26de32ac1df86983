// Package backends runs a test on each of the three backends.
package backends

import (
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// Patient is a timeout that a busy test machine does not reach.
const Patient = 20 * time.Second

// Site is one server. Each backend opened on it stands for a process.
type Site struct {
	Name      string // memory, redis or memcached
	Addr      string
	Namespace string

	t      testing.TB
	memory *memory.Backend
}

// Each runs test on memory, Redis and memcached, in parallel.
func Each(t *testing.T, test func(*testing.T, *Site)) {
	run(t, test, "memory", "redis", "memcached")
}

// EachServer is [Each] without memory.
func EachServer(t *testing.T, test func(*testing.T, *Site)) { run(t, test, "redis", "memcached") }

func run(t *testing.T, test func(*testing.T, *Site), names ...string) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, NewSite(t, name))
		})
	}
}

// NewSite returns a site of the named kind.
func NewSite(t testing.TB, name string) *Site {
	switch name {
	case "redis":
		return At(t, name, testserver.Redis(t))
	case "memcached":
		return At(t, name, testserver.Memcached(t))
	}
	s := At(t, name, "")
	s.memory = Owned(memory.New())(t)
	return s
}

// At returns the site of a running server.
func At(t testing.TB, name, addr string) *Site {
	return &Site{Name: name, Addr: addr, Namespace: testserver.Namespace(), t: t}
}

// Owned takes the result of a constructor, and gives it to a test to close.
func Owned[C io.Closer](c C, err error) func(testserver.T) C {
	return func(t testserver.T) C {
		t.Helper()
		if err != nil {
			t.Fatalf("%v", err)
		}
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
}

// Open returns a backend that waits out a busy machine.
func (s *Site) Open() backend.Backend { return s.Dial(s.Addr, Patient) }

// Dial returns a backend that reaches the site through addr.
func (s *Site) Dial(addr string, timeout time.Duration) backend.Backend {
	switch s.Name {
	case "redis":
		return Owned(goredis.New(testserver.Client(s.t, addr), goredis.WithTimeout(timeout)))(s.t)
	case "memcached":
		client := Owned(memcache.New(addr), nil)(s.t)
		return Owned(memcached.New(client, memcached.WithTimeout(timeout)))(s.t)
	}
	p := &Process{Backend: s.memory}
	backend.Expose(p)
	return p
}

// Process is one process's view of a memory backend that others use too.
type Process struct {
	*memory.Backend
	shared sync.Map
}

// Shared implements [backend.Backend].
func (p *Process) Shared() *sync.Map { return &p.shared }

// Plain returns b without its optional interfaces, as a process of its own.
func Plain(b backend.Backend) backend.Backend { return &plain{Backend: b} }

type plain struct {
	backend.Backend
	shared sync.Map
}

func (p *plain) Shared() *sync.Map { return &p.shared }

// OpenRelayed returns a backend behind a relay of its own.
func (s *Site) OpenRelayed(timeout time.Duration) (backend.Backend, *testserver.Relay) {
	relay := testserver.NewRelay(s.t, s.Addr)
	return s.Dial(relay.Addr, timeout), relay
}

// OpenBreakable returns a backend, and functions that begin and end an outage.
func (s *Site) OpenBreakable() (b backend.Backend, fail, heal func()) {
	if s.memory != nil {
		return s.Open(), func() { s.memory.SetError(errors.New("simulated outage")) }, func() { s.memory.SetError(nil) }
	}
	b, relay := s.OpenRelayed(Patient)
	return b, relay.Refuse, relay.Heal
}
