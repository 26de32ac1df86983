//go:build unix

package proof

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// harness runs four processes on one database. The last has a local tier, and on one
// Redis primary so has the one before it.
type harness struct {
	topology
	history
	t       *testing.T
	random  *rand.Rand
	pattern traffic
	workers [4]struct {
		*child
		at     target
		relays []*testserver.Relay
	}
}

func newHarness(t *testing.T, top topology, pattern traffic) *harness {
	h := &harness{topology: top, t: t, random: rand.New(rand.NewPCG(*seed, 0))}
	pattern.Database = filepath.Join(t.TempDir(), "rows.db")
	h.localLag, h.permits, h.pattern = map[int32]time.Duration{}, top.hasOnePrimary(), pattern
	db := openRows(h.pattern.Database)
	t.Cleanup(func() { _ = db.Close() })
	must(db.Exec("CREATE TABLE rows (key INTEGER PRIMARY KEY, version INTEGER)"))
	for key := range rowCount {
		must(db.Exec("INSERT INTO rows VALUES (?, 0)", key))
	}
	if pattern.Outbox {
		for _, statement := range outboxOfRows(db, invalidateNothing, invalidateNothing).SQL() {
			must(db.Exec(statement))
		}
	}
	for i := range h.workers {
		h.workers[i].at, h.workers[i].relays = top.relayed(t, top.servers)
		h.startWorker(i)
	}
	return h
}

func (h *harness) startWorker(i int) {
	w := h.pattern
	w.Process, w.Seed, w.Local = int32(len(h.files)+1), h.random.Uint64(), i >= len(h.workers)-h.localWorkers()
	w.History = fmt.Sprint(w.Database, ".history-", w.Process)
	if h.files = append(h.files, w.History); w.Local {
		h.localLag[w.Process] = h.localBound()
	}
	h.workers[i].child = spawn(h.t, role{Target: h.workers[i].at, Traffic: &w})
}

// localWorkers returns how many of the workers have a local tier. They are the last.
func (h *harness) localWorkers() int {
	switch {
	case h.pattern.Flaw != "" && h.pattern.Flaw != "no permits":
		return 0
	case h.hasOnePrimary():
		return 2
	}
	return 1
}

// localBound returns how long a copy may outlast its invalidation, where it may at all.
func (h *harness) localBound() time.Duration {
	switch {
	case h.hasOnePrimary():
		return permitBound
	case h.Memcached:
		return maxAge
	}
	return 2 * time.Second
}

func (h *harness) linger() {
	time.Sleep(time.Duration(h.random.Int64N(int64(sized(400*time.Millisecond, 2500*time.Millisecond)))))
}

func (h *harness) anyPrimary() *testserver.Server {
	return h.primaries()[h.random.IntN(len(h.primaries()))]
}

// workerFaults returns what can be done to the worker that is picked, until linger returns.
func (h *harness) workerFaults(worker func() int, linger func()) map[string]func() {
	onLinks := func(fault func(*testserver.Relay)) func() {
		return func() {
			for _, relay := range h.workers[worker()].relays {
				fault(relay)
				defer relay.Heal()
			}
			linger()
		}
	}
	return map[string]func(){
		"delayed replies": onLinks(func(r *testserver.Relay) { r.Delay(time.Duration(h.random.IntN(400)) * time.Millisecond) }),
		"lost reply":      onLinks(func(r *testserver.Relay) { r.LoseReply(entry.Magic) }),
		"silent link":     onLinks((*testserver.Relay).Hang),
		"cut link":        onLinks((*testserver.Relay).Refuse),
		"kill -9": func() {
			i := worker()
			h.workers[i].kill()
			if status := h.workers[i].ProcessState; status.Exited() {
				h.t.Errorf("a process had ended: %v", status)
			}
			h.startWorker(i)
		},
		"SIGSTOP": func() {
			process := h.workers[worker()].Process
			must(0, process.Signal(syscall.SIGSTOP))
			linger()
			must(0, process.Signal(syscall.SIGCONT))
		},
	}
}

// faults returns what can be done to this topology.
func (h *harness) faults() map[string]func() {
	losingData := func(fault func(*testserver.Server)) func() {
		return func() {
			began := now()
			fault(h.anyPrimary())
			span := [2]int64{began, now()}
			h.losses, h.lapses = append(h.losses, span), append(h.lapses, span)
		}
	}
	faults := h.workerFaults(func() int { return h.random.IntN(len(h.workers)) }, h.linger)
	faults["flush"], faults["eviction"] = losingData(h.flush), losingData(h.evict)
	maps.Copy(faults, h.rollbackFaults())
	maps.Copy(faults, h.permitFaults())
	if len(h.servers) == len(h.primaries()) { // else a replica would take over
		faults["restart"] = losingData(func(s *testserver.Server) {
			s.Stop()
			s.Start()
		})
	}
	if !h.Memcached {
		faults["SCRIPT FLUSH"] = func() { h.anyPrimary().Do("script", "flush") }
	}
	if h.cluster != nil {
		faults["resharding"] = h.reshard()
	}
	return faults
}

func (h *harness) flush(s *testserver.Server) {
	if !h.Memcached {
		s.Do("flushall")
		return
	}
	conn := must(net.Dial("tcp", s.Addr))
	defer conn.Close()
	must(conn.Write([]byte("flush_all\r\n")))
	must(conn.Read(make([]byte, 16)))
}

func (h *harness) evict(s *testserver.Server) {
	if !h.Memcached {
		s.Do("config", "set", "maxmemory-policy", "allkeys-random", "maxmemory", "1")
		h.linger()
		s.Do("config", "set", "maxmemory", "0")
		return
	}
	// memcached evicts by size class, so the ballast is of the entries' sizes.
	b, closeAll := target{Memcached: true, Addrs: []string{s.Addr}}.patient().open()
	defer closeAll()
	ballast := make([]backend.Op, sized(500, 40_000))
	for i := range ballast {
		ballast[i] = backend.Op{Key: fmt.Sprint(h.random.Uint32()), Value: make([]byte, 20+i%3*25), If: backend.IfAbsent}
	}
	b.Apply(h.t.Context(), ballast)
}

func (h *harness) reshard() func() {
	owners := map[int]int{}
	return func() {
		for _, node := range h.cluster.Primaries {
			node.Await(1, "cluster_state:ok", "cluster", "info")
		}
		for range 4 {
			key := fmt.Sprint("bb:row:", h.random.IntN(rowCount))
			slot := must(strconv.Atoi(h.primaries()[0].Do("cluster", "keyslot", key)))
			from, moved := owners[slot]
			if !moved {
				from = (slot*3 + 2) / 16384
			}
			owners[slot] = (from + 1) % 3
			h.cluster.MoveSlot(slot, h.primaries()[from], h.primaries()[owners[slot]], func() { time.Sleep(50 * time.Millisecond) })
		}
	}
}

var faultyTopologies = []string{"redis", "sentinel", "cluster", "cluster-replicas", "memcached-3"}

func TestNoFaultGivesAStaleRead(t *testing.T) {
	each(t, faultyTopologies, func(t *testing.T, top topology) {
		h := newHarness(t, top, traffic{})
		h.wantFreshThrough(h.faults())
	})
}

func TestNoFaultLetsAnOldRowOutlastAPassOfTheOutbox(t *testing.T) {
	each(t, sized([]string{"redis", "memcached-3"}, faultyTopologies), func(t *testing.T, top topology) {
		h := newHarness(t, top, traffic{Outbox: true})
		h.wantFreshThrough(h.faults())
	})
}

// Cleared entries can return while their marker is lost or unreachable and they are not.
// So this runs on one server, which evicts nothing.
func TestNoFaultBringsBackAClearedRow(t *testing.T) {
	onBoth(t, func(t *testing.T, top topology) {
		h := newHarness(t, top, traffic{Clears: true})
		faults := h.faults()
		delete(faults, "eviction")
		for i := range 3 { // a Clear needs a second in which to end
			faults[fmt.Sprint("calm ", i)] = func() { time.Sleep(time.Second) }
		}
		h.wantFreshThrough(faults)
	})
}

func (h *harness) wantFreshThrough(faults map[string]func()) {
	t := h.t
	if h.permits { // on a busy machine, the faults may leave no calm in which a tier could start
		testserver.Eventually(t, "a local tier answers", func() bool { return h.judge().localHits > 0 })
	}
	var injected []string
	for names := slices.Sorted(maps.Keys(faults)); injected == nil || h.size() < *operations*11/10; {
		h.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		for _, name := range names {
			injected = append(injected, fmt.Sprint(now(), " ", name))
			faults[name]()
			time.Sleep(sized(50*time.Millisecond, time.Second))
		}
	}
	for _, w := range h.workers {
		must(0, w.in.Close())
	}
	for _, w := range h.workers {
		if err := w.Wait(); err != nil {
			t.Errorf("a process failed: %v", err)
		}
	}
	v := h.judge()
	t.Logf("seed %d: %d reads, %d local hits, %d writes, %d faults; old rows within a stated limit: %d from the local tier, %d around a restart or failover, %d others",
		*seed, v.reads, v.localHits, v.writes, len(injected), v.localLimit, v.rollbackLimit, v.otherLimit)
	if v.broken > 0 || v.reads == 0 || v.writes == 0 {
		t.Errorf("%d stale reads; the first is %s", v.broken, v.first)
	}
	if h.pattern.Outbox && v.drained == 0 {
		t.Error("no pass of the outbox was complete")
	}
	if t.Failed() {
		t.Logf("the faults began at:\n%s", strings.Join(injected, "\n"))
	}
}

func TestTheCheckerFindsStaleReadsWhenAGuardIsMissing(t *testing.T) {
	alone(t)
	for _, flaw := range []string{"plain", "no leases", "no holds", "no lives", "no dependencies", "no stamps", "no markers", "no permits", "idle outbox"} {
		t.Run(flaw, func(t *testing.T) {
			h := newHarness(t, start(t, "redis"), traffic{Flaw: flaw, Clears: flaw == "no markers", Outbox: flaw == "idle outbox"})
			var v verdict
			testserver.Eventually(t, "a stale read is found", func() bool {
				switch flaw {
				case "no lives":
					h.restartFromSnapshot()
				case "no permits":
					h.faults()["local tier: delayed replies"]()
				case "idle outbox":
					h.faults()["cut link"]()
				}
				time.Sleep(200 * time.Millisecond)
				v = h.judge()
				return v.broken > 0
			})
			t.Logf("%d stale reads in %d", v.broken, v.reads)
		})
	}
}
