//go:build unix

package proof

import "time"

// rollbackFaults returns the restarts and failovers that this topology can have.
func (h *harness) rollbackFaults() map[string]func() {
	switch {
	case h.Memcached:
		return nil
	case h.sentinel != nil:
		return map[string]func(){"planned failover": h.plannedSentinelFailover, "lossy failover": h.lossySentinelFailover}
	case h.cluster != nil && len(h.cluster.Replicas) > 0:
		return map[string]func(){"planned failover": h.plannedClusterFailover, "lossy failover": h.lossyClusterFailover}
	}
	return map[string]func(){"restart from a snapshot": h.restartFromSnapshot}
}

// rollBack runs lose, which takes a server back to no earlier than kept. Reads are in
// doubt until grace after it, and no other fault begins before then.
func (h *harness) rollBack(kept int64, grace time.Duration, lose func()) {
	from := now()
	lose()
	h.lapses = append(h.lapses, [2]int64{from, now()})
	until := now() + int64(grace)
	h.doubts = append(h.doubts, doubt{kept: kept, from: from, until: until})
	h.losses = append(h.losses, [2]int64{from, until})
	time.Sleep(grace)
}

func (h *harness) restartFromSnapshot() {
	kept := now()
	crash := h.anyPrimary().Snapshot()
	h.linger()
	h.rollBack(kept, noticeBound, crash)
}

// Here alone two primaries take writes at once, so an invalidation may need repeating.
func (h *harness) plannedSentinelFailover() {
	s, kept := h.sentinel, now()
	s.Replica.CatchUp(s.Primary)
	h.rollBack(kept, repeatBound, func() {
		s.Promote()
		s.AwaitSwitch()
	})
	s.Replica.Follow(s.Primary)
	s.Replica.CatchUp(s.Primary)
}

func (h *harness) lossySentinelFailover() {
	s, kept := h.sentinel, now()
	s.Replica.FallBehind(s.Primary)
	h.linger()
	h.rollBack(kept, noticeBound, func() {
		s.Primary.Stop()
		s.Promote()
	})
	s.AwaitSwitch()
	s.Replica.Start()
	s.Replica.Follow(s.Primary)
	s.Replica.CatchUp(s.Primary)
}

func (h *harness) plannedClusterFailover() {
	c, shard := h.cluster, h.random.IntN(len(h.cluster.Primaries))
	c.AwaitAgreement()
	c.Replicas[shard].CatchUp(c.Primaries[shard])
	h.rollBack(now(), noticeBound, func() {
		c.Replicas[shard].Do("cluster", "failover")
		c.AwaitSwitch(shard)
	})
	c.AwaitAgreement()
}

func (h *harness) lossyClusterFailover() {
	c, shard := h.cluster, h.random.IntN(len(h.cluster.Primaries))
	c.AwaitAgreement()
	kept := now()
	c.Replicas[shard].FallBehind(c.Primaries[shard])
	h.linger()
	h.rollBack(kept, noticeBound, func() {
		c.Primaries[shard].Stop()
		c.Replicas[shard].Do("cluster", "failover", "takeover")
		c.AwaitSwitch(shard)
	})
	h.linger()
	c.Replicas[shard].Start()
	c.AwaitAgreement()
}
