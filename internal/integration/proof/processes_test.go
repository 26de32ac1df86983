//go:build unix

package proof

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/ttl"
)

func together(n int, f func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { f(i) })
	}
	all.Wait()
}

func codes(b backend.Backend) *aside.Store[int, int] {
	return must(aside.NewStore(b, aside.StoreOptions[int, int]{Name: "code", TTL: ttl.Captcha()}))
}

// obey runs commands, each a verb, a key and a number.
func obey(at target) {
	ctx, o := context.Background(), rowOptions()
	b, _ := at.open()
	cache, store := must(aside.NewCache(b, o)), codes(b)
	o.Local = aside.LocalOptions{Size: 100, MaxAge: time.Hour}
	local := sync.OnceValue(func() *aside.Cache[int, int] { return must(aside.NewCache(b, o)) })
	keepCopy := func(key, value int) {
		for before := local().Stats().LocalHits; local().Stats().LocalHits == before; time.Sleep(100 * time.Microsecond) {
			must(local().Get(ctx, key, row(value)))
		}
		fmt.Println("local")
	}

	fmt.Println("ready")
	for commands := bufio.NewScanner(os.Stdin); commands.Scan(); {
		var verb string
		var key, n int
		must(fmt.Sscan(commands.Text(), &verb, &key, &n))
		var count atomic.Int64
		switch verb {
		case "stampede": // with a load of n ms
			together(64, func(int) {
				must(cache.Get(ctx, key, func(context.Context, int) (int, error) {
					fmt.Println("loading", time.Now().UnixNano())
					time.Sleep(time.Duration(n) * time.Millisecond)
					return 1, nil
				}))
			})
			fmt.Println("done", time.Now().UnixNano())
		case "take":
			together(n, func(int) {
				if _, err := store.Take(ctx, key); err == nil {
					count.Add(1)
				}
			})
			fmt.Println(count.Load())
		case "increment":
			together(n, func(int) { must(store.Update(ctx, key, func(v int) (int, error) { return v + 1, nil })) })
			fmt.Println("done")
		case "write": // it stops before the commit, which the parent makes
			_ = aside.Write(ctx, func(ctx context.Context) error {
				fmt.Println(cache.Delete(ctx, key))
				commands.Scan()
				return nil
			})
		case "copy":
			keepCopy(key, n)
		case "read": // with a loader that gives n
			fmt.Println(must(local().Get(ctx, key, row(n))))
		case "follow": // from the row n in its local tier to the next
			keepCopy(key, n)
			for must(local().Get(ctx, key, row(n+1))) == n {
				time.Sleep(100 * time.Microsecond)
			}
			fmt.Println("changed", time.Now().UnixNano())
		}
	}
}

func spawnMany(t *testing.T, at target, n int) (children []*child) {
	for range n {
		children = append(children, spawn(t, role{Target: at}))
	}
	return children
}

func timeIn(words []string) time.Time { return time.Unix(0, must(strconv.ParseInt(words[1], 10, 64))) }

// stampede returns when each load began, and when the last caller was answered.
func stampede(children []*child, key int, takes time.Duration, meanwhile func()) (loads []time.Time, last time.Time) {
	for _, c := range children {
		c.tell("stampede", key, takes.Milliseconds())
	}
	meanwhile()
	for _, c := range children {
		words := c.hear()
		for ; words[0] == "loading"; words = c.hear() {
			loads = append(loads, timeIn(words))
		}
		if timeIn(words).After(last) {
			last = timeIn(words)
		}
	}
	return loads, last
}

func TestEightProcessesOf64CallersLoadOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, top topology) {
		children := spawnMany(t, top.patient(), 8)
		for key, takes := range sized([]time.Duration{50 * time.Millisecond}, []time.Duration{50 * time.Millisecond, time.Second, 5 * time.Second}) {
			loads, last := stampede(children, key, takes, func() {})
			if len(loads) != 1 {
				t.Fatalf("%d loads of %v", len(loads), takes)
			}
			within(t, fmt.Sprint("the last waiter after a load of ", takes), last.Sub(loads[0])-takes, takes/10+10*time.Millisecond)
		}

		doomed := children[0]
		doomed.tell("stampede", 99, time.Hour.Milliseconds())
		killed := timeIn(doomed.hear())
		loads, _ := stampede(children[1:], 99, 50*time.Millisecond, doomed.kill)
		if len(loads) != 1 {
			t.Fatalf("%d loads after the kill", len(loads))
		}
		within(t, "another loads after the kill", loads[0].Sub(killed), 4*time.Second)
	})
}

func TestTakeHasOneWinnerAndUpdateLosesNothingAcrossProcesses(t *testing.T) {
	onBoth(t, func(t *testing.T, top topology) {
		store, children := codes(top.patient().backend(t)), spawnMany(t, top.patient(), 4)
		all := func(verb string) (sum int) {
			for _, c := range children {
				c.tell(verb, 1, 16)
			}
			for _, c := range children {
				n, _ := strconv.Atoi(c.hear()[0])
				sum += n
			}
			return sum
		}
		for round := range sized(20, 1000) {
			must(0, store.Set(t.Context(), 1, 0))
			if winners := all("take"); winners != 1 {
				t.Fatalf("round %d had %d winners", round, winners)
			}
		}
		must(0, store.Set(t.Context(), 1, 0))
		deadline := must(store.Deadline(t.Context(), 1))
		all("increment")
		if got, after := must(store.Get(t.Context(), 1)), must(store.Deadline(t.Context(), 1)); got != 64 || !after.Equal(deadline) {
			t.Errorf("64 increments gave %d, and moved the deadline by %v", got, after.Sub(deadline))
		}
	})
}

func TestAWriterKilledAfterItsCommitLeavesNoOldRow(t *testing.T) {
	onBoth(t, func(t *testing.T, top topology) {
		reader, writer := newCache(t, top.patient(), rowOptions()), spawn(t, role{Target: top.patient()})
		awaitCaching(t, reader, 1, 100)
		writer.tell("write", 1, 0)
		writer.hear()
		must(reader.Get(t.Context(), 1, row(100))) // just before the commit
		writer.kill()
		within(t, "caching resumes after the kill", awaitCaching(t, reader, 1, 101), 9*time.Second)
	})
}

func TestHowLongADeleteWaitsForAnotherProcessToDropItsLocalCopy(t *testing.T) {
	each(t, []string{"redis", "sentinel"}, func(t *testing.T, top topology) {
		relayed, relays := top.relayed(t, top.servers)
		writer, key := newCache(t, top.patient(), rowOptions()), 0
		wait := func(reader *child, before, after func()) time.Duration {
			key++
			reader.tell("copy", key, 0)
			reader.hear()
			before()
			took := timed(func() { must(0, writer.Delete(t.Context(), key)) })
			reader.tell("read", key, 1)
			after()
			if got := reader.hear()[0]; got != "1" {
				t.Errorf("key %d gave row %s after its Delete had returned", key, got)
			}
			return took
		}
		nothing, reader := func() {}, spawn(t, role{Target: top.target})
		waits := make([]time.Duration, sized(10, 1000))
		for i := range waits {
			waits[i] = wait(reader, nothing, nothing)
		}
		slices.Sort(waits)
		within(t, "at p99", waits[len(waits)*99/100], 10*time.Millisecond)

		const bound = permitBound + 50*time.Millisecond // for its round trips and timers
		within(t, "for a paused process", wait(reader, func() { pause(reader.Process.Pid) }, func() {
			must(0, reader.Process.Signal(syscall.SIGCONT))
		}), bound)
		within(t, "for one on a silent link", wait(spawn(t, role{Target: relayed}), func() {
			for _, relay := range relays {
				relay.Hang()
			}
		}, nothing), bound)
	})
}

func TestHowSoonAnotherProcessDropsItsLocalCopyOnACluster(t *testing.T) {
	each(t, []string{"cluster"}, func(t *testing.T, top topology) {
		relayed, relays := top.relayed(t, top.servers)
		writer, key := newCache(t, top.patient(), rowOptions()), 0
		lag := func(reader *child, before, after func()) time.Duration {
			key++
			reader.tell("follow", key, 0)
			reader.hear()
			before()
			must(0, writer.Delete(t.Context(), key))
			after()
			deleted := time.Now()
			return timeIn(reader.hear()).Sub(deleted)
		}
		nothing, reader := func() {}, spawn(t, role{Target: top.target})
		lags := make([]time.Duration, sized(10, 1000))
		for i := range lags {
			lags[i] = lag(reader, nothing, nothing)
		}
		slices.Sort(lags)
		// The message may cross between nodes, which in Redis 7 now and then takes
		// tens of milliseconds. A client has no say in that.
		within(t, "at p99", lags[len(lags)*99/100], 60*time.Millisecond)

		within(t, "after a pause", lag(reader, func() { pause(reader.Process.Pid) }, func() {
			time.Sleep(sized(100*time.Millisecond, 3*time.Second))
			must(0, reader.Process.Signal(syscall.SIGCONT))
		}), 2*time.Second)
		within(t, "on a silent link", lag(spawn(t, role{Target: relayed}), func() {
			for _, relay := range relays {
				relay.Hang()
			}
		}, nothing), 2*time.Second)
	})
}
