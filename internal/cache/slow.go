package cache

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/task"
)

// This file is for loads that take more than a second. It keeps their leases, tries
// their keys again if they seem to hang, and ends them at LoadTimeout.

const (
	renewEvery = time.Second

	// hangTime is how long a load runs before it can be taken for hung.
	hangTime = time.Second

	// hangCheckEvery is how often a waiter asks whether its flight hangs.
	hangCheckEvery = hangTime / 4
)

// A supervisor looks after a load once that has become slow.
type supervisor struct {
	timer    *time.Timer
	expiring sync.WaitGroup // while it ends the load at LoadTimeout
	outcomes []Outcome      // with which it did so
}

// stop is called when the loader has returned.
func (s *supervisor) stop() { s.timer.Stop() }

// timedOut returns the outcomes of a load that has expired, once they are final.
func (s *supervisor) timedOut() []Outcome {
	s.expiring.Wait()
	return s.outcomes
}

// supervise starts l's supervisor, unless the loader returns soon.
func (l *load) supervise() {
	c := l.cache
	l.supervisor.timer = time.AfterFunc(min(renewEvery, c.config.LoadTimeout), func() { c.tasks.Go(l.keepAlive) })
}

// keepAlive renews l's leases until its loader returns. It gives up at LoadTimeout,
// even if the loader does not.
func (l *load) keepAlive() {
	c := l.cache
	ctx, cancel := context.WithDeadline(c.tasks.Context(), l.began.Add(c.config.LoadTimeout))
	defer cancel()
	// A waiter in this process retries a hung flight by itself. One in another process
	// cannot, and waits only if the flight has a lease.
	leased := slices.DeleteFunc(slices.Clone(l.flights), func(f *flight) bool { return !f.lease.taken() })
	for ctx.Err() == nil && !l.scope.ended.Load() {
		next := time.Now().Add(renewEvery)
		if l.call.mode == Load {
			c.flights.loadInBackground(l.call, leased, forRetry, 0)
		}
		l.renewLeases(ctx)
		task.Sleep(ctx, time.Until(next))
	}
	if !l.scope.ended.Load() && !c.closed.Load() {
		l.expire()
	}
}

func (l *load) renewLeases(ctx context.Context) {
	var renewals []replacement
	for _, f := range l.flights {
		if f.lease.taken() && !f.gaveWay.Load() {
			renewed := f.lease.cell.Entry
			renewed.LeaseUntil = entry.Now() + entry.Span(leaseTime)
			renewals = append(renewals, replacement{flight: f, entry: &renewed})
		}
	}
	l.cache.replaceLeases(ctx, renewals)
}

// expire ends l with a timeout. Its slot stays taken until the loader returns.
func (l *load) expire() {
	l.supervisor.expiring.Add(1)
	defer l.supervisor.expiring.Done()
	err := l.timeoutError()
	if outcomes := l.failed(err, false); l.decide(outcomes, err) {
		l.fill(context.Background(), outcomes)
		l.finish(context.Background(), outcomes)
		l.supervisor.outcomes = outcomes
	}
}

func (l *load) timeoutError() error {
	return fmt.Errorf("bestby: the load took longer than %v: %w", l.cache.config.LoadTimeout, context.DeadlineExceeded)
}

// A hang says when a flight gets a further load, beside those that are running.
type hang struct {
	waiterTimedOut bool // since the last load began
	pause          time.Duration
	retryAt        time.Time
}

func newHang(began time.Time) hang { return hang{pause: hangTime, retryAt: began.Add(hangTime)} }

func (f *flight) hangsLocked(now time.Time) bool {
	return f.phase == loading && f.hang.waiterTimedOut && !now.Before(f.hang.retryAt)
}

// retryHung loads again the keys on which another caller has timed out. The new load
// uses the lease of the first, and whichever succeeds first fills.
func (r *Read) retryHung(ctx context.Context, wants []*Want) {
	t, now := &r.cache.flights, time.Now()
	var hung []*flight
	t.mu.Lock()
	for _, w := range wants {
		if !w.answered && w.flight.hangsLocked(now) {
			hung = append(hung, w.flight)
		}
	}
	t.mu.Unlock()
	if hung != nil && r.cache.usable(ctx) == nil {
		takeOwn(wants, r.startLoads(ctx, hung, forRetry))
	}
}

// newRetryLocked returns a load, with its slot, for those of flights that seem to hang.
// It returns nil if none does, or if no slot is free.
func (t *flightTable) newRetryLocked(call Call, flights []*flight, leaseTimeout time.Duration) *load {
	l, now := t.emptyLoadLocked(call, forRetry, leaseTimeout), time.Now()
	for _, f := range flights {
		if f.hangsLocked(now) {
			l.flights = append(l.flights, f)
		}
	}
	if l.flights == nil || !l.slots.TryTake(&l.claim) {
		return nil
	}
	for _, f := range l.flights {
		pause := 2 * f.hang.pause
		f.hang = hang{pause: pause, retryAt: now.Add(pause)}
		f.running++
	}
	return l
}

// Expendable implements [admit.Load]. A slot is better spent on another load if nobody
// waits for this one, or if it seems to hang and those who asked for it have left. A Get
// is never expendable: its caller is running it.
func (l *load) Expendable() bool {
	hangs := time.Since(l.began) >= hangTime
	return l.call.mode == Load && !slices.ContainsFunc(l.flights, func(f *flight) bool {
		if hangs {
			return f.phase == loading && f.earlyWaiters > 0
		}
		return f.phase == loading && f.waiters > 0
	})
}
