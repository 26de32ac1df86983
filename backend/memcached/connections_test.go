package memcached_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/backendtest"
	"github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func TestConformanceBehindTwemproxy(t *testing.T) {
	t.Parallel()
	proxy := testserver.StartTwemproxy(t, testserver.StartMemcached(t).Addr, testserver.StartMemcached(t).Addr)
	backendtest.Run(t, func(t *testing.T) backend.Backend { return open(t, memcache.New(proxy.Addr)) })
}

// burst reads and writes from many goroutines, half of them patient.
func burst(t *testing.T, b backend.Backend, callers int) {
	var all sync.WaitGroup
	for i := range callers {
		all.Go(func() {
			ctx, key, results := t.Context(), fmt.Sprint("k", i), make([]backend.Result, 1)
			if i%2 == 0 {
				ctx = backend.WithPatience(ctx)
			}
			errs := b.Apply(ctx, []backend.Op{{Key: key, Delete: true}, {Key: key + "+", Value: []byte("v")}})
			b.Get(ctx, []string{key}, results)
			if err := errors.Join(errs[0], errs[1], results[0].Err); err != nil {
				t.Errorf("%s: %v", key, err)
			}
		})
	}
	all.Wait()
}

func TestAProcessOpensEightConnectionsUnlessItAsksForMore(t *testing.T) {
	t.Parallel()
	addr := testserver.StartMemcached(t).Addr
	opened := func(newClient func(addr string) *memcache.Client) int64 {
		relay := testserver.NewRelay(t, addr)
		relay.Delay(10 * time.Millisecond)
		burst(t, open(t, newClient(relay.Addr)), 100)
		return relay.Connections.Load()
	}
	if n := opened(func(addr string) *memcache.Client { return memcache.New(addr) }); n > 8 {
		t.Errorf("memcache.New: %d connections, want at most 8", n)
	}
	if n := opened(func(addr string) *memcache.Client { return consistent(t, addr) }); n > 8 {
		t.Errorf("NewClient: %d connections, want at most 8", n)
	}
	if n := opened(func(addr string) *memcache.Client {
		client := memcache.New(addr)
		client.MaxIdleConns = 32
		return client
	}); n <= 8 || n > 32 {
		t.Errorf("asking for 32: %d connections, want 9 to 32", n)
	}
}

func TestAHundredProcessesFitADefaultServer(t *testing.T) {
	t.Parallel()
	addr := testserver.StartMemcached(t).Addr
	for range 100 {
		burst(t, open(t, memcache.New(addr)), 32)
	}
}

func openConnections(t *testing.T, addr string) string {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, _ = fmt.Fprint(conn, "stats\r\nquit\r\n") // if that fails, so does the read
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if count, found := strings.CutPrefix(lines.Text(), "STAT curr_connections "); found {
			return count
		}
	}
	t.Fatal("the server's stats have no curr_connections")
	return ""
}

func TestWritesWorkOnConnectionsThatTheServerClosedAsIdle(t *testing.T) {
	t.Parallel()
	addr := testserver.StartMemcached(t, "-o", "idle_timeout=1").Addr
	client := memcache.New(addr)
	if err := client.Ping(); err != nil { // a connection from before the backend
		t.Fatal(err)
	}
	deleter, adder := open(t, client), open(t, memcache.New(addr))
	burst(t, deleter, 20)
	burst(t, adder, 20)

	// The server's threads close connections in no order, so wait for the last of them.
	testserver.Eventually(t, "only the asking connection is open", func() bool { return openConnections(t, addr) == "1" })

	if err := deleter.Apply(t.Context(), []backend.Op{{Key: "k", Delete: true}})[0]; err != nil {
		t.Errorf("a delete: %v", err)
	}
	if err := adder.Apply(t.Context(), []backend.Op{{Key: "new", If: backend.IfAbsent}})[0]; err != nil {
		t.Errorf("an add: %v", err)
	}
	burst(t, deleter, 20)
}

// A starvedConn loses the CPU just after it has set a deadline for reading.
type starvedConn struct{ *net.TCPConn }

func (c starvedConn) SetReadDeadline(deadline time.Time) error {
	defer time.Sleep(20 * time.Millisecond)
	return c.TCPConn.SetReadDeadline(deadline)
}

func TestABusyProcessNoticesThatTheServerClosedAnIdleConnection(t *testing.T) {
	t.Parallel()
	deleteAfterIdling(t, func(conn *net.TCPConn) net.Conn { return starvedConn{conn} })
}

// A hiddenConn does not show its socket. It lengthens each wait for a read, so that a busy
// machine cannot make the probe miss.
type hiddenConn struct{ net.Conn }

func (c hiddenConn) SetReadDeadline(deadline time.Time) error {
	return c.Conn.SetReadDeadline(deadline.Add(backends.Patient))
}

func TestAClosedConnectionIsNoticedThroughADialerThatHidesItsSocket(t *testing.T) {
	t.Parallel()
	deleteAfterIdling(t, func(conn *net.TCPConn) net.Conn { return hiddenConn{conn} })
}

func deleteAfterIdling(t *testing.T, wrap func(*net.TCPConn) net.Conn) {
	addr := testserver.StartMemcached(t, "-o", "idle_timeout=1").Addr
	client := memcache.New(addr)
	client.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return wrap(conn.(*net.TCPConn)), nil
	}
	b := open(t, client)
	for _, connection := range []string{"new", "closed"} {
		testserver.Eventually(t, "only the asking connection is open", func() bool { return openConnections(t, addr) == "1" })
		if err := b.Apply(t.Context(), []backend.Op{{Key: "k", Delete: true}})[0]; err != nil {
			t.Errorf("a delete on a %s connection: %v", connection, err)
		}
	}
}

func TestAConditionalWriteToASlowServerLandsLate(t *testing.T) {
	t.Parallel()
	addr := testserver.StartMemcached(t).Addr
	direct, relay := open(t, memcache.New(addr)), testserver.NewRelay(t, addr)
	direct.Apply(t.Context(), []backend.Op{{Key: "k0", Value: []byte("old")}})
	client := backends.Owned(memcache.New(relay.Addr), nil)(t)
	client.Timeout = backends.Patient
	b := backends.Owned(memcached.New(client))(t)

	relay.Delay(1100 * time.Millisecond) // longer than a CAS id is trusted at first
	err := b.Apply(t.Context(), []backend.Op{{Key: "k0", Value: []byte("new"), If: backend.IfHead, Match: []byte("old")}})[0]
	late, ok := errors.AsType[*backend.LateError](err)
	if !ok {
		t.Fatalf("got %v, want a LateError", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err = late.Outcome(ctx)
	if _, results := read(t, direct, 1); err != nil || string(results[0].Value) != "new" {
		t.Errorf("the outcome is %v and the value %q, want nil and \"new\"", err, results[0].Value)
	}
}
