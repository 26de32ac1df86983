package memcached_test

import (
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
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

func open(t *testing.T, client *memcache.Client) backend.Backend {
	return backends.Owned(memcached.New(backends.Owned(client, nil)(t), memcached.WithTimeout(backends.Patient)))(t)
}

func consistent(t *testing.T, addrs ...string) *memcache.Client {
	return backends.Owned(memcached.NewClient(addrs...))(t)
}

func read(t *testing.T, b backend.Backend, n int) ([]string, []backend.Result) {
	keys, results := make([]string, n), make([]backend.Result, n)
	for i := range keys {
		keys[i] = fmt.Sprint("k", i)
	}
	b.Get(t.Context(), keys, results)
	return keys, results
}

func TestConformanceOnOneServer(t *testing.T) {
	t.Parallel()
	addr := testserver.Memcached(t)
	backendtest.Run(t, func(t *testing.T) backend.Backend { return open(t, memcache.New(addr)) })
}

func TestConformanceOnThreeServers(t *testing.T) {
	t.Parallel()
	addrs := []string{testserver.StartMemcached(t).Addr, testserver.StartMemcached(t).Addr, testserver.StartMemcached(t).Addr}
	backendtest.Run(t, func(t *testing.T) backend.Backend { return open(t, consistent(t, addrs...)) })
}

func TestOnlyTheKeysOfADeadServerFail(t *testing.T) {
	t.Parallel()
	dead := testserver.StartMemcached(t)
	dead.Stop()
	addrs := []string{testserver.StartMemcached(t).Addr, dead.Addr, testserver.StartMemcached(t).Addr}
	for _, client := range []*memcache.Client{memcache.New(addrs...), consistent(t, addrs...)} {
		b := open(t, client)
		keys, results := read(t, b, 100)
		for i, result := range results {
			if (b.Shard(keys[i]) == dead.Addr) != (result.Err != nil) {
				t.Errorf("%s on %s: %v", keys[i], b.Shard(keys[i]), result.Err)
			}
		}
	}
}

func TestASilentServerDelaysNoWriteToAnother(t *testing.T) {
	t.Parallel()
	healthy, silent := testserver.StartMemcached(t).Addr, testserver.NewRelay(t, testserver.StartMemcached(t).Addr)
	b := backends.Owned(memcached.New(consistent(t, healthy, silent.Addr), memcached.WithTimeout(time.Hour)))(t)
	ops := map[string]backend.Op{}
	for i := 0; len(ops) < 2; i++ {
		key := fmt.Sprint("k", i)
		ops[b.Shard(key)] = backend.Op{Key: key, Value: []byte("v")}
	}
	silent.Hang()
	var applying sync.WaitGroup
	defer applying.Wait()
	defer silent.Refuse()
	applying.Go(func() { b.Apply(t.Context(), []backend.Op{ops[silent.Addr], ops[healthy]}) })
	testserver.Eventually(t, "the healthy server has its write", func() bool {
		results := make([]backend.Result, 1)
		b.Get(t.Context(), []string{ops[healthy].Key}, results)
		return results[0].Found
	})
}

func TestANewServerTakesItsShareAndPlacementNeverChanges(t *testing.T) {
	before, after := open(t, consistent(t, "a:1", "b:1", "c:1")), open(t, consistent(t, "d:1", "c:1", "b:1", "a:1"))
	moved, fingerprint := 0, fnv.New32a()
	for i := range 10_000 {
		key := fmt.Sprint("bb:product:", i)
		fmt.Fprint(fingerprint, after.Shard(key))
		if after.Shard(key) == "d:1" {
			moved++
		} else if after.Shard(key) != before.Shard(key) {
			t.Fatalf("%s moved between old servers", key)
		}
	}
	if moved < 2300 || moved > 2700 || fingerprint.Sum32() != 2734000640 {
		t.Errorf("%d of 10,000 keys moved; the fingerprint is %d", moved, fingerprint.Sum32())
	}
}

func TestARestartCostsNoReadAndOneWrite(t *testing.T) {
	t.Parallel()
	server := testserver.StartMemcached(t)
	b := open(t, memcache.New(server.Addr))
	read(t, b, 2000)
	server.Stop()
	server.Start()
	if _, results := read(t, b, 1); results[0].Err != nil {
		t.Error(results[0].Err)
	}

	deletes := slices.Repeat([]backend.Op{{Key: "k", Delete: true}}, 100)
	b.Apply(t.Context(), deletes)
	server.Stop()
	server.Start()
	b.Apply(t.Context(), deletes[:1]) // a write is never sent again
	if err := errors.Join(b.Apply(t.Context(), deletes)...); err != nil {
		t.Error(err)
	}
}

func TestServerSettingsThatRefuseWritesAreNamed(t *testing.T) {
	t.Parallel()
	b := open(t, memcache.New(testserver.StartMemcached(t, "-C").Addr))
	b.Apply(t.Context(), []backend.Op{{Key: "k", Value: []byte("v")}})
	if err := b.Apply(t.Context(), []backend.Op{{Key: "k", If: backend.IfHead, Match: []byte("v")}})[0]; err == nil || !strings.Contains(err.Error(), "-C") {
		t.Errorf("without CAS: %v", err)
	}

	b = open(t, memcache.New(testserver.StartMemcached(t, "-M", "-m", "4").Addr))
	var err error
	for i := 0; i < 1000 && err == nil; i++ {
		err = b.Apply(t.Context(), []backend.Op{{Key: fmt.Sprint(i), Value: make([]byte, 100<<10)}})[0]
	}
	if !errors.Is(err, backend.ErrFull) {
		t.Errorf("without eviction: %v", err)
	}
}

func TestBadAddressesAreErrors(t *testing.T) {
	if _, err := memcached.NewClient("cache-1"); err == nil || !strings.Contains(err.Error(), "cache-1") {
		t.Error(err)
	}
	if _, err := memcached.New(memcache.New("no port")); err == nil || !strings.Contains(err.Error(), "no servers") {
		t.Error(err)
	}
}
