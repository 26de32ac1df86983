package admit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const limit = 10 * time.Second

// A rig is some Slots, and the order in which they were given.
type rig struct {
	t        *testing.T
	mu       sync.Mutex
	slots    *Slots
	admitted []string
}

type fakeLoad struct {
	name                            string
	claim                           Claim
	deserted, expendable, cancelled bool
	err                             error
}

func (l *fakeLoad) Awaited() bool    { return !l.deserted }
func (l *fakeLoad) Expendable() bool { return l.expendable }

func withSlots(t *testing.T, size int, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		r.slots = New(size, &r.mu)
		test(r)
		r.do(r.slots.Close)
		time.Sleep(maxTurnWait)
	})
}

// do runs f under the mutex, and lets every load go as far as it can.
func (r *rig) do(f func()) {
	r.mu.Lock()
	f()
	r.mu.Unlock()
	synctest.Wait()
}

func (r *rig) start(l *fakeLoad) *fakeLoad {
	l.claim.Load = l
	go func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if _, l.err = r.slots.Take(context.Background(), &l.claim, limit); l.err == nil {
			r.admitted = append(r.admitted, l.name)
			r.slots.Start(&l.claim, func() { l.cancelled = true })
		}
	}()
	synctest.Wait()
	return l
}

func (r *rig) load(name string) *fakeLoad { return r.start(&fakeLoad{name: name}) }

func (r *rig) batch(name string, keys int) *fakeLoad {
	l := &fakeLoad{name: name}
	r.gather(l, keys)
	return r.start(l)
}

func (r *rig) gather(l *fakeLoad, keys int) {
	for range keys {
		r.do(func() { r.slots.Gather(&l.claim, 100) })
	}
}

func (r *rig) release(loads ...*fakeLoad) {
	for _, l := range loads {
		r.do(func() { r.slots.Release(&l.claim) })
	}
}

func (r *rig) wantAdmitted(want ...string) {
	r.t.Helper()
	synctest.Wait()
	r.do(func() {
		if !slices.Equal(r.admitted, want) {
			r.t.Errorf("admitted %v, want %v", r.admitted, want)
		}
	})
}

func TestTheClaimWithTheNewestWaiterGoesFirst(t *testing.T) {
	withSlots(t, 1, func(r *rig) {
		a, b, _, d := r.load("a"), r.load("b"), r.load("c"), r.load("d")
		r.release(a)
		r.do(func() { r.slots.Prefer(&b.claim) })
		r.release(d)
		r.wantAdmitted("a", "d", "b")
	})
}

func TestStarvingClaimsGetEverySecondSlot(t *testing.T) {
	withSlots(t, 1, func(r *rig) {
		a, old, _ := r.load("a"), r.load("old"), r.load("also old")
		time.Sleep(limit / 2)
		r.load("new")
		newest := r.load("newest")
		r.release(a, old, newest)
		r.wantAdmitted("a", "old", "newest", "also old")
	})
}

func TestAClaimFailsAtItsLimitOrWhenDesertedAndTakesNoSlotWithIt(t *testing.T) {
	withSlots(t, 1, func(r *rig) {
		a, late, deserted := r.load("a"), r.load("late"), r.load("deserted")
		r.do(func() {
			deserted.deserted = true
			r.slots.Withdraw(&deserted.claim)
			r.slots.Withdraw(&late.claim)
		})
		time.Sleep(limit)
		synctest.Wait()
		if !errors.Is(late.err, ErrOverloaded) || !errors.Is(deserted.err, errDeserted) {
			t.Errorf("got %v and %v, want %v and %v", late.err, deserted.err, ErrOverloaded, errDeserted)
		}
		r.release(late, deserted, a)
		r.load("b")
		r.load("c")
		r.wantAdmitted("a", "b")
	})
}

func TestAnExemptClaimNeedsNoSlotAndFreesNone(t *testing.T) {
	withSlots(t, 1, func(r *rig) {
		r.load("a")
		r.load("b")
		r.release(r.start(&fakeLoad{name: "exempt", claim: Claim{Exempt: true}}))
		r.wantAdmitted("a", "exempt")
	})
}

func TestOneExpendableLoadIsCancelledForEachWaitingClaimButNeverTheOldestQuarter(t *testing.T) {
	withSlots(t, 4, func(r *rig) {
		var loads []*fakeLoad
		for _, expendable := range []bool{true, false, true, true} {
			loads = append(loads, r.start(&fakeLoad{expendable: expendable}))
		}
		r.load("waiting")
		r.do(r.slots.Reclaim)
		for i, l := range loads {
			if want := i == 2; l.cancelled != want {
				t.Errorf("load %d: cancelled is %t, want %t", i, l.cancelled, want)
			}
		}
	})
}

func TestCloseCancelsWhatRunsAndWhatStartsLater(t *testing.T) {
	withSlots(t, 1, func(r *rig) {
		running, queued := r.load("running"), r.load("queued")
		r.do(r.slots.Close)
		r.release(running)
		if later := r.load("later"); !running.cancelled || !later.cancelled || queued.err == nil {
			t.Errorf("got %+v, %+v and %+v; want two cancelled and one refused", running, later, queued)
		}
	})
}

func TestABatchWaitsOnlyWhileOthersRunAndItIsSmall(t *testing.T) {
	withSlots(t, 10, func(r *rig) {
		first, second := r.batch("first", 1), r.batch("second", secondBatch-1)
		r.wantAdmitted("first")
		r.gather(second, 1)
		r.batch("third", 1)
		r.release(first)
		r.wantAdmitted("first", "second")
		r.release(second)
		r.batch("fourth", 1)
		r.wantAdmitted("first", "second", "third")
		time.Sleep(maxTurnWait)
		r.wantAdmitted("first", "second", "third", "fourth")
	})
}

func TestABatchGathersUntilItHasASlotOrIsFull(t *testing.T) {
	withSlots(t, 1, func(r *rig) {
		wantGathering := func(l *fakeLoad, want bool) {
			t.Helper()
			if got := r.slots.Gathering() == Load(l); got != want {
				t.Errorf("%s: gathering is %t, want %t", l.name, got, want)
			}
		}
		a, small := r.load("a"), r.batch("small", 1)
		wantGathering(small, true)
		r.release(a)
		wantGathering(small, false)
		wantGathering(r.batch("full", 100), false)
	})
}
