package sim

import (
	"time"

	"github.com/bestby-go/bestby/ttl"
)

type theme struct {
	name  string
	apply func(*scenario, *dice)
}

// themeOf gives the first seeds of each round to themes, the next to derivedThemes, the
// next to one theme that needs many, and the rest to restartThemes.
func themeOf(seed uint64) theme {
	switch place := (seed - 1) % defaultSeeds; {
	case place < plainSeeds:
		return themes[seed%uint64(len(themes))]
	case place < plainSeeds+derivedSeeds:
		return derivedThemes[seed%uint64(len(derivedThemes))]
	case place < plainSeeds+derivedSeeds+announcementSeeds:
		return theme{"missed announcements", missedAnnouncements}
	default:
		return restartThemes[seed%uint64(len(restartThemes))]
	}
}

// Seeds take the themes in turn. A theme turns a calm scenario into one in which some
// kind of race is common. If the removal of a guard goes unnoticed, add a theme.
var themes = []theme{
	{"calm", func(*scenario, *dice) {}}, // Once says most about these
	{"anything", anyTrouble},
	{"anything", anyTrouble},
	{"struggling database", strugglingDatabase},
	{"debts", debts},
	{"lagging replica", laggingReplica},
	{"late requests", lateRequests},
	{"aging tags", agingTags},
	{"waiters", waiters},
	{"local copies", localCopies},
	{"local copies of a replica", localCopiesOfReplica},
	{"silent links", silentLinks},
	{"overlapping writes", overlappingWrites},
	{"long writes", longWrites},
	{"slow and failing loads", slowAndFailingLoads},
}

func anyTrouble(s *scenario, d *dice) {
	s.LeaveRate = pick(d, 0, 0.2)
	s.QueryErrorRate = pick(d, 0, 0.3)
	s.ReadFaultRate = pick(d, 0, 0.05)
	s.ApplyFaultRate = pick(d, 0, 0.1, 0.3)
	s.Faults = []fault{refused, requestLost, replyLost, late}
	s.HungQueryRate, s.DeafQueries = pick(d, 0, 0, 0.1), d.chance(0.2)
	s.OutageTime = pick(d, 0, 3*time.Second)
	s.LongWriteRate = pick(d, 0, 0.2)
	s.Deaths = d.chance(0.5)
}

// strugglingDatabase has queries that hang or fail, few slots, and callers that leave.
func strugglingDatabase(s *scenario, d *dice) {
	s.HungQueryRate, s.DeafQueries, s.QueryErrorRate = pick(d, 0.1, 0.3), d.chance(0.3), pick(d, 0, 0.3)
	s.LeaveRate, s.MaxLoads = 0.5, pick(d, 1, 2, 4)
	s.Processes, s.SessionRate, s.WriteRate = 2, 0, 0.1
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
	s.OneBadLink, s.Faults, s.ApplyFaultRate, s.SlowRate, s.AmbushRate = true, []fault{refused}, 0.1, 0.8, 1
	s.AmbushPause, s.LeaveRate = 0, 0.7
}

// laggingReplica has failing invalidations, and time between them for the replica to catch up.
func laggingReplica(s *scenario, d *dice) {
	oneRow(s)
	s.Tables[0].ReplicaLag = 600 * ms
	s.Tags, s.TransactionRate = pick(d, 0, 1), pick(d, 0, 0.5)
	if s.Tags > 0 {
		s.Tables = append(s.Tables, table{Name: "orders", AbsentLifetime: time.Second})
		s.Tables[1].live(time.Minute)
	}
	s.Length, s.QueryTime, s.WriteRate = 10*time.Second, 5*ms, 0.05
	s.Faults, s.ApplyFaultRate, s.AmbushRate = []fault{refused}, 0.3, 0
}

// lateRequests has requests that land after their process has moved on.
func lateRequests(s *scenario, _ *dice) {
	oneRow(s)
	s.Tables[0].ReplicaLag = 0
	s.Length, s.QueryTime, s.WriteRate = 15*time.Second, 800*ms, 0.2
	s.Faults, s.ApplyFaultRate, s.SlowRate, s.AmbushRate = []fault{late}, 0.3, 0, 1
}

// agingTags reads each row so rarely that most reads refresh it, and must extend its tag.
func agingTags(s *scenario, d *dice) {
	oneRow(s)
	t := &s.Tables[0]
	t.live(3 * time.Second)
	t.TTL, t.ReplicaLag = t.TTL.WithRefreshAhead(0.5).WithStaleIfError(pick(d, 0, time.Second)), 0
	s.Processes, s.Length, s.Pause, s.QueryTime = 2, 2*time.Minute, 6*time.Second, 800*ms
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
	s.Tables[0].ReplicaLag = 0
	s.Processes, s.Pause, s.QueryTime, s.WriteRate = 2, 80*ms, 5*ms, 0.05
	s.SlowRate, s.AmbushRate = 0.5, pick(d, 0, 0.3)
}

// localCopiesOfReplica has tags that change while a lease is being taken, so that the load sees an old row.
func localCopiesOfReplica(s *scenario, _ *dice) {
	oneRow(s)
	s.Tables[0].live(1500 * ms)
	s.Tables[0].ReplicaLag = 300 * ms
	s.Tags, s.TagRate, s.WriteRate, s.LocalMaxAge = 1, 1, 0, 5*time.Second
	s.Processes, s.Length, s.Pause, s.QueryTime = 1, 30*time.Second, 600*ms, 5*ms
	s.SlowRate, s.AmbushRate, s.AmbushPause = 0.3, 1, time.Second
}

// silentLinks has local tiers that miss announcements, and loaders that must not trust them.
func silentLinks(s *scenario, d *dice) {
	oneRow(s)
	s.Tables[0].ReplicaLag, s.Tables[0].TTL = 0, s.Tables[0].TTL.WithStaleIfError(time.Minute)
	s.Tables = append(s.Tables, newTable(d, "orders"))
	s.LocalMaxAge, s.Announcements, s.NestedRate = time.Minute, 200*ms, 1
	s.Length, s.QueryTime, s.QueryErrorRate, s.WriteRate = 30*time.Second, 5*ms, 0.3, 0.1
	s.Processes, s.OutageTime, s.OneBadLink, s.SlowRate = 2, 7*time.Second, true, 0
}

// missedAnnouncements has copies that outlast long outages, so that only the
// subscription's checks keep them from being served.
func missedAnnouncements(s *scenario, _ *dice) {
	oneRow(s)
	s.Tables[0].ReplicaLag = 0
	s.Tables[0].live(time.Hour)
	s.LocalMaxAge, s.Announcements, s.NestedRate, s.SessionRate = time.Hour, 20*ms, 0, 0
	s.Length, s.Callers, s.Pause, s.QueryTime, s.WriteRate = time.Minute, 1, time.Second, 5*ms, 0.15
	s.Processes, s.OutageTime, s.OneBadLink, s.SlowRate = 2, 10*time.Second, true, 0
}

// overlappingWrites has transactions that hold the same row, in one process and in several.
func overlappingWrites(s *scenario, d *dice) {
	oneRow(s)
	s.Tags, s.Tables[0].ReplicaLag, s.LocalMaxAge = pick(d, 0, 1), 0, 0
	s.Processes, s.Callers, s.Length, s.Pause = 2, 1, 10*time.Second, 200*ms
	s.TransactionRate, s.WriteRate, s.QueryTime, s.Endings = 1, 0.15, 600*ms, []string{"commit", "commit", "roll back"}
	s.SlowRate, s.AmbushRate, s.AmbushPause = 0.4, 1, 0
}

// longWrites has transactions that outlast a hold that is not renewed.
func longWrites(s *scenario, _ *dice) {
	oneRow(s)
	s.Rows, s.Tables[0].ReplicaLag, s.LocalMaxAge = 3, 0, 0
	s.Processes, s.Length, s.Pause, s.QueryTime = 2, 20*time.Second, 600*ms, 5*ms
	s.TransactionRate, s.WriteRate, s.LongWriteRate, s.Endings = 1, 0.05, 1, []string{"commit"}
	s.SlowRate, s.AmbushRate = 0, 0
}

// slowAndFailingLoads has loads that outlast the lifetime of their result, or fall back on the last good value.
func slowAndFailingLoads(s *scenario, _ *dice) {
	oneRow(s)
	t := &s.Tables[0]
	t.live(500 * ms)
	t.TTL, t.ReplicaLag = t.TTL.WithStaleIfError(3*time.Second), 0
	s.Processes, s.Length, s.QueryTime, s.QueryErrorRate = 1, 40*time.Second, 900*ms, 0.4
	s.WriteRate, s.SlowRate, s.AmbushRate, s.Methods = 0.1, 0.05, 0, []string{"Get", "Get", "Get", "Load"}
}
