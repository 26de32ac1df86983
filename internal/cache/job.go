package cache

import (
	"context"
	"slices"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/report"
)

// A waiter polls at a fraction of the time that it has waited, so it wakes
// soon after a quick load and asks rarely during a slow one.
const (
	pollFraction = 16
	minPoll      = time.Millisecond
	maxPoll      = 250 * time.Millisecond
)

type mode uint8

const (
	shared     mode = iota
	nested          // inside a loader: waiting for a load or a slot could deadlock
	refreshing      // nobody waits: it gives up at any obstacle
)

// A job answers the flights that one call started.
type job struct {
	*Cache
	ctx  context.Context // the caller's, of which only the values count
	load Loader
	mode mode

	waiters  int           // guarded by the Cache's mutex
	deserted chan struct{} // closed once all callers have left
}

func (c *Cache) newJob(ctx context.Context, load Loader, mode mode) *job {
	return &job{Cache: c, ctx: ctx, load: load, mode: mode, deserted: make(chan struct{})}
}

func (j *job) isDeserted() bool {
	select {
	case <-j.deserted:
		return true
	default:
		return false
	}
}

// spawn hands flights to a new goroutine, which must land them.
func (j *job) spawn(flights []*flight, work func([]*flight)) {
	if len(flights) > 0 && !j.Tasks.Go(func() { growStack(); work(flights) }) {
		j.land(flights)
	}
}

// work loads what it can and polls for the rest. The two never wait for each
// other, or two batches that each lease a key of the other's would deadlock.
func (j *job) work(flights []*flight) {
	for since := time.Now(); len(flights) > 0; {
		waited := time.Since(since)
		ready, waiting, wake := j.sort(flights, waited)
		if len(ready) > 0 {
			j.spawn(waiting, j.work)
			j.run(ready)
			return
		}
		select {
		case <-time.After(max(minPoll, min(waited/pollFraction, maxPoll))):
		case <-wake:
		case <-j.deserted:
		case <-j.Tasks.Context().Done():
		}
		if j.isDeserted() || j.Tasks.Context().Err() != nil {
			j.land(waiting)
			return
		}
		flights = j.poll(waiting)
	}
}

// sort finds the flights that must wait: for another's lease, or for this
// process's earlier load without one, whose end closes wake.
func (j *job) sort(flights []*flight, waited time.Duration) (ready, waiting []*flight, wake <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, f := range flights {
		if f.state == leased && (j.mode == nested || waited > j.LoadTimeout+leaseTime || !f.worthAwaiting()) {
			f.state = held
		}
		// If the earlier one was refused a lease, as by a full server, so would f be.
		if earlier := j.unfenced[f.Key]; earlier != nil && j.mode == shared && (!f.state.fenced() || earlier.state.fenced()) {
			waiting, wake = append(waiting, f), earlier.done
		} else if f.state == leased {
			waiting = append(waiting, f)
		} else {
			ready = append(ready, f)
		}
	}
	return ready, waiting, wake
}

// worthAwaiting is false once an awaited lease has ended with no value: with a
// failing loader, the last of N processes would wait N load times. A holder
// that died says nothing of the loader.
func (f *flight) worthAwaiting() bool {
	if f.awaited != 0 && f.awaited != f.slot.Token && entry.Now() < f.awaitedUntil {
		return false
	}
	f.awaited, f.awaitedUntil = f.slot.Token, f.slot.LeaseUntil
	return true
}

func (j *job) reread(flights []*flight) {
	j.observe(j.Tasks.Context(), &Read{}, len(flights), func(i int) *Item { return &flights[i].Item })
}

// poll lands the flights that now hit, and returns the others.
func (j *job) poll(flights []*flight) []*flight {
	asOf := j.clock.Add(1)
	j.reread(flights)
	var found []*flight
	flights = slices.DeleteFunc(flights, func(f *flight) bool {
		if f.Hit() && !f.Absent && !j.Decodes(f.Payload) {
			f.Reject()
		}
		if f.Hit() {
			found = append(found, f)
		}
		return f.Hit()
	})
	j.mu.Lock()
	for _, f := range found {
		f.begun, f.answer, f.answered = asOf, f.Answer, true
		if f.slot.Kind != entry.Lease { // a fill keeps its lease's token
			f.token = f.slot.Token
		}
	}
	j.mu.Unlock()
	j.land(found)
	return flights
}

// run loads flights. The slot comes before the lease, so that no process holds
// a lease that it cannot work on.
func (j *job) run(flights []*flight) {
	if !j.acquireSlot() {
		j.land(flights)
		return
	}
	flights, outrun := j.takeLeases(flights)
	if j.mode == refreshing {
		j.land(outrun)
		j.Report.Count(report.Refresh, len(flights))
	} else {
		j.spawn(outrun, func(outrun []*flight) { j.work(j.poll(outrun)) })
	}
	if len(flights) == 0 {
		j.releaseSlot()
		return
	}
	j.begin(flights)
	began := time.Now()
	loaded := j.supervise(flights)
	j.releaseSlot()
	j.settle(flights, loaded, began)
	j.land(flights)
}

func (j *job) acquireSlot() bool {
	if j.mode == nested {
		return true
	}
	select {
	case j.slots <- struct{}{}:
		return true
	default:
	}
	if j.mode == refreshing {
		return false
	}
	select {
	case j.slots <- struct{}{}:
		return true
	case <-j.deserted:
	case <-j.Tasks.Context().Done():
	}
	return false
}

func (j *job) releaseSlot() {
	if j.mode != nested {
		<-j.slots
	}
}
