package sim

import (
	"time"

	"github.com/bestby-go/bestby/ttl"
)

// Seeds take the themes in turn. A theme turns a calm scenario into one in which some
// kind of race is common. If the removal of a guard goes unnoticed, add a theme.
var themes = []struct {
	name  string
	apply func(*scenario, *dice)
}{
	{"calm", func(*scenario, *dice) {}}, // Once says most about these
	{"anything", anyTrouble},
	{"anything", anyTrouble},
	{"debts", debts},
	{"lagging replica", laggingReplica},
	{"late requests", lateRequests},
	{"aging tags", agingTags},
	{"waiters", waiters},
	{"local copies", localCopies},
}

func anyTrouble(s *scenario, d *dice) {
	s.LeaveRate = pick(d, 0, 0.2)
	s.QueryErrorRate = pick(d, 0, 0.3)
	s.ReadFaultRate = pick(d, 0, 0.05)
	s.ApplyFaultRate = pick(d, 0, 0.1, 0.3)
	s.Faults = []fault{refused, requestLost, replyLost, late}
	s.Outages = d.chance(0.5)
	s.Deaths = d.chance(0.5)
}

// oneRow makes all callers meet on a row that only a write takes out of the cache.
func oneRow(s *scenario) {
	s.Rows, s.Tables = 1, s.Tables[:1]
	s.Tables[0].live(time.Minute)
	s.Tags, s.SessionRate, s.TransactionRate, s.SlowQueryRate = 0, 0, 0, 0
	s.Callers, s.Pause = 1, 400*ms
}

func (t *table) live(lifetime time.Duration) { t.Lifetime, t.TTL = lifetime, ttl.For(lifetime) }

// debts has a process whose invalidations often fail, while the others fill the cache.
func debts(s *scenario, _ *dice) {
	oneRow(s)
	s.Tables[0].ReplicaLag = 0
	s.Length, s.QueryTime, s.LocalMaxAge, s.WriteRate = 10*time.Second, 5*ms, 0, 0.3
	s.OneBadLink, s.Faults, s.ApplyFaultRate, s.SlowRate, s.AmbushRate = true, []fault{refused}, 0.5, 0.8, 1
	s.AmbushPause = 0
}

// laggingReplica has failing invalidations, and time between them for the replica to catch up.
func laggingReplica(s *scenario, d *dice) {
	oneRow(s)
	s.Tables[0].ReplicaLag = 600 * ms
	s.Tags, s.TransactionRate = pick(d, 0, 1), pick(d, 0, 0.5)
	s.Length, s.QueryTime, s.WriteRate = 10*time.Second, 5*ms, 0.05
	s.Faults, s.ApplyFaultRate, s.AmbushRate = []fault{refused}, 0.3, 0
}

// lateRequests has requests that land after their process has moved on.
func lateRequests(s *scenario, _ *dice) {
	oneRow(s)
	s.Tables[0].ReplicaLag = 0
	s.QueryTime, s.WriteRate = 800*ms, 0.2
	s.Faults, s.ApplyFaultRate, s.SlowRate, s.AmbushRate = []fault{late}, 0.3, 0, 1
}

// agingTags reads each row so rarely that most reads refresh it, and must extend its tag.
func agingTags(s *scenario, d *dice) {
	oneRow(s)
	t := &s.Tables[0]
	t.live(3 * time.Second)
	t.TTL, t.ReplicaLag = t.TTL.WithRefreshAhead(0.5).WithStaleIfError(pick(d, 0, time.Second)), 0
	s.Processes, s.Length, s.Pause, s.QueryTime = 2, time.Minute, 6*time.Second, 800*ms
	s.Tags, s.TagRate, s.WriteRate, s.LocalMaxAge = 1, 1, 0, 0
	s.SlowRate, s.AmbushRate, s.AmbushPause = 0.5, 1, 2*time.Second
}

// waiters has processes that wait for each other's loads, over slow links.
func waiters(s *scenario, _ *dice) {
	oneRow(s)
	s.Tables[0].ReplicaLag = 0
	s.Processes, s.QueryTime, s.WriteRate, s.LocalMaxAge = 3, 50*ms, 0.1, 0
	s.SlowRate, s.AmbushRate = 0.4, 1
}

// localCopies has local tiers that are refilled while invalidations are on their way.
func localCopies(s *scenario, d *dice) {
	oneRow(s)
	s.Tags, s.TransactionRate = pick(d, 0, 1), pick(d, 0, 0.5)
	s.LocalMaxAge, s.Announcements = 5*time.Second, pick(d, 0, 200*ms)
	s.Tables[0].ReplicaLag = pick(d, 0, 0, 0, 300*ms)
	s.Processes, s.Pause, s.QueryTime, s.WriteRate = 2, 80*ms, 5*ms, 0.05
	s.SlowRate, s.AmbushRate = 0.5, pick(d, 0, 0.3)
}
