package testserver

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Snapshot saves a snapshot. The function that it returns kills the server, and
// starts it from there.
func (s *Server) Snapshot() (crash func()) {
	s.Do("save")
	return func() {
		s.restartAfter(func() {})
		must(s.t, os.Remove(filepath.Join(s.dir, "dump.rdb")))
	}
}

// StallAOF is [Server.Snapshot] for a server with an append-only file: what it
// appends from now on never reaches the disk.
func (s *Server) StallAOF() (crash func()) {
	files, _ := filepath.Glob(filepath.Join(s.dir, "appendonlydir", "*.incr.aof"))
	if len(files) != 1 {
		s.t.Fatalf("the append-only files are %q, want one", files)
	}
	info, err := os.Stat(files[0])
	must(s.t, err)
	return func() { s.restartAfter(func() { must(s.t, os.Truncate(files[0], info.Size())) }) }
}

func (s *Server) restartAfter(damage func()) {
	s.Stop()
	damage()
	s.Start()
	s.Await(1, "PONG", "ping")
}

func (s *Server) replication(field string) string {
	_, rest, _ := strings.Cut(s.Do("info", "replication"), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func (s *Server) offset() int {
	offset, err := strconv.Atoi(s.replication("master_repl_offset"))
	must(s.t, err)
	return offset
}

// CatchUp waits until this replica has all that its primary has now.
func (s *Server) CatchUp(primary *Server) {
	offset := primary.offset()
	Eventually(s.t, s.Addr+" has caught up", func() bool {
		return s.replication("master_link_status") == "up" && s.offset() >= offset
	})
}

// FallBehind lets this replica catch up, and then hear nothing more until it is promoted.
func (s *Server) FallBehind(primary *Server) {
	s.CatchUp(primary)
	s.Do("config", "set", "masterauth", "wrong", "masteruser", "nobody")
	primary.Do("client", "kill", "type", "replica")
}

// AwaitPromotion waits until this replica is a primary.
func (s *Server) AwaitPromotion() {
	s.Await(1, "role:master", "info", "replication")
	s.Do("config", "set", "masterauth", "", "masteruser", "")
}

// Follow makes this server a replica, and drops its clients as a sentinel would.
func (s *Server) Follow(primary *Server) {
	host, port := primary.hostPort()
	s.Do("replicaof", host, port)
	s.Do("client", "kill", "type", "normal")
	s.Do("client", "kill", "type", "pubsub")
}

// Promote begins a failover, and returns once the replica is a primary. For about
// a second more, the sentinel still names the old one.
func (s *Sentinel) Promote() {
	s.Watcher.Await(1, "OK", "sentinel", "failover", MasterName)
	s.Replica.AwaitPromotion()
}

// AwaitSwitch waits until the sentinel names the replica, and swaps the two fields.
func (s *Sentinel) AwaitSwitch() {
	_, port := s.Replica.hostPort()
	s.Watcher.Await(1, port, "sentinel", "get-master-addr-by-name", MasterName)
	s.Primary, s.Replica = s.Replica, s.Primary
}

// AwaitSwitch waits until the replica of a shard is its primary, and swaps the two.
func (c *Cluster) AwaitSwitch(shard int) {
	c.Replicas[shard].AwaitPromotion()
	c.Primaries[shard], c.Replicas[shard] = c.Replicas[shard], c.Primaries[shard]
}

// AwaitAgreement waits until all nodes are up, and agree on roles and slots.
func (c *Cluster) AwaitAgreement() {
	nodes := slices.Concat(c.Primaries, c.Replicas)
	Eventually(nodes[0].t, "the nodes agree", func() bool {
		first := nodes[0].clusterView()
		return !slices.ContainsFunc(nodes, func(node *Server) bool { return node.clusterView() != first }) &&
			strings.Count(first, "master") == len(c.Primaries) && !strings.Contains(first, "fail")
	})
	for _, node := range nodes {
		node.Await(1, "cluster_state:ok", "cluster", "info")
	}
}

// clusterView is CLUSTER NODES without what differs between nodes that agree.
func (s *Server) clusterView() string {
	var lines []string
	for line := range strings.Lines(s.Do("cluster", "nodes")) {
		fields := strings.Fields(strings.Replace(line, "myself,", "", 1))
		identity, slots := fields[:4], fields[8:]
		lines = append(lines, strings.Join(slices.Concat(identity, slots), " "))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
