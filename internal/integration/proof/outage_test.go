//go:build unix

package proof

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// pause waits until all threads of a child have stopped, which a signal alone does not.
func pause(pid int) {
	must(0, syscall.Kill(pid, syscall.SIGSTOP))
	for {
		if _, err := syscall.Wait4(pid, nil, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
			must(0, err)
			return
		}
	}
}

// eachOutage runs test with a server that is paused, and with one behind a relay
// that refuses or hangs.
func eachOutage(t *testing.T, test func(t *testing.T, top topology, c *aside.Cache[int, int], fail, heal func())) {
	alone(t)
	t.Run("paused", func(t *testing.T) {
		onBoth(t, func(t *testing.T, top topology) {
			pid := top.servers[0].Pid()
			test(t, top, newCache(t, top.target, rowOptions()), func() { pause(pid) }, func() { must(0, syscall.Kill(pid, syscall.SIGCONT)) })
		})
	})
	for name, fault := range map[string]func(*testserver.Relay){"refusing": (*testserver.Relay).Refuse, "hanging": (*testserver.Relay).Hang} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, top topology) {
				relayed, relays := top.relayed(t, top.servers)
				test(t, top, newCache(t, relayed, rowOptions()), func() { fault(relays[0]) }, relays[0].Heal)
			})
		})
	}
}

func TestWhatAnOutageCostsAReader(t *testing.T) {
	eachOutage(t, func(t *testing.T, _ topology, c *aside.Cache[int, int], fail, heal func()) {
		awaitCaching(t, c, 0, 0)
		fail()
		costs := make([]time.Duration, sized(20, 2000))
		for i := range costs {
			costs[i] = timed(func() {
				if got, err := c.Get(t.Context(), 0, row(i+1)); err != nil || got != i+1 {
					t.Fatalf("read %d, %v", got, err)
				}
			})
			time.Sleep(time.Millisecond)
		}
		within(t, "the first read", costs[0], 300*time.Millisecond)
		slices.Sort(costs)
		within(t, "later reads at p99", costs[len(costs)*99/100], time.Millisecond)
		heal()
		within(t, "caching resumes", awaitCaching(t, c, 1, 1), 2*time.Second)
	})
}

func TestManyOwedDeletesLandSoonAfterTheServerReturns(t *testing.T) {
	eachOutage(t, func(t *testing.T, top topology, c *aside.Cache[int, int], fail, heal func()) {
		other := newCache(t, top.patient(), rowOptions())
		keys := fill(t, other, sized(200, 100_000))
		before := heapBytes()
		fail()
		together(64, func(caller int) {
			for i := caller; i < len(keys); i += 64 {
				if err := c.Delete(t.Context(), keys[i]); !errors.Is(err, aside.ErrPending) || errors.Is(err, aside.ErrLost) {
					t.Errorf("Delete: %v", err)
				}
			}
		})
		if grown := heapBytes() - before; *long {
			t.Logf("%d are owed, in %d MB", c.Stats().Owed, grown>>20)
		}
		heal()
		bound := 2 * time.Second
		if top.Memcached {
			// gomemcache cannot pipeline writes, so each delete is a round trip of its
			// own, on a few of a process's eight connections.
			bound = 15 * time.Second
		}
		within(t, "they land", timed(func() { must(0, c.Flush(t.Context())) }), bound)
		if left := must(other.GetMany(t.Context(), keys, func(context.Context, []int) (map[int]int, error) { return nil, nil })); len(left) > 0 {
			t.Errorf("%d old rows are left", len(left))
		}
	})
}

func TestWithOneShardDownTheOthersStillHit(t *testing.T) {
	each(t, []string{"cluster", "memcached-3"}, func(t *testing.T, top topology) {
		b := top.patient().backend(t)
		c := must(aside.NewCache(b, rowOptions()))
		defer c.Close(t.Context())
		keys := fill(t, c, 100)
		top.servers[1].Stop()
		for _, key := range keys {
			if loaded, dead := must(c.Get(t.Context(), key, row(1))) == 1, b.Shard(c.ServerKey(key)) == top.Addrs[1]; loaded != dead {
				t.Errorf("key %d was loaded: %v; its shard is down: %v", key, loaded, dead)
			}
		}
	})
}

func TestAFloodOfAbsentKeysKeepsToTheLimitInFlatMemory(t *testing.T) {
	onBoth(t, func(t *testing.T, top topology) {
		c, size := newCache(t, top.target, rowOptions()), sized(2000, 1_000_000)
		var next, running atomic.Int64
		flood := func(upTo int) int64 {
			together(512, func(int) {
				for key := int(next.Add(1)); key < upTo; key = int(next.Add(1)) {
					_, err := c.Get(t.Context(), key, func(context.Context, int) (int, error) {
						if n := running.Add(1); n > 64 {
							t.Errorf("%d loads at once", n)
						}
						defer running.Add(-1)
						runtime.Gosched()
						return 0, aside.ErrNotFound
					})
					if !errors.Is(err, aside.ErrNotFound) {
						t.Error(err)
					}
				}
			})
			return heapBytes()
		}
		early, late := flood(size/10), flood(size)
		if t.Logf("the heap is %d KB after a tenth, and %d KB at the end", early>>10, late>>10); *long && late > early+2<<20 {
			t.Error("it grew")
		}
	})
}

func TestDeleteTagCostsTheSameForAnyNumberOfEntries(t *testing.T) {
	onBoth(t, func(t *testing.T, top topology) {
		var medians []time.Duration
		for _, size := range []int{10, sized(500, 1_000_000)} {
			o := rowOptions()
			o.Name, o.Tags = fmt.Sprint(size), func(int) []string { return []string{"all"} }
			c, costs := newCache(t, top.patient(), o), make([]time.Duration, 101)
			fill(t, c, size)
			for i := range costs {
				awaitCaching(t, c, 0, min(i, 1))
				costs[i] = timed(func() { must(0, c.DeleteTag(t.Context(), "all")) })
			}
			if _, err := c.Peek(t.Context(), size-1); !errors.Is(err, aside.ErrMiss) {
				t.Errorf("an entry survived: %v", err)
			}
			t.Logf("the first DeleteTag of %d entries: %v", size, costs[0])
			slices.Sort(costs)
			medians = append(medians, costs[50])
		}
		within(t, fmt.Sprint("the median, against ", medians[0], " for 10"), medians[1], 3*medians[0])
	})
}
