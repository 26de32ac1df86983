package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/codec"
	"github.com/bestby-go/bestby/internal/testserver"
)

// A result is how many times better bestby was than the best rival of a group.
type result struct {
	row, rival              string
	least, median, greatest float64
}

func compare(s settings) (results []result) {
	peerCodec, trace := fasterCodec(), readTrace(s.trace)
	fmt.Println("| Work | bestby | Best rival | Ratio (range) | Target |\n|---|---|---|---|---|")
	for _, r := range rows() {
		if s.only.MatchString(r.name) {
			within(func(owner *scope) { results = append(results, r.report(r.run(owner, s, peerCodec, trace))...) })
		}
	}
	if s.only.MatchString("Footprint") {
		within(func(owner *scope) { footprint(owner, s) })
	}
	return results
}

// startServer uses Redis 8, because go-zero's breaker opens against Redis 7.0.
func startServer(owner *scope, kind string) []string {
	switch kind {
	case "memory":
		return nil
	case "memcached":
		return []string{testserver.StartMemcached(owner, "-m", "4096").Addr}
	case "cluster":
		return testserver.Redis8.StartCluster(owner, false).Addrs()
	}
	return []string{testserver.Redis8.Start(owner).Addr}
}

func (r row) run(owner *scope, s settings, peerCodec aside.Codec[product], trace []int64) map[string][]sample {
	addrs := startServer(owner, r.server)
	if r.work == latency {
		relay := testserver.NewRelay(owner, addrs[0])
		relay.Delay(time.Millisecond)
		addrs = []string{relay.Addr}
	}
	contenders := []contender{r.ours}
	for _, g := range r.groups {
		contenders = append(contenders, g.rivals...)
	}
	contenders = slices.DeleteFunc(contenders, func(c contender) bool { return c.name != r.ours.name && !s.who.MatchString(c.name) })

	samples := map[string][]sample{}
	for round := range s.rounds {
		for i := range contenders {
			// Each turn has new clients, so that nobody pays for another's idle memory.
			within(func(turn *scope) {
				n := (i + round) % len(contenders)
				c, a := contenders[n], &arena{scope: turn, server: r.server, addrs: addrs, name: fmt.Sprint("c", n), callers: r.callers, codec: peerCodec}
				if r.work == misses || r.work == coldStart {
					a.name += fmt.Sprint("r", round)
				}
				samples[c.name] = append(samples[c.name], r.turn(a, c, s.turn, trace))
			})
		}
	}
	return samples
}

func (r row) turn(a *arena, c contender, length time.Duration, trace []int64) (s sample) {
	instances := []getter{c.open(a)}
	read := func(c *caller, instance int, id int64) {
		p, err := instances[instance](c.ctx, id)
		verify(id, &p, err)
	}
	var next atomic.Int64
	inOrder := func(n int, f func(*caller, int64)) func(*caller) {
		return func(c *caller) {
			if i := next.Add(1) - 1; i < int64(n) {
				f(c, i)
			} else {
				c.finished = true
			}
		}
	}
	op := func(c *caller) { read(c, 0, c.random.Int64N(keyCount)) }

	switch r.work {
	case coldStart:
		a.queryTime, instances = time.Millisecond, append(instances, c.open(a), c.open(a), c.open(a))
		s = measure(r.callers, time.Hour, inOrder(len(trace), func(c *caller, i int64) { read(c, int(i%4), trace[i]) }))
		s.loads = a.loads.Load()
		return s
	case misses:
		op = func(c *caller) { read(c, 0, next.Add(1)) }
	default:
		time.Sleep(10 * time.Millisecond) // for subscriptions to stand
		// Twice, since a client-side cache keeps what it reads and not what it loads.
		measure(max(16, r.callers), time.Hour, inOrder(2*keyCount, func(c *caller, i int64) { read(c, 0, i%keyCount) }))
	}
	measure(r.callers, length/8, op) // opens connections
	if before := a.loads.Load(); r.work != misses {
		defer func() {
			if loads := a.loads.Load() - before; loads > 0 {
				check(fmt.Errorf("%s: %s loaded %d times", r.name, c.name, loads))
			}
		}()
	}
	if r.work == latency {
		return measure(r.callers, 2*length, func(c *caller) { c.timed(op) })
	}
	return measure(r.callers, length, op)
}

func (r row) report(samples map[string][]sample) (results []result) {
	score := func(name string, round int) float64 {
		if r.work == latency {
			return 1 / samples[name][round].p99.Seconds()
		}
		return samples[name][round].rate
	}
	median := func(name string) float64 {
		if samples[name] == nil {
			return 0
		}
		_, m, _ := spread(len(samples[name]), func(round int) float64 { return score(name, round) })
		return m
	}
	describe := func(name string) string {
		switch r.work {
		case latency:
			return fmt.Sprintf("%.1f ms", 1000/median(name))
		case coldStart:
			return fmt.Sprintf("%.0fk/s, %d loads", median(name)/1000, samples[name][0].loads)
		}
		return fmt.Sprintf("%.1fk/s", median(name)/1000)
	}
	for _, g := range r.groups {
		rival := slices.MaxFunc(g.rivals, func(a, b contender) int { return cmp.Compare(median(a.name), median(b.name)) }).name
		if samples[rival] == nil {
			continue
		}
		res := result{row: r.name, rival: rival}
		res.least, res.median, res.greatest = spread(len(samples[rival]), func(round int) float64 { return score(r.ours.name, round) / score(rival, round) })
		target := ""
		if g.target > 0 {
			target = fmt.Sprintf("%.2g×%s", g.target, map[bool]string{true: ", missed"}[res.median < g.target])
		}
		fmt.Printf("| %s | %s | %s, %s | **%.2f×** (%.2f–%.2f) | %s |\n", r.name, describe(r.ours.name), rival, describe(rival), res.median, res.least, res.greatest, target)
		results = append(results, res)
	}
	if results == nil {
		fmt.Printf("| %s | %s | | | |\n", r.name, describe(r.ours.name))
	}
	return results
}

func readTrace(path string) (ids []int64) {
	if path == "" {
		for popular := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.05, 10, 50_000); len(ids) < 75_000; {
			ids = append(ids, int64(popular.Uint64()))
		}
		return ids
	}
	for field := range bytes.FieldsSeq(must(os.ReadFile(path))) {
		ids = append(ids, must(strconv.ParseInt(string(field), 10, 64)))
	}
	return ids
}

// footprint prints what a hit allocates, and what an entry takes.
func footprint(owner *scope, s settings) {
	cbor := must(codec.NewCBOR[product](must(codec.New(reflect.TypeFor[product](), true))))
	payload := must(cbor.Marshal(productOf(1)))
	decoding := measure(1, s.turn/8, func(*caller) { must(cbor.Unmarshal(payload)) }).allocations
	fmt.Println()
	for _, server := range []string{"redis", "memcached"} {
		a := &arena{scope: owner, server: server, addrs: startServer(owner, server), name: "c"}
		hit := row{work: hits, callers: 64}.turn(a, bestby(0), s.turn, nil)
		stored := make([]backend.Result, 1)
		a.backend().Get(context.Background(), []string{"bb:c:1"}, stored)
		fmt.Printf("On %s, a hit under load makes %.1f allocations beyond the %.0f of decoding, and an entry is %d bytes longer than its %d-byte payload.\n",
			server, hit.allocations-decoding, decoding, len(stored[0].Value)-len(payload), len(payload))
	}
}
