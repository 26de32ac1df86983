package main

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/bestby-go/bestby/internal/endpoint"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func TestDoctorFindsAReplicaEvenWithoutInfo(t *testing.T) {
	t.Parallel()
	host, port, _ := net.SplitHostPort(testserver.StartRedis(t).Addr)
	replica := testserver.StartRedis(t, "--replicaof", host, port)
	args := words("doctor", "redis://"+replica.Addr)
	bestby(t, exitProblem, args, "problem role slave", "never reads a replica")
	replica.Do("acl", "setuser", "default", "-info")
	bestby(t, exitProblem, args, "problem writes refused, because this is a replica")
}

func TestDoctorSaysWhatIsLostWithoutInfo(t *testing.T) {
	t.Parallel()
	forbidden, renamed := testserver.StartRedis(t), testserver.StartRedis(t, "--rename-command", "info", "")
	forbidden.Do("acl", "setuser", "default", "-info")
	bestby(t, exitProblem, words("doctor", "redis://"+forbidden.Addr), "INFO is forbidden, so bestby cannot notice a restart", "missing: +info")
	bestby(t, 0, words("doctor", "redis://"+renamed.Addr), "warning info INFO is renamed", "cannot notice a restart", "ok permissions")
}

func TestDoctorFailsOnAServerThatRefusesWrites(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	server := testserver.StartRedis(t, "--save", "3600 1", "--dir", dir)
	args := words("doctor", "redis://"+server.Addr)
	bestby(t, 0, args, "ok writes")

	server.Do("config", "set", "min-replicas-to-write", 1)
	bestby(t, exitProblem, args, "problem writes refused, because too few replicas")
	server.Do("config", "set", "min-replicas-to-write", 0)

	if err := os.Remove(dir); err != nil {
		t.Fatal(err)
	}
	server.Do("bgsave")
	server.Await(1, "rdb_last_bgsave_status:err", "info", "persistence")
	bestby(t, exitProblem, args, "problem writes refused after a failed snapshot")
}

func TestDoctorFindsConnectionsNearTheLimit(t *testing.T) {
	t.Parallel()
	const limit = 200
	for scheme, start := range map[string]func(*testing.T) *testserver.Server{
		"redis": func(t *testing.T) *testserver.Server {
			return testserver.StartRedis(t, "--maxclients", fmt.Sprint(limit))
		},
		"memcached": func(t *testing.T) *testserver.Server {
			return testserver.StartMemcached(t, "-c", fmt.Sprint(limit), "-t", "1")
		},
	} {
		t.Run(scheme, func(t *testing.T) {
			addr := start(t).Addr
			occupy := func(connections int) {
				for range connections {
					conn, err := net.Dial("tcp", addr)
					if err != nil {
						t.Fatal(err)
					}
					t.Cleanup(func() { _ = conn.Close() })
					_, _ = endpoint.Exchange(conn, "version") // any answer shows that the server has counted it
				}
			}
			args := words("doctor", scheme+"://"+addr)
			bestby(t, 0, args, "ok connections")
			occupy(limit * 4 / 5)
			bestby(t, 0, args, "warning connections", "of 200 open, and 0 refused")
			occupy(limit / 4)
			bestby(t, exitProblem, args, "problem connections the server is at its limit")
		})
	}
}

func TestDoctorFindsTwemproxy(t *testing.T) {
	t.Parallel()
	forMemcached := testserver.StartTwemproxy(t, testserver.StartMemcached(t).Addr)
	forRedis := testserver.StartRedisTwemproxy(t, testserver.StartRedis(t).Addr)
	bestby(t, 0, words("doctor", "memcached://"+forMemcached.Addr), "warning proxy", "auto_eject_hosts")
	bestby(t, exitProblem, words("doctor", "redis://"+forRedis.Addr), "problem proxy", "go-redis cannot connect")
}

// No sharding proxy runs here. A node of a Cluster stands in for one that answers
// CROSSSLOT, and two servers for one that passes INFO to each in turn.
func TestDoctorFindsAProxyByAnswersThatNoSingleServerGives(t *testing.T) {
	t.Parallel()
	space, err := entry.NewSpace("bb", "doctor")
	if err != nil {
		t.Fatal(err)
	}
	nodeOf := func(s *testserver.Server) node { return node{Client: testserver.Client(t, s.Addr)} }
	findings := func(first, then node) string {
		u := newCheckup("proxy")
		if err := u.checkServer(t.Context(), first); err != nil {
			t.Fatal(err)
		}
		u.Findings = nil
		u.checkRedisProxy(t.Context(), then, space)
		return fmt.Sprint(u.Findings)
	}
	shard := testserver.DefaultRedis.StartCluster(t, false).Primaries[0]
	a, b := nodeOf(testserver.StartRedis(t)), nodeOf(testserver.StartRedis(t))
	for want, got := range map[string]string{
		"[]":              findings(a, a),
		"several servers": findings(a, b),
		"CROSSSLOT":       findings(nodeOf(shard), nodeOf(shard)),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got the findings %s, want %q", got, want)
		}
	}
}
