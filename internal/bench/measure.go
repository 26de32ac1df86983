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
	c.latencies = append(c.latencies, timeOf(func() { op(c) }))
}

type sample struct {
	rate, allocations float64
	median, p99       time.Duration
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
	s.median, s.p99 = percentiles(slices.Concat(latencies...))
	return s
}

// pace starts n calls of op, one each interval, whether or not the earlier ones have returned.
func pace(n int, interval time.Duration, op func(ctx context.Context, i int)) sample {
	var all sync.WaitGroup
	latencies := make([]time.Duration, n)
	runtime.GC()
	start := time.Now()
	for i := range n {
		time.Sleep(time.Until(start.Add(time.Duration(i) * interval)))
		all.Go(func() {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			latencies[i] = timeOf(func() { op(ctx, i) })
		})
	}
	all.Wait()
	s := sample{rate: float64(n) / time.Since(start).Seconds()}
	s.median, s.p99 = percentiles(latencies)
	return s
}

func timeOf(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// percentiles sorts latencies.
func percentiles(latencies []time.Duration) (median, p99 time.Duration) {
	if len(latencies) == 0 {
		return 0, 0
	}
	slices.Sort(latencies)
	return latencies[len(latencies)/2], latencies[len(latencies)*99/100]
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
