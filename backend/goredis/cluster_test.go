package goredis

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func TestAFormerPrimaryIsForgottenOnceTheClientHasClosedIt(t *testing.T) {
	t.Parallel()
	servers := testserver.DefaultRedis.StartCluster(t, false)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: servers.Addrs()})
	t.Cleanup(func() { _ = client.Close() })
	b, err := New(client, WithTimeout(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	c := b.topology.(*cluster)
	readFrom := func(server *testserver.Server, key string) *member {
		testserver.Eventually(t, "the key is read from its primary", func() bool {
			results := make([]backend.Result, 1)
			b.Get(t.Context(), []string{key}, results)
			return results[0].Err == nil && b.Shard(key) == server.Addr
		})
		return c.knownPrimary(key)
	}
	isMember := func(m *member) bool {
		known, _ := c.members.Load(m.node.client)
		return known == m
	}

	gone, staying := readFrom(servers.Primaries[0], "b"), readFrom(servers.Primaries[1], "c")
	for i, key := range []string{"b", "c"} {
		servers.MoveSlot(int(client.ClusterKeySlot(t.Context(), key).Val()), servers.Primaries[i], servers.Primaries[2], func() {})
	}
	// The client does this itself, a minute after a node has left the Cluster.
	if err := gone.node.client.Close(); err != nil {
		t.Fatal(err)
	}
	readFrom(servers.Primaries[2], "b")
	readFrom(servers.Primaries[2], "c")

	testserver.Eventually(t, "the closed node is forgotten", func() bool { return !isMember(gone) })
	if err := b.Close(); err != nil { // which waits for the rest of the forgetting
		t.Fatal(err)
	}
	if !isMember(staying) {
		t.Error("a node that the client still uses was forgotten, want it to keep its known life")
	}
}
