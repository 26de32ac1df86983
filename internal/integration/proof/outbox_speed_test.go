//go:build unix

package proof

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func invalidationFollowsCommit(t *testing.T, top topology, d database) {
	commits := sized(10, 1000)
	db, cache := d.createItems(t, commits), newCache(t, top.patient(), rowOptions())
	fill(t, cache, commits)
	var invalidated sync.Map // when each id first was
	box := d.watch(t, db, func(ctx context.Context, ids ...int) error {
		if err := cache.Delete(ctx, ids...); err != nil {
			return err
		}
		for _, id := range ids {
			invalidated.LoadOrStore(id, time.Now())
		}
		return nil
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = box.Run(ctx) }) // it ends with ctx
	defer running.Wait()
	defer cancel()

	sent := make([]time.Time, commits) // before the commit, so a lag is never understated
	for id := range sent {
		time.Sleep(5 * time.Millisecond)
		sent[id] = time.Now()
		execute(t, db, fmt.Sprint(changeEveryItem, " WHERE id = ", id))
	}
	lags := make([]time.Duration, commits)
	for id := range lags {
		testserver.Eventually(t, fmt.Sprint("item ", id, " is invalidated"), func() bool {
			when, found := invalidated.Load(id)
			if found {
				lags[id] = when.(time.Time).Sub(sent[id])
			}
			return found
		})
	}
	wantUncached(t, cache, commits)
	slices.Sort(lags)
	within(t, fmt.Sprint("the median is ", lags[commits/2], ", and p99"), lags[commits*99/100], 200*time.Millisecond)
}

// wantUncached looks at up to a thousand of the keys below n, evenly spread.
func wantUncached(t *testing.T, cache *aside.Cache[int, int], n int) {
	t.Helper()
	for id := n - 1; id >= 0; id -= max(1, n/1000) {
		if _, err := cache.Peek(t.Context(), id); !errors.Is(err, aside.ErrMiss) {
			t.Fatalf("Peek of item %d gave %v, want ErrMiss", id, err)
		}
	}
}

func backlogDrains(t *testing.T, top topology, d database) {
	small := sized(150, 100_000)
	db, cache := d.createItems(t, 10*small), newCache(t, top.patient(), rowOptions())
	var (
		delivered []bool
		batches   int
		peakHeap  int64
	)
	box := d.watch(t, db, func(ctx context.Context, ids ...int) error {
		for _, id := range ids {
			delivered[id] = true
		}
		if batches++; *long && batches%50 == 1 {
			peakHeap = max(peakHeap, heapBytes())
		}
		return cache.Delete(ctx, ids...)
	})
	drain := func(rows int) (took time.Duration, grown int64) {
		fill(t, cache, rows)
		execute(t, db, fmt.Sprint(changeEveryItem, " WHERE id < ", rows))
		delivered, batches = make([]bool, rows), 0
		before := heapBytes()
		peakHeap = before
		took = timed(func() { must(0, box.Drain(t.Context())) })
		if id := slices.Index(delivered, false); id >= 0 {
			t.Fatalf("item %d of %d was not invalidated", id, rows)
		}
		wantUncached(t, cache, rows)
		return took, peakHeap - before
	}
	smallTook, smallGrown := drain(small)
	within(t, fmt.Sprint(small, " rows"), smallTook, 3*time.Second)
	largeTook, largeGrown := drain(10 * small)
	within(t, fmt.Sprint(10*small, " rows"), largeTook, 15*smallTook)
	if *long {
		if t.Logf("the heap grew by %d KB, and by %d KB for ten times the rows", smallGrown>>10, largeGrown>>10); largeGrown > smallGrown+2<<20 {
			t.Error("memory grows with the backlog")
		}
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func outageIsCheap(t *testing.T, top topology, d database) {
	rows, lasts := sized(300, 30_000), sized(300*time.Millisecond, 10*time.Second)
	db, cache := d.createItems(t, rows), newCache(t, top.patient(), rowOptions())
	box := d.watch(t, db, cache.Delete)
	execute(t, db, changeEveryItem)
	top.servers[0].Stop()

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	before := processorTime()
	running.Go(func() { _ = box.Run(ctx) }) // it ends with ctx
	time.Sleep(lasts)
	within(t, fmt.Sprint("the processor time of an outage of ", lasts), processorTime()-before, lasts/20)

	top.servers[0].Start()
	within(t, "delivery resumed after", timed(func() {
		testserver.Eventually(t, "a row is delivered", func() bool { return box.Stats().Delivered > 0 })
	}), 5*time.Second)
	testserver.Eventually(t, "a pass is complete", func() bool { return box.Stats().Passes > 0 })
	if lost := cache.Stats().Lost; lost > 0 {
		t.Errorf("%d invalidations were lost, want none", lost)
	}
}
