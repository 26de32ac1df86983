package cache

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/flight"
)

type purpose uint8

const (
	missing    purpose = iota // the first attempt for keys that callers wait for
	refreshing                // nobody needs it yet, so it gives up at any obstacle
	retrying                  // a further attempt, under the lease of the first
)

// A job is one attempt, and what it needs of the call that started it.
type job struct {
	call    Call
	purpose purpose
	share   time.Duration // of the caller's deadline that the leases may take, or 0
	attempt *flight.Attempt[work, result]

	flights []*keyFlight // those of the attempt that it loads
	began   time.Time
	clock   uint64 // the flights' clock at that time
	cleared uint64 // the Cache's marker at that time

	returned   atomic.Bool // the loader has
	concluding atomic.Bool // when the loader returns, or at LoadTimeout
	answers    []Answer    // for each of flights
}

func (call *Call) terms() flight.Terms {
	// Waiting for a slot inside a loader or a transaction could deadlock.
	return flight.Terms{Detached: call.mode == Load, Exempt: call.scope != nil || call.direct}
}

// dispatch loads flights in the way of the call. For Get it returns the finished
// job, if there was one to run.
func (c *Cache) dispatch(ctx context.Context, r *Read, flights []*keyFlight, why purpose) *job {
	if r.call.mode == Get {
		j := c.newJob(r.call, flights, why, c.backendShare(ctx))
		if j != nil {
			c.run(ctx, j)
		}
		return j
	}
	if why != retrying {
		link := c.report.Link(ctx)
		for _, f := range flights {
			f.Work.link = link
		}
	}
	c.detach(r.call, flights, why, c.backendShare(ctx))
	return nil
}

// keysPerLoad is the most keys that the Cache's own loader takes.
func (c *Cache) keysPerLoad() int {
	if c.config.BatchLoader == nil {
		return 1
	}
	return c.maxBatch()
}

// detach loads flights with the Cache's loader, on goroutines of their own.
func (c *Cache) detach(call Call, flights []*keyFlight, why purpose, share time.Duration) {
	// A load inside a loader keeps its scope, and so cannot join others. Nor are calls
	// gathered for a loader that reads Caches: their entries would depend on each other's.
	gathers := c.config.BatchLoader != nil && call.scope == nil && !call.direct && c.nestedBatch.Load() == 0
	if why == missing && gathers {
		for _, batch := range c.flights.Gather(flights, c.config.MaxBatch) {
			j := &job{call: call, purpose: why, share: share, attempt: batch}
			c.start(func() {
				c.flights.AwaitTurn(batch)
				c.run(context.Background(), j)
			})
		}
		return
	}
	for part := range slices.Chunk(flights, c.keysPerLoad()) {
		if j := c.newJob(call, part, why, share); j != nil {
			c.start(func() { c.run(context.Background(), j) })
		}
	}
}

// start runs a job in the background. After Close there is no need: its callers
// have left.
func (c *Cache) start(job func()) {
	c.loaders.Go(func() {
		growStack()
		job()
	})
}

// growStack makes a new goroutine's stack grow once, while that is cheap. Growing it
// step by step, deep in a codec, is a quarter of the work of a miss through Load.
//
//go:noinline
func growStack() {
	var room [9 << 10]byte
	runtime.KeepAlive(&room)
}

// newJob returns nil if there is no reason or no slot for a job that can do without.
func (c *Cache) newJob(call Call, flights []*keyFlight, why purpose, share time.Duration) *job {
	var attempt *flight.Attempt[work, result]
	if why == retrying {
		attempt = c.flights.Retry(flights, call.terms())
	} else {
		attempt = c.flights.NewAttempt(flights, call.terms())
	}
	if why == refreshing && !c.flights.TryAdmit(attempt) {
		c.flights.Land(flights...)
		return nil
	}
	if attempt == nil {
		return nil
	}
	return &job{call: call, purpose: why, share: share, attempt: attempt}
}

// answer gives the items of a Get what its own loader returned. A nil job has nothing.
func (j *job) answer(items []*Item, seats []seat) {
	if j == nil {
		return
	}
	next := 0 // the job's flights are in the order of the seats
	for i := 0; i < len(seats) && next < len(j.answers); i++ {
		if seats[i].Flight == j.flights[next] {
			items[i].Answer, items[i].answered = j.answers[next], true
			next++
		}
	}
}

// refuse ends a job that got no slot.
func (c *Cache) refuse(ctx context.Context, j *job, cause error) {
	c.flights.End(j.attempt)
	j.flights = j.attempt.Flights
	defer c.flights.Land(j.flights...)
	if !errors.Is(cause, flight.ErrOverloaded) {
		return // its callers have left, and a later one leads the next flight
	}

	err := fmt.Errorf("%w: none of %d ended within %v", cause, c.config.MaxLoads, c.config.LoadTimeout)
	c.report.Warn("reads are refused", err)
	j.clock, j.answers = c.flights.Tick(), slices.Repeat([]Answer{{Err: err}}, len(j.flights))
	c.fallBack(ctx, j)
	for i, f := range j.flights {
		c.flights.Offer(f, result{answer: j.answers[i], cleared: c.markers.own.Load()}, flight.Proof{Began: j.clock})
	}
}
