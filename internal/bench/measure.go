package main

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A caller is one goroutine of load. Its context can be cancelled, as a request's.
type caller struct {
	ctx       context.Context
	random    *rand.Rand
	latencies []time.Duration
	finished  bool
}

// timed is for the rows about latency. The others are spared the clock.
func (c *caller) timed(op func(*caller)) {
	start := time.Now()
	op(c)
	c.latencies = append(c.latencies, time.Since(start))
}

type sample struct {
	rate, allocations float64
	p99               time.Duration
	queries           int64
}

// measure repeats op, at least once, until turn has passed or op has finished.
func measure(callers int, turn time.Duration, op func(*caller)) sample {
	var before, after runtime.MemStats
	var all sync.WaitGroup
	var stop atomic.Bool
	var calls atomic.Int64
	latencies := make([][]time.Duration, callers)
	runtime.GC()
	runtime.ReadMemStats(&before)
	start := time.Now()
	defer time.AfterFunc(turn, func() { stop.Store(true) }).Stop()
	for i := range callers {
		all.Go(func() {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			c, n := &caller{ctx: ctx, random: rand.New(rand.NewPCG(uint64(i), uint64(start.UnixNano())))}, int64(0)
			for ; n == 0 || !stop.Load() && !c.finished; n++ {
				op(c)
			}
			calls.Add(n)
			latencies[i] = c.latencies
		})
	}
	all.Wait()
	s := sample{rate: float64(calls.Load()) / time.Since(start).Seconds()}
	runtime.ReadMemStats(&after)
	s.allocations = float64(after.Mallocs-before.Mallocs) / float64(calls.Load())
	if sorted := slices.Sorted(slices.Values(slices.Concat(latencies...))); len(sorted) > 0 {
		s.p99 = sorted[len(sorted)*99/100]
	}
	return s
}

// spread returns the least, the median and the greatest of f over n rounds.
func spread(n int, f func(round int) float64) (least, median, greatest float64) {
	values := make([]float64, n)
	for i := range values {
		values[i] = f(i)
	}
	slices.Sort(values)
	return values[0], values[n/2], values[n-1]
}
