package goredis_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/backendtest"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// These keys are on the first and on the last primary of a test Cluster.
const firstShardKey, lastShardKey = "b", "a"

func TestConformanceBehindAProxy(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]testserver.ProxyKind{"that routes by the first key": testserver.FirstKey, "that answers CROSSSLOT": testserver.CrossSlot} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := testserver.StartProxy(t, kind)
			backendtest.Run(t, func(t *testing.T) backend.Backend {
				b, _ := openLogged(t, at(proxy.Addr))
				return struct{ backend.Backend }{b} // the proxy has no subscriptions
			})
		})
	}
}

func TestMGETIsGivenUpOnceItIsRefused(t *testing.T) {
	t.Parallel()
	proxy := testserver.StartProxy(t, testserver.CrossSlot)
	b, results := open(t, at(proxy.Addr)), make([]backend.Result, 2)
	for range 3 {
		b.Get(t.Context(), []string{"a", "b"}, results)
	}
	if got := proxy.Refusals.Load(); got != 1 || results[0].Err != nil {
		t.Errorf("got %d refusals and %v, want 1 and no error", got, results[0].Err)
	}
}

func oneShardCluster(t *testing.T) *redis.UniversalOptions {
	server := testserver.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", testserver.Port(t))
	server.Do("cluster", "addslotsrange", 0, 16383)
	server.Await(1, "cluster_state:ok", "cluster", "info")
	return at(server.Addr)
}

func TestTheShardsOfACluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.DefaultRedis.StartCluster(t, false)

	t.Run("tell a plain client what is wrong", func(t *testing.T) {
		b, log := openLogged(t, at(cluster.Primaries[0].Addr))
		for _, err := range []error{get(t, b, lastShardKey).Err, apply(t, b, backend.Op{Key: lastShardKey})} {
			if err == nil || !strings.Contains(err.Error(), "NewClusterClient") {
				t.Errorf("got %v, want advice to use NewClusterClient", err)
			}
		}
		log.wantOnly(t, "NewClusterClient")
	})
	t.Run("get a script's source once", func(t *testing.T) {
		b := open(t, at(cluster.Addrs()...))
		for range 10 {
			if err := apply(t, b, backend.Op{Key: firstShardKey, Topic: "topic"}); err != nil {
				t.Fatal(err)
			}
		}
		stats := cluster.Primaries[0].Do("info", "commandstats")
		if !strings.Contains(stats, "cmdstat_eval:calls=1,") || !strings.Contains(stats, "cmdstat_evalsha:calls=9,") {
			t.Errorf("want 1 EVAL and 9 EVALSHA, got\n%s", stats)
		}
	})
	t.Run("work while the primary of slot 0 is marked failed", func(t *testing.T) {
		cluster.Primaries[0].Stop()
		for _, node := range cluster.Primaries[1:] {
			node.Await(1, "master,fail ", "cluster", "nodes")
		}
		b := open(t, at(cluster.Addrs()[1:]...))
		if get(t, b, firstShardKey).Err == nil {
			t.Error("a read of the dead shard succeeded")
		}
		if err := errors.Join(apply(t, b, backend.Op{Key: lastShardKey}), get(t, b, lastShardKey).Err); err != nil {
			t.Errorf("the healthy shard gave %v", err)
		}
		if err := <-watchUntilAlive(t, b).started; err != nil {
			t.Errorf("Watch gave %v", err)
		}
	})
}

func TestAClientThatReadsReplicasFollowsAClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := testserver.DefaultRedis.StartCluster(t, true)
	old, promoted := cluster.Primaries[0], cluster.Replicas[0]
	reader := open(t, &redis.UniversalOptions{Addrs: cluster.Addrs(), ReadOnly: true})
	writer := open(t, &redis.UniversalOptions{Addrs: cluster.Addrs(), RouteByLatency: true})
	before := lifeOf(t, reader, firstShardKey)
	lifeOf(t, writer, firstShardKey)

	promoted.Do("cluster", "failover")
	old.Await(1, "role:slave", "info", "replication")
	for _, node := range append(cluster.Primaries, cluster.Replicas...) {
		node.Await(1, fmt.Sprint("slave ", promoted.Do("cluster", "myid")), "cluster", "nodes")
	}
	if err := apply(t, writer, backend.Op{Key: firstShardKey, Value: []byte("new"), Topic: "topic"}); err != nil {
		t.Errorf("the first write gave %v", err)
	}
	if got := get(t, reader, firstShardKey); string(got.Value) != "new" || got.Life == before || reader.Shard(firstShardKey) != promoted.Addr {
		t.Errorf("the first read gave %+v from %s, want new in another life from %s", got, reader.Shard(firstShardKey), promoted.Addr)
	}
}

type watching struct{ started, ended chan error }

// watchUntilAlive tries again after an early failure, as Local does.
func watchUntilAlive(t *testing.T, b backend.Backend) watching {
	w := watching{started: make(chan error, 1), ended: make(chan error, 1)}
	go func() {
		var err error
		for range 50 {
			alive, ended := make(heartbeats, 1), make(chan error, 1)
			go func() { ended <- b.(backend.Watcher).Watch(t.Context(), []string{"topic"}, alive) }()
			select {
			case err = <-ended:
			case <-alive:
				w.started <- nil
				w.ended <- <-ended
				return
			}
		}
		w.started <- err
	}()
	return w
}

func TestWatchStaysOnTheSentinelsPrimary(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"+info", "-info"} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			watchThroughAFailover(t, rule)
		})
	}
}

func watchThroughAFailover(t *testing.T, rule string) {
	sentinel := testserver.StartSentinel(t)
	for _, server := range []*testserver.Server{sentinel.Primary, sentinel.Replica} {
		server.Do("acl", "setuser", "app", "on", ">secret", "~*", "&topic*", "+@all", rule)
	}
	// Sentinel would cut the subscriptions some seconds later, when it demotes the old primary.
	sentinel.Primary.Do("acl", "setuser", "default", "-client|kill")
	var clients []backend.Backend
	for _, byLatency := range []bool{false, true, true, true} {
		clients = append(clients, open(t, &redis.UniversalOptions{Addrs: []string{sentinel.Watcher.Addr}, MasterName: testserver.MasterName, RouteByLatency: byLatency,
			Username: "app", Password: "secret"}))
	}
	watchOn := func(primary *testserver.Server) (watches []watching) {
		for _, b := range clients {
			w := watchUntilAlive(t, b)
			if err := <-w.started; err != nil {
				t.Fatal(err)
			}
			watches = append(watches, w)
		}
		if got, want := primary.Do("pubsub", "numsub", "topic"), fmt.Sprintf("[topic %d]", len(clients)); got != want {
			t.Fatalf("the primary's subscribers are %s, want %s", got, want)
		}
		return watches
	}

	watches := watchOn(sentinel.Primary)
	sentinel.Watcher.Await(1, "OK", "sentinel", "failover", testserver.MasterName)
	for i, w := range watches {
		select {
		case err := <-w.ended:
			if err == nil {
				t.Errorf("watch %d ended without an error", i)
			}
		case <-time.After(time.Minute):
			t.Fatalf("watch %d stays on the old primary", i)
		}
	}
	watchOn(sentinel.Replica)
}

func TestARefusedPublishIsLoggedOnceForAWholeCluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.DefaultRedis.StartCluster(t, false)
	for _, primary := range cluster.Primaries {
		primary.Do("acl", "setuser", "default", "resetchannels")
	}
	b, log := openLogged(t, at(cluster.Addrs()...))
	for _, key := range []string{"a", "b", "c", "a"} { // on all three primaries
		mustApply(t, b, backend.Op{Key: key, Delete: true, Topic: "topic"})
	}
	log.wantOnly(t, "refuses PUBLISH")
}

// withOwnSlots gives each server an equal part of the hash slots, and asks none of them.
func withOwnSlots(t *testing.T, addrs ...string) *redis.ClusterClient {
	var slots []redis.ClusterSlot
	for i, addr := range addrs {
		slots = append(slots, redis.ClusterSlot{Start: i * 16384 / len(addrs), End: (i+1)*16384/len(addrs) - 1, Nodes: []redis.ClusterNode{{Addr: addr}}})
	}
	options := &redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) { return slots, nil }}
	return backends.Owned(redis.NewClusterClient(options), nil)(t)
}

func TestAnInvalidationWaitsForNobodyOnAClusterWithTheApplicationsMapOfSlots(t *testing.T) {
	t.Parallel()
	client, log := withOwnSlots(t, testserver.DefaultRedis.StartCluster(t, false).Addrs()...), &testserver.Log{}
	b := backends.Owned(goredis.New(client, goredis.WithTimeout(backends.Patient), goredis.WithLogger(log.Logger())))(t)
	for _, key := range []string{"a", "b", "c"} { // on all three primaries
		mustApply(t, b, backend.Op{Key: key, Delete: true, Topic: rowTopic})
	}
	if got := log.String(); got != "" {
		t.Errorf("got the log %q, want no word of a wait", got)
	}
}

func TestWatchRefusesServersThatDoNotHearEachOther(t *testing.T) {
	t.Parallel()
	client := withOwnSlots(t, testserver.StartRedis(t).Addr, testserver.StartRedis(t).Addr)
	b := backends.Owned(goredis.New(client, goredis.WithTimeout(backends.Patient)))(t)
	if err := <-watchUntilAlive(t, b).started; err == nil || !strings.Contains(err.Error(), "ClusterSlots") {
		t.Errorf("Watch gave %v, want an error that names ClusterSlots", err)
	}
}
