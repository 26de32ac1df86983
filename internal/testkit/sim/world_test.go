package sim

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// patience is longer than any call should take. A caller that never leaves has this deadline.
const patience = 2 * time.Minute

// A world is one run of the simulation.
type world struct {
	t         *testing.T
	dice      *dice
	scenario  *scenario
	history   *history
	shards    [shards]shard
	database  database
	sessions  sessions
	actors    sync.WaitGroup
	ambushing atomic.Bool

	mu        sync.Mutex
	processes []*process // the dead ones too
}

func newWorld(t *testing.T, seed uint64) *world {
	d := newDice(seed)
	s := newScenario(d, seed)
	w := &world{
		t: t, dice: d, scenario: s,
		history:  &history{scenario: s, origin: time.Now()},
		database: database{commits: map[item][]moment{}},
	}
	for n := range w.shards {
		var life uint64
		if s.RestartPause > 0 {
			life = uint64(n + 1)
		}
		w.shards[n].primary = newServer(life)
		if s.AimedRestarts {
			w.shards[n].slowDeletes = make(chan *request)
		}
	}
	return w
}

// run lets the callers work amid faults. Then the links heal, and every row and session is read.
func (w *world) run() {
	for range w.scenario.Processes {
		w.startProcess()
	}
	if w.scenario.OutageTime > 0 {
		w.actors.Go(func() { w.repeat(2*w.scenario.OutageTime, w.beginOutage) })
	}
	if w.scenario.Deaths {
		w.actors.Go(func() { w.repeat(5*time.Second, func() { w.anyProcess().die() }) })
	}
	if w.scenario.RestartPause > 0 {
		for n := range w.shards {
			w.actors.Go(func() { w.repeat(w.scenario.RestartPause, func() { w.restart(n) }) })
		}
	}
	time.Sleep(w.scenario.Length)
	w.actors.Wait()

	time.Sleep(time.Second)
	for _, p := range w.living() {
		for _, it := range w.scenario.items() {
			p.read(p.life, it)
		}
	}
	time.Sleep(repeatWithin)
	w.anyProcess().getEverySession()
	w.actors.Wait()
	for _, p := range w.living() {
		p.close()
	}
	time.Sleep(patience) // late requests land, and abandoned queries end
	synctest.Wait()
	for n := range w.shards {
		if err := w.shards[n].current().Close(); err != nil {
			w.t.Error(err)
		}
	}
}

// isHealed reports whether the time of faults is over.
func (w *world) isHealed() bool { return w.history.now() >= w.scenario.Length }

// repeat calls f after pauses of random length, until the world is healed.
func (w *world) repeat(longestPause time.Duration, f func()) {
	for time.Sleep(w.dice.upTo(longestPause)); !w.isHealed(); time.Sleep(w.dice.upTo(longestPause)) {
		f()
	}
}

func (w *world) living() []*process {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.processes), (*process).isDead)
}

func (w *world) anyProcess() *process { return pick(w.dice, w.living()...) }

// beginOutage cuts one process or all of them off from one shard or all of them.
func (w *world) beginOutage() {
	o := outage{pick(w.dice, refused, requestLost), min(w.history.now()+w.dice.upTo(w.scenario.OutageTime), w.scenario.Length)}
	cutOff := pick(w.dice, []int{0}, []int{1}, []int{0, 1})
	victims := pick(w.dice, w.living(), []*process{w.anyProcess()})
	if w.scenario.OneBadLink {
		cutOff, victims = []int{0, 1}, w.living()[:1]
	}
	for _, p := range victims {
		for _, shard := range cutOff {
			p.link.cut(shard, o)
		}
	}
}

// ambush aims at the gap that a slow or late request leaves open: it changes the
// request's row and reads it, there and then. Callers that act at random would
// hit such a gap only once in thousands of runs.
func (w *world) ambush(victim *process, r *request) {
	it, isRow := victim.items[r.keys[0]]
	leavesGap := r.fault == slowRequest || r.fault == slowReply || r.fault == late
	if !isRow || !leavesGap || !w.dice.chance(w.scenario.AmbushRate) || !w.ambushing.CompareAndSwap(false, true) {
		return
	}
	w.actors.Go(func() {
		step := (max(r.lands, r.ended) - r.began) / 3
		time.Sleep(w.dice.upTo(step))
		writer := w.anyProcess()
		if r.ops != nil {
			w.anyProcess().readAside(it) // it may find the row deleted, and load it
			writer = pick(w.dice, victim, writer)
		}
		time.Sleep(w.dice.upTo(step))
		writer.write(it)
		if writer != victim {
			victim.readAside(it)
		}
		// One at a time, or ambushes would breed.
		time.AfterFunc(w.scenario.AmbushPause, func() { w.ambushing.Store(false) })
		time.Sleep(w.dice.upTo(2 * backendTimeout))
		victim.readAside(it)
	})
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
