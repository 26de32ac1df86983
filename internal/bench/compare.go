package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/codec"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func compare(s settings) {
	chosen := slices.DeleteFunc(rows(), func(r row) bool { return !s.only.MatchString(r.name) })
	trace, peerCodecs := readTrace(s.trace), map[int]aside.Codec[product]{}
	for _, r := range chosen {
		if lines := r.lineCount(); peerCodecs[lines] == nil {
			peerCodecs[lines] = fasterCodec(lines)
		}
	}
	if len(chosen) > 0 {
		s.printLine("Work", "bestby", "Best rival", "Ratio (range)", "Target")
		s.printLine("---", "---", "---", "---", "---")
	}
	for _, r := range chosen {
		r.ours = matching(r.ours, s.ours)
		if len(r.ours) == 0 {
			continue
		}
		within(func(owner *scope) {
			samples := r.run(owner, s, peerCodecs[r.lineCount()], trace)
			for _, ours := range r.ours {
				r.report(s, ours.name, samples)
			}
		})
	}
	if s.only.MatchString("Footprint") {
		within(func(owner *scope) { footprint(owner, s) })
	}
	if s.only.MatchString("Pages") {
		results := comparePages(s, trace)
		if s.chart != "" {
			check(os.WriteFile(s.chart, drawChart(results), 0o644))
		}
	}
	if s.only.MatchString("Races") {
		compareRaces()
	}
	if s.only.MatchString("Deletes") {
		timeWriters(s.turn, deleteCases())
	}
	if s.only.MatchString("Listeners") {
		timeWriters(s.turn, listenerCases())
	}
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

// delayed returns an address of the server at which each round trip takes longer.
func delayed(owner *scope, addr string, by time.Duration) []string {
	relay := testserver.NewRelay(owner, addr)
	relay.Delay(by)
	return []string{relay.Addr}
}

func matching(all []contender, pattern *regexp.Regexp) []contender {
	return slices.DeleteFunc(slices.Clone(all), func(c contender) bool { return !pattern.MatchString(c.name) })
}

func (r row) lineCount() int { return cmp.Or(r.lines, usualLines) }

func (r row) keyCount() int64 { return cmp.Or(r.keys, keyCount) }

func (r row) database() database {
	var connections chan struct{}
	if r.connections > 0 {
		connections = make(chan struct{}, r.connections)
	}
	return database{lines: r.lineCount(), queryTime: r.queryTime, connections: connections}
}

func (r row) run(owner *scope, s settings, peerCodec aside.Codec[product], trace []int64) map[string][]sample {
	addrs := startServer(owner, r.server)
	if r.network > 0 {
		addrs = delayed(owner, addrs[0], r.network)
	}
	contenders := slices.Clone(r.ours)
	for _, g := range r.groups {
		contenders = append(contenders, matching(g.rivals, s.who)...)
	}

	samples := map[string][]sample{}
	for round := range s.rounds {
		for i := range contenders {
			// Each turn has new clients, so that nobody pays for another's idle memory.
			within(func(turn *scope) {
				n := (i + round) % len(contenders)
				c, a := contenders[n], &arena{scope: turn, database: r.database(), server: r.server, addrs: addrs, name: fmt.Sprint("c", n), callers: r.callers, codec: peerCodec}
				if r.work == misses || r.work == coldStart {
					a.name += fmt.Sprint("r", round)
				}
				a.filled = round > 0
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
		verify(id, a.lines, &p, err)
	}
	var next atomic.Int64
	inOrder := func(n int64, f func(*caller, int64)) func(*caller) {
		next.Store(0)
		return func(c *caller) {
			if i := next.Add(1) - 1; i < n {
				f(c, i)
			} else {
				c.finished = true
			}
		}
	}
	keys := r.keyCount()
	op := func(c *caller) { read(c, 0, c.random.Int64N(keys)) }

	switch r.work {
	case coldStart:
		instances = append(instances, c.open(a), c.open(a), c.open(a))
		s = measure(r.callers, time.Hour, inOrder(int64(len(trace)), func(c *caller, i int64) { read(c, int(i%4), trace[i]) }))
		s.queries = a.queries.Load()
		return s
	case misses:
		op = func(c *caller) { read(c, 0, next.Add(1)) }
	default:
		time.Sleep(10 * time.Millisecond) // for subscriptions to stand
		readFirst := func(n int64) {
			measure(max(64, r.callers), time.Hour, inOrder(n, func(c *caller, id int64) { read(c, 0, id) }))
		}
		if !a.filled {
			readFirst(keys)
		}
		// A client-side cache keeps what it reads, and not what it loads. Each turn's is new.
		readFirst(min(keys, warmKeys))
		if keys <= warmKeys && a.filled {
			readFirst(keys) // as often as in the first round
		}
	}
	measure(r.callers, length/8, op) // opens connections
	if before := a.queries.Load(); r.work != misses {
		defer func() {
			if loads := a.queries.Load() - before; loads > 0 {
				check(fmt.Errorf("%s: %s loaded %d times", r.name, c.name, loads))
			}
		}()
	}
	if r.work == latency {
		return measure(r.callers, 2*length, func(c *caller) { c.timed(op) })
	}
	return measure(r.callers, length, op)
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
	payload := must(cbor.Marshal(productOf(1, usualLines)))
	decoding := measure(1, s.turn/8, func(*caller) { must(cbor.Unmarshal(payload)) }).allocations
	fmt.Println()
	for _, server := range []string{"redis", "memcached"} {
		a := &arena{scope: owner, database: database{lines: usualLines}, server: server, addrs: startServer(owner, server), name: "c"}
		hit := row{work: hits, callers: 64}.turn(a, bestbyGet(0), s.turn, nil)
		stored := make([]backend.Result, 1)
		a.backend().Get(context.Background(), []string{"bb:c:1"}, stored)
		fmt.Printf("On %s, a hit under load makes %.1f allocations (decoding alone makes %.0f), and an entry is %d bytes longer than its %d-byte payload.\n",
			server, hit.allocations, decoding, len(stored[0].Value)-len(payload), len(payload))
	}
}
