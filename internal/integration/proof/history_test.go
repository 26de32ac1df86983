//go:build unix

package proof

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"sort"
	"sync"
	"time"
)

type eventKind int32

const (
	readRow eventKind = iota
	readAbsent
	intended      // a commit is about to be made
	committed     // with no hold, or one that may not have been placed
	committedHeld // under a hold
	returned      // Delete or Write has returned
	delivered     // and nothing is owed
	drained       // a pass of the outbox that began after the commit is complete
	hitLocally    // Version is the number of local hits since the last such event
)

// All processes are on one machine, and so share a clock.
func now() int64 { return time.Now().UnixNano() }

type event struct {
	Kind                  eventKind
	Process, Key, Version int32
	Began, At             int64
}

const eventSize = 32

// recorder flushes the events of writes, so that a kill loses only reads.
type recorder struct {
	process int32
	mu      sync.Mutex
	out     *bufio.Writer
}

func newRecorder(path string, process int32) *recorder {
	return &recorder{process: process, out: bufio.NewWriter(must(os.Create(path)))}
}

func (r *recorder) add(flush bool, events ...event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range events {
		e.Process = r.process
		must(0, binary.Write(r.out, binary.LittleEndian, &e))
	}
	if flush {
		must(0, r.out.Flush())
	}
}

// history is what the processes recorded, and what was done to them.
type history struct {
	files    []string
	localLag map[int32]time.Duration // for the processes with a local tier
	permits  bool                    // those may lag only around a lapse
	lapses   [][2]int64              // when a server lost data, or another took its place
	losses   [][2]int64              // when a server may have dropped or refused holds
	doubts   []doubt
}

// lagOf returns how far a read may be behind because its process has a local tier.
func (h *history) lagOf(read event) int64 {
	if h.permits && !slices.ContainsFunc(h.lapses, func(lapse [2]int64) bool {
		return lapse[0] <= read.At && read.Began <= lapse[1]+int64(permitBound)
	}) {
		return 0
	}
	return int64(h.localLag[read.Process])
}

// A doubt is the limit of Fresh around a restart or failover: a read between from and
// until may miss the invalidations that landed after kept, and no earlier ones.
type doubt struct{ kept, from, until int64 }

// certainAt returns the time up to which a read must heed invalidations, if its
// process lags by so much.
func (h *history) certainAt(read event, lag int64) int64 {
	certain := read.Began
	for _, d := range h.doubts {
		if d.from <= read.At && read.Began-lag <= d.until {
			certain = min(certain, d.kept)
		}
	}
	return certain
}

func (h *history) size() (events int) {
	for _, path := range h.files {
		events += int(must(os.Stat(path)).Size() / eventSize)
	}
	return events
}

func (h *history) events() iter.Seq[event] {
	return func(yield func(event) bool) {
		for _, path := range h.files {
			file := must(os.Open(path))
			in := bufio.NewReader(io.LimitReader(file, must(file.Stat()).Size()/eventSize*eventSize))
			for e := (event{}); binary.Read(in, binary.LittleEndian, &e) == nil && yield(e); {
				continue
			}
			must(0, file.Close())
		}
	}
}

// floors holds for each key and process (0 for all) the least version that a read
// may return, from some time on.
type floors map[[2]int32][]event

func (f floors) add(process int32, e event) {
	f[[2]int32{process, e.Key}] = append(f[[2]int32{process, e.Key}], e)
}

func (f floors) sort() {
	for _, steps := range f {
		slices.SortFunc(steps, func(a, b event) int { return cmp.Compare(a.At, b.At) })
		for i := 1; i < len(steps); i++ {
			steps[i].Version = max(steps[i].Version, steps[i-1].Version)
		}
	}
}

func (f floors) at(process, key int32, when int64) int32 {
	steps := f[[2]int32{process, key}]
	if i := sort.Search(len(steps), func(i int) bool { return steps[i].At >= when }); i > 0 {
		return steps[i-1].Version
	}
	return 0
}

type verdict struct {
	reads, writes int
	localHits     int // with those of reads inside loaders
	drained       int // versions that a pass of the outbox promised
	broken        int // reads that a promise forbids
	localLimit    int // old rows from a local tier, within its bound
	rollbackLimit int // old rows during a doubt
	otherLimit    int // old rows whose invalidation was on its way, owed, or died with its process
	first         string
}

// holdSurvived applies the limit of Crash-safe.
func (h *history) holdSurvived(e event) bool {
	return time.Duration(e.At-e.Began) < 5*time.Second &&
		!slices.ContainsFunc(h.losses, func(loss [2]int64) bool { return e.Began <= loss[1] && loss[0] <= e.At })
}

func (h *history) judge() (v verdict) {
	promised, commits, firstIntent := floors{}, floors{}, map[[2]int32]int64{}
	for e := range h.events() {
		switch e.Kind {
		case intended:
			if at, known := firstIntent[[2]int32{e.Key, e.Version}]; !known || e.At < at {
				firstIntent[[2]int32{e.Key, e.Version}] = e.At
			}
		case committed, committedHeld:
			v.writes++
			if commits.add(0, e); e.Kind == committedHeld && h.holdSurvived(e) {
				promised.add(0, e) // Crash-safe
			}
		case returned:
			promised.add(e.Process, e) // Owed
		case delivered:
			promised.add(0, e) // Fresh
		case drained:
			v.drained++
			promised.add(0, e) // Durable
		case hitLocally:
			v.localHits += int(e.Version)
		}
	}
	promised.sort()
	commits.sort()

	for e := range h.events() {
		if e.Kind > readAbsent {
			continue
		}
		v.reads++
		below := func(floor int32) bool {
			if e.Kind == readRow {
				return e.Version < floor
			}
			for !isAbsent(int(floor)) {
				floor++
			}
			at, known := firstIntent[[2]int32{e.Key, floor}]
			return !known || at > e.At
		}
		lag := h.lagOf(e)
		floorAt := func(when int64) int32 {
			return max(promised.at(e.Process, e.Key, when), promised.at(0, e.Key, min(when, e.Began-lag)))
		}
		switch floor := floorAt(h.certainAt(e, lag)); {
		case below(floor):
			v.broken, v.first = v.broken+1, cmp.Or(v.first, fmt.Sprintf("%+v, when version %d was promised", e, floor))
		case below(floorAt(e.Began)):
			v.rollbackLimit++
		case below(promised.at(0, e.Key, e.Began)):
			v.localLimit++
		case below(commits.at(0, e.Key, e.Began)):
			v.otherLimit++
		}
	}
	return v
}
