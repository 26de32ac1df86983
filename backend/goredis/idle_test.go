package goredis_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/backendtest"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// fillPools leaves several idle connections in the client's pools.
func fillPools(t *testing.T, client redis.UniversalClient) {
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() { client.Do(t.Context(), "blpop", "nothing", 0.1) })
		all.Go(func() {
			pipe := client.Pipeline()
			pipe.Do(t.Context(), "blpop", "nothing", 0.1)
			_, _ = pipe.Exec(t.Context())
		})
	}
	all.Wait()
}

func TestCallsWorkAfterRedisHasClosedIdleTLSConnections(t *testing.T) {
	t.Parallel()
	args, config := testserver.TLS(t)
	start := func(more ...string) string {
		return testserver.StartRedis(t, append(append(more, "--timeout", "1"), args...)...).Addr
	}
	addr := start()
	node := start("--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-port", testserver.Port(t), "--cluster-announce-ip", "127.0.0.1")
	admin := backends.Owned(redis.NewClient(&redis.Options{Addr: node, TLSConfig: config}), nil)(t)
	admin.Do(t.Context(), "cluster", "addslotsrange", 0, 16383)
	testserver.Eventually(t, "the Cluster is up", func() bool { return strings.Contains(admin.ClusterInfo(t.Context()).Val(), "state:ok") })
	sentinel := testserver.StartTLSSentinel(t, addr, args).Addr

	var all sync.WaitGroup // the cases mostly sleep, so they need not queue for a processor
	defer all.Wait()
	for name, o := range map[string]redis.UniversalOptions{
		"standalone":        {Addrs: []string{addr}, TLSConfig: config},
		"RESP2, one pool":   {Addrs: []string{addr}, TLSConfig: config, Protocol: 2, PipelinePoolSize: -1},
		"spare connections": {Addrs: []string{addr}, TLSConfig: config, MinIdleConns: 3, PipelinePoolSize: -1},
		"own dialer":        {Addrs: []string{addr}, Dialer: (&tls.Dialer{Config: config}).DialContext},
		"Sentinel":          {Addrs: []string{sentinel}, TLSConfig: config, MasterName: testserver.MasterName},
		"Cluster":           {Addrs: []string{node}, TLSConfig: config, IsClusterMode: true},
	} {
		// After 5 s the client looks for push messages before it sends.
		for _, idle := range []time.Duration{3 * time.Second, 6 * time.Second} {
			for _, used := range []bool{false, true} {
				if used && o.TLSConfig == nil {
					continue // a documented limit
				}
				all.Go(func() {
					t.Run(fmt.Sprintf("%s/%v/used=%v", name, idle, used), func(t *testing.T) { callAfterIdling(t, o, idle, used) })
				})
			}
		}
	}
}

func callAfterIdling(t *testing.T, o redis.UniversalOptions, idle time.Duration, used bool) {
	client := backends.Owned(redis.NewUniversalClient(&o), nil)(t)
	if used {
		fillPools(t, client)
	}
	b := backends.Owned(goredis.New(client, goredis.WithTimeout(backends.Patient)))(t)
	key := testserver.Namespace()
	for _, op := range []backend.Op{
		{Key: key, Value: []byte("v"), If: backend.IfAbsent},                                // sent twice, it would conflict
		{Key: key, Delete: true, If: backend.IfHead, Match: []byte("v"), Topic: key + ":t"}, // runs both scripts
	} {
		time.Sleep(idle)
		mustApply(t, b, op)
		fillPools(t, client)
	}
	time.Sleep(idle)
	if got := get(t, b, key); got.Err != nil || got.Found {
		t.Errorf("got %+v, want a miss", got)
	}
}

// lossyConn closes in place of delivering a reply, once lose is set.
type lossyConn struct {
	net.Conn
	lose *atomic.Bool
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.lose.Swap(false) {
		_ = c.Close()
		return 0, io.EOF
	}
	return n, err
}

func TestAWriteOnAnIdleTLSConnectionIsNotSentAgainWhenItsReplyIsLost(t *testing.T) {
	t.Parallel()
	args, config := testserver.TLS(t)
	var lose atomic.Bool
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, network, addr)
		return lossyConn{conn, &lose}, err
	}
	b := open(t, &redis.UniversalOptions{Addrs: []string{testserver.StartRedis(t, args...).Addr}, TLSConfig: config, Dialer: dial})
	mustApply(t, b, backend.Op{Key: "other"})
	time.Sleep(time.Second)
	lose.Store(true)
	if err := apply(t, b, backend.Op{Key: "k", Value: []byte("v"), If: backend.IfAbsent}); err == nil || errors.Is(err, backend.ErrConflict) {
		t.Errorf("got %v, want the error of the connection", err)
	}
	if got := get(t, b, "k"); string(got.Value) != "v" {
		t.Errorf("got %+v, want v", got)
	}
}

// A starvedConn loses the CPU just after it has set a short deadline for reading.
type starvedConn struct{ *net.TCPConn }

func (c starvedConn) SetReadDeadline(deadline time.Time) error {
	if !deadline.IsZero() && time.Until(deadline) < 20*time.Millisecond {
		defer time.Sleep(20 * time.Millisecond)
	}
	return c.TCPConn.SetReadDeadline(deadline)
}

func TestABusyProcessNoticesThatRedisClosedAnIdleTLSConnection(t *testing.T) {
	t.Parallel()
	args, config := testserver.TLS(t)
	config.ServerName = "127.0.0.1"
	addr := testserver.StartRedis(t, args...).Addr
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return tls.Client(starvedConn{conn.(*net.TCPConn)}, config), nil
	}
	b := open(t, &redis.UniversalOptions{Addrs: []string{addr}, TLSConfig: config, Dialer: dial, Protocol: 2})
	mustApply(t, b, backend.Op{Key: "other"})
	admin := backends.Owned(redis.NewClient(&redis.Options{Addr: addr, TLSConfig: config}), nil)(t)
	if killed, err := admin.ClientKillByFilter(t.Context(), "type", "normal").Result(); killed == 0 {
		t.Fatalf("no connection was closed, with the error %v", err)
	}
	time.Sleep(time.Second) // only a connection that has been idle is checked
	mustApply(t, b, backend.Op{Key: "k", Value: []byte("v"), If: backend.IfAbsent})
}

func TestConformanceOverTLS(t *testing.T) {
	t.Parallel()
	args, config := testserver.TLS(t)
	options := &redis.UniversalOptions{Addrs: []string{testserver.StartRedis(t, args...).Addr}, TLSConfig: config}
	backendtest.Run(t, func(t *testing.T) backend.Backend { return open(t, options) })
}
