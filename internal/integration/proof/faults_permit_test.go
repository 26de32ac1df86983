//go:build unix

package proof

import "time"

// permitFaults returns the faults that try the permits of local tiers, on one Redis
// primary. None of them excuses an old copy.
func (h *harness) permitFaults() map[string]func() {
	if !h.hasOnePrimary() || h.localWorkers() == 0 {
		return nil
	}
	faults := map[string]func(){"full server": h.fillServer, "refused PUBLISH": h.refusePublish}
	localWorker := func() int { return len(h.workers) - 1 - h.random.IntN(h.localWorkers()) }
	for name, fault := range h.workerFaults(localWorker, h.outlastPermits) {
		faults["local tier: "+name] = fault
	}
	return faults
}

// outlastPermits lingers until writers have stopped waiting for a tier that does not answer.
func (h *harness) outlastPermits() {
	time.Sleep(permitBound)
	h.linger()
}

// fillServer makes the primary refuse all that takes memory. It loses nothing.
func (h *harness) fillServer() {
	s, began := h.anyPrimary(), now()
	s.Do("config", "set", "maxmemory-policy", "noeviction", "maxmemory", "1")
	h.outlastPermits()
	s.Do("config", "set", "maxmemory", "0")
	h.losses = append(h.losses, [2]int64{began, now()})
}

func (h *harness) refusePublish() {
	s := h.anyPrimary()
	s.Do("acl", "setuser", "default", "-publish")
	h.outlastPermits()
	s.Do("acl", "setuser", "default", "+publish")
}
