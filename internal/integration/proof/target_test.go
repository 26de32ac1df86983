//go:build unix

package proof

import (
	"cmp"
	"context"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/internal/coalesce"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

// A target tells a process how to reach its servers.
type target struct {
	Memcached bool
	Addrs     []string
	Master    string
	ReadOnly  bool
	Relays    map[string]string // by server address
	Timeout   time.Duration     // 0 is the default

	resolve func() string // if set, the address that every dial reaches
}

func (t target) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if t.resolve != nil {
		addr = t.resolve()
	}
	return new(net.Dialer).DialContext(ctx, network, cmp.Or(t.Relays[addr], addr))
}

// open returns a backend and what closes it.
func (t target) open() (backend.Backend, func()) {
	timeout := cmp.Or(t.Timeout, coalesce.DefaultTimeout)
	if t.Memcached {
		client := must(memcached.NewClient(t.Addrs...))
		client.DialContext = t.dial
		b := must(memcached.New(client, memcached.WithTimeout(timeout)))
		return b, func() { _, _ = b.Close(), client.Close() }
	}
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: t.Addrs, MasterName: t.Master, ReadOnly: t.ReadOnly, Dialer: t.dial})
	b := must(goredis.New(client, goredis.WithTimeout(timeout)))
	return b, func() { _, _ = b.Close(), client.Close() }
}

func (t target) patient() target {
	t.Timeout = backends.Patient
	return t
}

func (t target) backend(test *testing.T) backend.Backend {
	b, closeAll := t.open()
	test.Cleanup(closeAll)
	return b
}

// relayed puts a relay of its own before each server.
func (t target) relayed(test *testing.T, servers []*testserver.Server) (_ target, relays []*testserver.Relay) {
	t.Relays = map[string]string{}
	for _, server := range servers {
		relay := testserver.NewRelay(test, server.Addr)
		t.Relays[server.Addr], relays = relay.Addr, append(relays, relay)
	}
	return t, relays
}

// A topology is private servers.
type topology struct {
	target
	servers  []*testserver.Server // those that began as primaries first
	cluster  *testserver.Cluster
	sentinel *testserver.Sentinel
}

// primaries follows failovers.
func (top topology) primaries() []*testserver.Server {
	switch {
	case top.cluster != nil:
		return top.cluster.Primaries
	case top.sentinel != nil:
		return []*testserver.Server{top.sentinel.Primary}
	}
	return top.servers
}

// hasOnePrimary reports whether Fresh covers a local tier.
func (top topology) hasOnePrimary() bool { return !top.Memcached && top.cluster == nil }

func start(t *testing.T, name string) (top topology) {
	switch name {
	case "redis":
		top.servers = append(top.servers, testserver.StartRedis(t))
	case "cluster", "cluster-replicas":
		top.ReadOnly = name == "cluster-replicas"
		top.cluster = testserver.DefaultRedis.StartCluster(t, top.ReadOnly)
		top.servers = append(append(top.servers, top.cluster.Primaries...), top.cluster.Replicas...)
	case "sentinel":
		s := testserver.StartSentinel(t)
		s.Watcher.Do("sentinel", "set", testserver.MasterName, "down-after-milliseconds", 60_000) // it fails over only when told to
		return topology{target: watchedBy(s), servers: []*testserver.Server{s.Primary, s.Replica}, sentinel: s}
	case "memcached":
		top.Memcached, top.servers = true, append(top.servers, testserver.StartMemcached(t, "-m", "1024"))
	case "memcached-3": // small enough to evict
		for range 3 {
			top.Memcached, top.servers = true, append(top.servers, testserver.StartMemcached(t, "-m", "2"))
		}
	}
	for _, server := range top.servers {
		top.Addrs = append(top.Addrs, server.Addr)
	}
	return top
}

func each(t *testing.T, names []string, test func(*testing.T, topology)) {
	alone(t)
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			alone(t)
			test(t, start(t, name))
		})
	}
}

func onBoth(t *testing.T, test func(*testing.T, topology)) {
	each(t, []string{"redis", "memcached"}, test)
}

func rowOptions() aside.CacheOptions[int, int] {
	return aside.CacheOptions[int, int]{Name: "row", TTL: ttl.For(time.Hour)}
}

func newCache(t *testing.T, at target, o aside.CacheOptions[int, int]) *aside.Cache[int, int] {
	c := must(aside.NewCache(at.backend(t), o))
	t.Cleanup(func() { _ = c.Close(t.Context()) })
	return c
}

func row(value int) func(context.Context, int) (int, error) {
	return func(context.Context, int) (int, error) { return value, nil }
}

// fill caches the row 0 under the keys from 0 up to n, and returns them.
func fill(t *testing.T, c *aside.Cache[int, int], n int) (keys []int) {
	for len(keys) < n {
		rows, from := map[int]int{}, len(keys)
		for len(keys) < min(n, from+5000) {
			rows[len(keys)], keys = 0, append(keys, len(keys))
		}
		must(c.GetMany(t.Context(), keys[from:], func(context.Context, []int) (map[int]int, error) { return rows, nil }))
	}
	return keys
}

// awaitCaching reads key, which must never fail, until it is cached.
func awaitCaching(t *testing.T, c *aside.Cache[int, int], key, value int) time.Duration {
	t.Helper()
	start := time.Now()
	testserver.Eventually(t, "caching resumes", func() bool {
		if got, err := c.Get(t.Context(), key, row(value)); err != nil || got != value {
			t.Fatalf("read %d, %v; want %d", got, err, value)
		}
		_, err := c.Peek(t.Context(), key)
		return err == nil
	})
	return time.Since(start)
}
