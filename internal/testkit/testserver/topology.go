package testserver

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/redis/go-redis/v9"
)

const clusterSlots = 16384

// Client returns a client with default settings, which the test closes.
func Client(t T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Do runs one command on a Redis server, and returns its reply as text.
func (s *Server) Do(args ...any) string {
	s.t.Helper()
	reply, err := s.try(args...)
	must(s.t, err)
	return reply
}

func (s *Server) try(args ...any) (string, error) {
	client := redis.NewClient(&redis.Options{Addr: s.Addr})
	defer client.Close()
	reply, err := client.Do(context.Background(), args...).Result()
	return fmt.Sprint(reply), err
}

// Await waits until the reply to a command holds want so many times.
func (s *Server) Await(times int, want string, args ...any) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprintf("%v on %s has %q", args, s.Addr, want), func() bool {
		reply, err := s.try(args...)
		return err == nil && strings.Count(reply, want) >= times
	})
}

func (s *Server) hostPort() (host, port string) {
	host, port, _ = net.SplitHostPort(s.Addr)
	return host, port
}

// Cluster is three primaries, and perhaps a replica of each.
type Cluster struct{ Primaries, Replicas []*Server }

// StartCluster starts a private Redis Cluster, which keeps serving the slots that
// it can.
func (f Flavour) StartCluster(t T, replicas bool) *Cluster {
	t.Helper()
	c := &Cluster{}
	var nodes []*Server
	var buses []string
	for i := 0; i < 3 || replicas && i < 6; i++ {
		bus := reservePort(t)
		node := f.Start(t, "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "2000",
			"--cluster-require-full-coverage", "no", "--cluster-replica-validity-factor", "0", "--repl-ping-replica-period", "1")
		node.Do("cluster", "set-config-epoch", i+1)
		if i < 3 {
			node.Do("cluster", "addslotsrange", i*clusterSlots/3, (i+1)*clusterSlots/3-1)
		}
		for j, earlier := range nodes {
			host, port := earlier.hostPort()
			node.Do("cluster", "meet", host, port, buses[j])
		}
		nodes, buses = append(nodes, node), append(buses, bus)
	}
	c.Primaries, c.Replicas = nodes[:3], nodes[3:]
	for i, replica := range c.Replicas {
		replica.Await(1, "OK", "cluster", "replicate", c.Primaries[i].Do("cluster", "myid"))
	}
	for _, node := range nodes {
		node.Await(1, "cluster_state:ok", "cluster", "info")
		node.Await(len(nodes), "127.0.0.1", "cluster", "slots")
	}
	for _, replica := range c.Replicas {
		replica.Await(1, "master_link_status:up", "info", "replication")
	}
	return c
}

// Addrs returns the addresses of the first primaries.
func (c *Cluster) Addrs() []string {
	return []string{c.Primaries[0].Addr, c.Primaries[1].Addr, c.Primaries[2].Addr}
}

// MoveSlot migrates a slot between primaries, and calls midway once its keys
// have moved but its owner has not changed.
func (c *Cluster) MoveSlot(slot int, from, to *Server, midway func()) {
	source, target := from.Do("cluster", "myid"), to.Do("cluster", "myid")
	to.Do("cluster", "setslot", slot, "importing", source)
	from.Do("cluster", "setslot", slot, "migrating", target)
	host, port := to.hostPort()
	for {
		keys := strings.Fields(strings.Trim(from.Do("cluster", "getkeysinslot", slot, 100), "[]"))
		if len(keys) == 0 {
			break
		}
		for _, key := range keys {
			from.Do("migrate", host, port, key, 0, 5000)
		}
	}
	midway()
	for _, node := range append([]*Server{to, from}, c.Primaries...) {
		node.Do("cluster", "setslot", slot, "node", target)
	}
}

// Sentinel is a primary, its replica, and one sentinel that watches them.
type Sentinel struct{ Primary, Replica, Watcher *Server }

// MasterName is what a [Sentinel] calls its primary.
const MasterName = "main"

// StartSentinel starts them, and waits until a failover is possible.
func StartSentinel(t T) *Sentinel {
	t.Helper()
	s := &Sentinel{Primary: StartRedis(t)}
	host, primaryPort := s.Primary.hostPort()
	s.Replica = StartRedis(t, "--replicaof", host, primaryPort)
	s.Replica.Await(1, "master_link_status:up", "info", "replication")

	dir := t.TempDir()
	watcher, port := newServer(t)
	config := filepath.Join(dir, "sentinel.conf")
	must(t, os.WriteFile(config, fmt.Appendf(nil, "bind %s\nport %s\nsentinel monitor %s %[1]s %[4]s 1\n"+
		"sentinel down-after-milliseconds %[3]s 1500\nsentinel failover-timeout %[3]s 3000\n", host, port, MasterName, primaryPort), 0o600))
	watcher.command = []string{DefaultRedis.path(t), config, "--sentinel"}
	watcher.Start()
	watcher.Await(1, "master-link-status:ok", "sentinel", "replicas", MasterName)
	s.Watcher = watcher
	return s
}
