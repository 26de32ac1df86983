package goredis_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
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

func open(t *testing.T, o *redis.UniversalOptions) backend.Backend {
	client := backends.Owned(redis.NewUniversalClient(o), nil)(t)
	return backends.Owned(goredis.New(client, goredis.WithTimeout(backends.Patient)))(t)
}

func at(addrs ...string) *redis.UniversalOptions { return &redis.UniversalOptions{Addrs: addrs} }

func get(t *testing.T, b backend.Backend, key string) backend.Result {
	results := make([]backend.Result, 1)
	b.Get(t.Context(), []string{key}, results)
	return results[0]
}

func apply(t *testing.T, b backend.Backend, op backend.Op) error {
	return b.Apply(t.Context(), []backend.Op{op})[0]
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *redis.UniversalOptions{
		"standalone": func(t *testing.T) *redis.UniversalOptions { return at(testserver.Redis(t)) },
		"Redis 8":    func(t *testing.T) *redis.UniversalOptions { return at(testserver.Redis8.Start(t).Addr) },
		"Redis 6":    func(t *testing.T) *redis.UniversalOptions { return at(testserver.Redis6.Start(t).Addr) },
		"Valkey":     func(t *testing.T) *redis.UniversalOptions { return at(testserver.Valkey.Start(t).Addr) },
		"RESP2 and one connection": func(t *testing.T) *redis.UniversalOptions {
			return &redis.UniversalOptions{Addrs: []string{testserver.Redis(t)}, Protocol: 2, PoolSize: 1}
		},
		"a plain client on a one-shard Cluster": oneShardCluster,
		"Sentinel": func(t *testing.T) *redis.UniversalOptions {
			return &redis.UniversalOptions{Addrs: []string{testserver.StartSentinel(t).Watcher.Addr}, MasterName: testserver.MasterName}
		},
		"Cluster that reads replicas": func(t *testing.T) *redis.UniversalOptions {
			return &redis.UniversalOptions{Addrs: testserver.DefaultRedis.StartCluster(t, true).Addrs(), ReadOnly: true, RouteRandomly: true}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := start(t)
			backendtest.Run(t, func(t *testing.T) backend.Backend { return open(t, options) })
		})
	}
}

func TestNewRefusesWhatCannotBeRight(t *testing.T) {
	ring := backends.Owned(redis.NewRing(&redis.RingOptions{}), nil)(t)
	for want, client := range map[string]redis.UniversalClient{"moves keys": ring, "is nil": (*redis.Client)(nil), "<nil>": nil} {
		if _, err := goredis.New(client); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestScriptsAreSentAgainAfterAFlush(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	b := open(t, at(server.Addr))
	for range 2 {
		if err := apply(t, b, backend.Op{Key: "k", Topic: "topic"}); err != nil {
			t.Fatal(err)
		}
		server.Do("script", "flush")
	}
}

func TestAKeyOfAnotherTypeIsMissingAndGetsOverwritten(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	server.Do("rpush", "k", "x")
	b := open(t, at(server.Addr))
	if got := get(t, b, "k"); got.Found || got.Err != nil {
		t.Errorf("got %+v", got)
	}
	if err := apply(t, b, backend.Op{Key: "k", Value: []byte("v"), If: backend.IfAbsent}); err != nil || server.Do("get", "k") != "v" {
		t.Error(err)
	}
}

func TestAFullServerRefusesGrowthAndNothingElse(t *testing.T) {
	t.Parallel()
	for name, flavour := range map[string]testserver.Flavour{"default": testserver.DefaultRedis, "Redis 6": testserver.Redis6, "Redis 8": testserver.Redis8, "Valkey": testserver.Valkey} {
		t.Run(name, func(t *testing.T) {
			server := flavour.Start(t)
			server.Do("mset", "kept", "old", "renewed", "old", "removed", "old")
			server.Do("config", "set", "maxmemory", "1")
			errs := open(t, at(server.Addr)).Apply(t.Context(), []backend.Op{
				{Key: "removed", Delete: true},
				{Key: "renewed", Value: []byte("new"), If: backend.IfHead, Match: []byte("old")},
				{Key: "kept", Value: []byte("larger")},
				{Key: "added", Value: []byte("new"), If: backend.IfAbsent},
				{Key: "kept", Value: []byte("new"), If: backend.IfAbsent},
			})
			for i, want := range []error{nil, nil, backend.ErrFull, backend.ErrFull, backend.ErrConflict} {
				if !errors.Is(errs[i], want) {
					t.Errorf("op %d: got %v, want %v", i, errs[i], want)
				}
			}
			if got := server.Do("mget", "removed", "renewed", "kept", "added"); got != "[<nil> new old <nil>]" {
				t.Errorf("the server holds %s", got)
			}
		})
	}
}

func TestAWriteThatAReplicaRefusesEndsItsConnection(t *testing.T) {
	t.Parallel()
	demoted, promoted := testserver.StartRedis(t), testserver.StartRedis(t)
	var resolved atomic.Pointer[testserver.Server]
	options := at("primary:6379")
	options.Dialer = func(_ context.Context, network, _ string) (net.Conn, error) {
		return net.Dial(network, resolved.Load().Addr)
	}
	b, op := open(t, options), backend.Op{Key: "k", Value: []byte("v")}

	resolved.Store(demoted)
	get(t, b, op.Key)
	host, port, _ := net.SplitHostPort(promoted.Addr)
	demoted.Do("replicaof", host, port)
	resolved.Store(promoted)
	if first, second := apply(t, b, op), apply(t, b, op); first == nil || !strings.Contains(first.Error(), "is a replica") || second != nil {
		t.Errorf("got %v, and then %v", first, second)
	}
}

type refusal struct{ error }

func (refusal) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (refusal) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (r refusal) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(context.Context, []redis.Cmder) error { return r }
}

func TestAHookThatRefusesIsHeard(t *testing.T) {
	t.Parallel()
	hook, client := refusal{errors.New("the breaker is open")}, testserver.Client(t, testserver.Redis(t))
	client.AddHook(hook)
	b := backends.Owned(goredis.New(client, goredis.WithTimeout(backends.Patient)))(t)
	if read, write := get(t, b, "k").Err, apply(t, b, backend.Op{Key: "k"}); !errors.Is(read, hook) || !errors.Is(write, hook) {
		t.Errorf("got %v and %v", read, write)
	}
}

func TestACluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.DefaultRedis.StartCluster(t, false)
	b := open(t, at(cluster.Addrs()...))
	const key = "b" // on the first primary
	stored := 0
	swap := func() {
		t.Helper()
		op := backend.Op{Key: key, Value: []byte(strconv.Itoa(stored + 1)), If: backend.IfHead, Match: []byte(strconv.Itoa(stored))}
		if stored++; stored == 1 {
			op.If = backend.IfAbsent
		}
		if err, got := apply(t, b, op), get(t, b, key); err != nil || string(got.Value) != string(op.Value) {
			t.Fatalf("write %d: %v, and then %+v", stored, err, got)
		}
	}

	t.Run("follows a slot while it moves", func(*testing.T) {
		swap()
		slot, _ := strconv.Atoi(cluster.Primaries[0].Do("cluster", "keyslot", key))
		cluster.MoveSlot(slot, cluster.Primaries[0], cluster.Primaries[1], swap)
		swap()
		testserver.Eventually(t, "the key is routed to its new owner", func() bool {
			swap()
			return b.Shard(key) == cluster.Primaries[1].Addr
		})
	})
	t.Run("serves the other shards while one is down", func(t *testing.T) {
		cluster.Primaries[2].Stop()
		keys, results := make([]string, 100), make([]backend.Result, 100)
		for i := range keys {
			keys[i] = fmt.Sprint("k", i)
		}
		b.Get(t.Context(), keys, results)
		for i, result := range results {
			if dead := b.Shard(keys[i]) == cluster.Primaries[2].Addr; dead != (result.Err != nil) {
				t.Errorf("%s on %s: %v", keys[i], b.Shard(keys[i]), result.Err)
			}
		}
	})
}

type heartbeats chan time.Time

func (heartbeats) Announced(string) {}

func (h heartbeats) Alive(asOf time.Time) {
	select {
	case h <- asOf:
	default:
	}
}

func TestWatchEndsWhenItsLinkIsCutOrSilent(t *testing.T) {
	t.Parallel()
	for _, fault := range []func(*testserver.Relay){(*testserver.Relay).Refuse, (*testserver.Relay).Hang} {
		relay := testserver.NewRelay(t, testserver.Redis(t))
		b, alive := open(t, at(relay.Addr)), make(heartbeats, 1)
		go func() {
			<-alive
			fault(relay)
		}()
		if err := b.(backend.Watcher).Watch(t.Context(), []string{"topic"}, alive); err == nil {
			t.Error("Watch ended without an error")
		}
		relay.Refuse() // Close waits for a request that hangs
	}
}

// deaf loses SUBSCRIBE, and nothing else.
type deaf struct{ net.Conn }

func (d deaf) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte("subscribe")) {
		return len(data), nil
	}
	return d.Conn.Write(data)
}

func TestWatchVouchesForNothingUntilItIsSubscribed(t *testing.T) {
	t.Parallel()
	options, alive := at(testserver.Redis(t)), make(heartbeats, 1)
	options.Dialer = func(_ context.Context, network, addr string) (net.Conn, error) {
		conn, err := net.Dial(network, addr)
		return deaf{conn}, err
	}
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if err := open(t, options).(backend.Watcher).Watch(ctx, []string{"topic"}, alive); len(alive) > 0 {
		t.Errorf("it vouched, and ended with %v", err)
	}
}
