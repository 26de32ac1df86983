package sim

import (
	"slices"
	"time"
)

// derivedThemes are for entries that rest on more than their own key and its tags.
var derivedThemes = []theme{
	{"chains", chains},
	{"chains with local copies", chainsWithCopies},
	{"chains in trouble", chainsInTrouble},
	{"stale parts", staleParts},
	{"slow parts", slowParts},
	{"crowded parts", crowdedParts},
	{"stale chains", staleChains},
	{"refreshed chains", refreshedChains},
	{"own keys", ownKeys},
	{"shown tags", shownTags},
	{"clears", clears},
	{"clears of chains", clearsOfChains},
}

// chains builds each invoice from an order, and each order from a user.
func chains(s *scenario, d *dice) {
	s.Tables = []table{newTable(d, "users"), newTable(d, "orders"), newTable(d, "invoices")}
	for i := range s.Tables {
		s.Tables[i].live(time.Minute)
		s.Tables[i].ReplicaLag = 0
	}
	s.NestedRate, s.NestedMethods = 1, pick(d, getMethods, loadMethods, slices.Concat(getMethods, loadMethods))
	s.Processes, s.Callers, s.Rows, s.Length, s.Pause = 2, 1, pick(d, 1, 2), 8*time.Second, 200*ms
	s.WriteRate, s.SessionRate, s.SlowQueryRate, s.LocalMaxAge = 0.1, 0, 0, 0
	s.TransactionRate, s.Endings = pick(d, 0, 0.5), []string{"commit", "commit", "roll back"}
	s.SlowRate, s.AmbushRate = pick(d, 0, 0.1), 0.3
	s.Tables[0].TagsFor = d.chance(0.5)
}

func chainsWithCopies(s *scenario, d *dice) {
	chains(s, d)
	s.LocalMaxAge, s.QueryTime, s.Pause, s.WriteRate = 5*time.Second, 5*ms, 100*ms, 0.04
}

// chainsInTrouble has every fault, and tables with any lifetime and lag.
func chainsInTrouble(s *scenario, d *dice) {
	chains(s, d)
	for i, t := range s.Tables {
		s.Tables[i] = newTable(d, t.Name)
	}
	s.LocalMaxAge, s.ClearRate = pick(d, 0, 5*time.Second), pick(d, 0, 0.3)
	anyTrouble(s, d)
}

// staleParts builds rows from last good values.
func staleParts(s *scenario, d *dice) {
	chains(s, d)
	t := &s.Tables[0]
	t.live(500 * ms)
	t.TTL, t.TagsFor = t.TTL.WithStaleIfError(3*time.Second), false
	s.QueryTime, s.QueryErrorRate, s.WriteRate = 5*ms, 0.3, 0.03
}

// slowParts has inner queries that take longer than a nested read may wait for others.
func slowParts(s *scenario, d *dice) {
	chains(s, d)
	s.Tables[0].QueryTime, s.Tables[0].TagsFor = 3*time.Second, false
	s.QueryTime, s.WriteRate, s.TransactionRate, s.AmbushRate = 50*ms, 0.02, 0, 0
}

// crowdedParts has more slow inner queries than slots.
func crowdedParts(s *scenario, d *dice) {
	slowParts(s, d)
	s.Tables, s.Rows, s.MaxLoads = s.Tables[:2], 8, pick(d, 1, 2)
	s.Length, s.LeaveRate = 4*time.Second, pick(d, 0, 0.7)
}

// staleChains has rows that fall back on their last good value, while their parts expire or change.
func staleChains(s *scenario, d *dice) {
	chains(s, d)
	s.Tables[0].live(pick(d, 500*ms, 1500*ms))
	s.Tables[0].TagsFor = false
	for i := range s.Tables {
		s.Tables[i].TTL = s.Tables[i].TTL.WithStaleIfError(pick(d, 500*ms, 5*time.Second))
	}
	s.QueryTime, s.QueryErrorRate, s.WriteRate = 5*ms, pick(d, 0.3, 0.6), 0.03
	s.LocalMaxAge, s.OutageTime = pick(d, 0, 5*time.Second), pick(d, 0, 0, 3*time.Second)
}

// refreshedChains has parts that become due long before the rows that were built from them.
func refreshedChains(s *scenario, d *dice) {
	chains(s, d)
	s.Tables[0].live(2 * time.Second)
	for i := range s.Tables {
		s.Tables[i].TTL = s.Tables[i].TTL.WithRefreshAhead(0.5)
	}
	s.QueryErrorRate, s.WriteRate = pick(d, 0, 0.3), 0.03
}

// ownKeys has batch loaders that read one of their own keys, as for the parent of a folder.
func ownKeys(s *scenario, d *dice) {
	chains(s, d)
	s.Tables, s.Rows, s.MaxBatch, s.BatchLoader = s.Tables[:pick(d, 1, 2)], 3, 500, true
	s.OwnKeyRate, s.Methods, s.NestedMethods = 1, []string{"GetMany", "LoadMany", "Get"}, []string{"Get", "Load"}
	s.WriteRate = pick(d, 0.1, 0.3)
}

// shownTags has writes that invalidate only a tag of TagsFor, during the load that finds it.
func shownTags(s *scenario, d *dice) {
	oneRow(s)
	s.Tables[0].TagsFor, s.Tables[0].ReplicaLag = true, pick(d, 0, 0, 300*ms)
	s.Length, s.QueryTime, s.WriteRate, s.TagRate = 10*time.Second, 400*ms, 0.2, 0.7
	s.TransactionRate, s.Endings = pick(d, 0, 0.5), []string{"commit", "commit", "roll back"}
}

// clears has loads that are slow enough to outlast a Clear.
func clears(s *scenario, d *dice) {
	oneRow(s)
	s.Tables[0].ReplicaLag = pick(d, 0, 0, 600*ms)
	s.Length, s.QueryTime, s.WriteRate, s.ClearRate = 15*time.Second, pick(d, 5*ms, 2*time.Second), 0.1, 0.7
	s.LocalMaxAge, s.AmbushRate = pick(d, 0, 5*time.Second), 0
}

// clearsOfChains has callers that leave before their Clear has waited its second.
func clearsOfChains(s *scenario, d *dice) {
	chains(s, d)
	s.QueryTime, s.ClearRate, s.LeaveRate, s.LocalMaxAge = pick(d, 5*ms, 50*ms), 1, pick(d, 0.3, 0.6), pick(d, 0, 5*time.Second)
}
