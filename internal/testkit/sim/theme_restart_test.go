package sim

import "time"

// restartThemes are for servers that go back in time, and for the Store. A theme that
// is listed several times gets that many shares of the seeds.
var restartThemes = []theme{
	{"restarts", restarts},
	{"restarts during loads", restartsDuringLoads},
	{"failovers", failovers},
	{"rival sessions", rivalSessions},
	{"sessions in restarts", sessionsInRestarts},
	{"sessions in restarts", sessionsInRestarts},
	{"sessions in restarts", sessionsInRestarts},
}

// restarts has any Cache, or a chain of them, and perhaps every other fault too.
func restarts(s *scenario, d *dice) {
	if d.chance(0.3) {
		chains(s, d)
	}
	if d.chance(0.5) {
		anyTrouble(s, d)
	}
	for i := range s.Tables {
		s.Tables[i].ReplicaLag = 0 // it is a hold, which a restart may lose
	}
	s.SessionRate = 0
	s.RestartPause, s.SnapshotAge, s.Downtime = 3*time.Second, 2*time.Second, pick(d, 0, 500*ms)
}

// restartsDuringLoads brings back leases that were deleted, while their loads still run.
func restartsDuringLoads(s *scenario, d *dice) {
	oneRow(s)
	s.Tables[0].ReplicaLag, s.LocalMaxAge = 0, 0
	s.Length, s.Pause, s.QueryTime, s.WriteRate = 10*time.Second, 200*ms, 800*ms, 0.15
	s.RestartPause, s.SnapshotAge, s.SlowRate = time.Second, 200*ms, pick(d, 0, 0.2)
	s.AimedRestarts = true
}

// failovers has deletes that only an old primary takes, and few later ones to make up for them.
func failovers(s *scenario, d *dice) {
	oneRow(s)
	s.Tables[0].ReplicaLag, s.LocalMaxAge = 0, 0
	s.Rows, s.Tags, s.TransactionRate = 4, pick(d, 0, 0, 2), pick(d, 0, 0, 0.5)
	s.Processes, s.Length, s.Pause, s.QueryTime, s.WriteRate = 2, 15*time.Second, 200*ms, 5*ms, 0.01
	s.RestartPause, s.SnapshotAge, s.FailoverTime = 2*time.Second, 100*ms, 2*time.Second
	s.SlowRate, s.AmbushRate, s.AimedRestarts = 0.4, 0, true
}

// onlySessions has sessions that outlive the run, so that only a revocation ends them.
func onlySessions(s *scenario) {
	oneRow(s)
	s.SessionRate, s.SessionIdle, s.LocalMaxAge = 1, 20*time.Second, 0
}

// rivalSessions has calls that race for one session, and fail halfway or find it without its tag.
func rivalSessions(s *scenario, d *dice) {
	onlySessions(s)
	s.Length, s.SlowRate, s.Deaths = 8*time.Second, 0.4, d.chance(0.3)
	s.UntaggedRate = pick(d, 0, 0.5)
	s.Faults, s.ApplyFaultRate = []fault{refused, replyLost, late}, 0.2
}

// sessionsInRestarts loses revocations, and has keys that are set again after theirs.
func sessionsInRestarts(s *scenario, d *dice) {
	onlySessions(s)
	s.Processes, s.Length, s.SetAgainRate = 2, 5*time.Second, 0.3
	s.RestartPause, s.SnapshotAge = 3*time.Second, time.Second
	if d.chance(0.5) {
		s.RestartPause, s.SnapshotAge, s.SlowRate, s.AimedRestarts = time.Second, 200*ms, 0.4, true
	} else {
		s.Faults, s.ApplyFaultRate = []fault{refused, refused, refused, refused, replyLost, late}, pick(d, 0, 0.4, 0.4, 0.4)
		s.SlowRate, s.Downtime, s.Deaths = 0, pick(d, 0, 500*ms), d.chance(0.3)
	}
}
