//go:build unix

package proof

import (
	"strings"
	"testing"
	"time"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

const (
	noticeBound = 50 * time.Millisecond // until a process notices a server's new life
	repeatBound = 2 * time.Second       // until a lost invalidation or revocation is made again

	permitBound = 500 * time.Millisecond // until a local tier that has lost touch with one primary stops
)

// A rollback is a way for a server to forget writes that it has acknowledged.
type rollback struct {
	at target
	// After begin, writes are doomed. Its result loses them, and returns the
	// primary as soon as there is one again.
	begin func() (lose func() *testserver.Server)
	racy  bool // the old primary lives on, and each client leaves it in its own time
}

func restarting(s *testserver.Server, persist func() (crash func())) rollback {
	return rollback{at: target{Addrs: []string{s.Addr}}, begin: func() func() *testserver.Server {
		crash := persist()
		return func() *testserver.Server {
			crash()
			return s
		}
	}}
}

func watchedBy(s *testserver.Sentinel) target {
	return target{Addrs: []string{s.Watcher.Addr}, Master: testserver.MasterName}
}

func rollbacks() map[string]func(*testing.T) rollback {
	return map[string]func(*testing.T) rollback{
		"snapshot": func(t *testing.T) rollback {
			s := testserver.StartRedis(t)
			return restarting(s, s.Snapshot)
		},
		"AOF": func(t *testing.T) rollback {
			s := testserver.StartRedis(t, "--appendonly", "yes")
			return restarting(s, s.StallAOF)
		},
		"planned Sentinel": func(t *testing.T) rollback {
			s := testserver.StartSentinel(t)
			return rollback{at: watchedBy(s), racy: true, begin: func() func() *testserver.Server {
				s.Replica.CatchUp(s.Primary)
				s.Promote()
				return func() *testserver.Server {
					s.AwaitSwitch()
					_, port, _ := strings.Cut(s.Primary.Addr, ":")
					s.Watcher.Await(1, port, "sentinel", "master", testserver.MasterName) // only now are clients told
					return s.Primary
				}
			}}
		},
		"lossy Sentinel": func(t *testing.T) rollback {
			s := testserver.StartSentinel(t)
			return rollback{at: watchedBy(s), begin: func() func() *testserver.Server {
				s.Replica.FallBehind(s.Primary)
				return func() *testserver.Server {
					s.Primary.Stop()
					s.AwaitSwitch()
					return s.Primary
				}
			}}
		},
		"lossy Cluster": func(t *testing.T) rollback {
			c := testserver.DefaultRedis.StartCluster(t, true)
			return rollback{at: target{Addrs: c.Addrs()}, begin: func() func() *testserver.Server {
				c.Replicas[0].FallBehind(c.Primaries[0])
				return func() *testserver.Server {
					c.Primaries[0].Stop()
					c.AwaitSwitch(0)
					return c.Primaries[0]
				}
			}}
		},
		// A never restarts, and ends as the primary of entries that it stored itself.
		"A to B to A": func(t *testing.T) rollback {
			c := testserver.DefaultRedis.StartCluster(t, true)
			return rollback{at: target{Addrs: c.Addrs()}, begin: func() func() *testserver.Server {
				c.Replicas[0].Do("cluster", "failover")
				c.AwaitSwitch(0)
				c.AwaitAgreement()
				c.Replicas[0].FallBehind(c.Primaries[0])
				return func() *testserver.Server {
					c.Replicas[0].Do("cluster", "failover", "takeover")
					c.AwaitSwitch(0)
					return c.Primaries[0]
				}
			}}
		},
	}
}

func eachRollback(t *testing.T, test func(*testing.T, rollback)) {
	alone(t)
	for name, prepare := range rollbacks() {
		t.Run(name, func(t *testing.T) {
			alone(t)
			test(t, prepare(t))
		})
	}
}
