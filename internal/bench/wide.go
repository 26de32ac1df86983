package main

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"
)

// A shape is one variation of the wide run.
type shape struct {
	name                 string
	size, callers, batch int
	tagged, zipf         bool
	lateTags             bool // from TagsFor
	dependencies         int  // entries of another Cache that each load reads
	neighbour            int  // the size of values that other callers read meanwhile
}

func (s shape) String() string { return s.name }

type wideCase struct {
	operation string
	shape
}

func wideCases() (cases []wideCase) {
	add := func(operations string, shapes ...shape) {
		for operation := range strings.SplitSeq(operations, ", ") {
			for _, s := range shapes {
				cases = append(cases, wideCase{operation, s})
			}
		}
	}
	small, tagged := shape{name: "16 B", size: 16, callers: 1}, shape{name: "16 B, tagged", size: 16, callers: 1, tagged: true}
	sizes := []shape{small, {name: "4 KB", size: 4e3, callers: 1}, {name: "100 KB", size: 100e3, callers: 1}, {name: "900 KB", size: 900e3, callers: 1}}
	crowds := []shape{
		{name: "64 callers", size: 16, callers: 64}, {name: "64 callers, tagged", size: 16, callers: 64, tagged: true},
		{name: "10,000 callers", size: 16, callers: 10_000},
	}
	add("Get hit, Get miss, Load hit, Load miss, Store.Get, Store.Set, Store.Update, Store.Upsert, Store.Upsert new", append(append(sizes, tagged), crowds...)...)
	add("Load hit, Load miss",
		shape{name: "16 B, 20 dependencies", size: 16, callers: 1, dependencies: 20},
		shape{name: "64 callers, 20 dependencies", size: 16, callers: 64, dependencies: 20},
		shape{name: "16 B, TagsFor", size: 16, callers: 1, lateTags: true},
		shape{name: "64 callers, TagsFor", size: 16, callers: 64, lateTags: true})
	add("Load miss through a BatchLoader", small, crowds[0], crowds[2])
	add("Get hit, Load hit, Store.Update, Store.Upsert", shape{name: "64 callers, Zipf", size: 16, callers: 64, zipf: true})
	add("Get hit", shape{name: "16 B, beside 900 KB reads", size: 16, callers: 1, neighbour: 900e3})
	for _, batch := range []int{1, 100, 1000, 10_000} {
		add("GetMany hit, GetMany miss, LoadMany hit, LoadMany miss, Delete", shape{name: fmt.Sprint("batch of ", batch), size: 16, callers: 1, batch: batch})
	}
	add("GetMany hit, GetMany miss, LoadMany hit, LoadMany miss", shape{name: "batch of 10000, tagged", size: 16, callers: 1, batch: 10_000, tagged: true})
	add("Peek, DeleteTag, Write, Store.Replace, Store.Deadline, Store.Expire, Store.Add+Take, Store.Add+Rename, Store.Delete, Store.DeleteTag", small, crowds[1])
	return cases
}

func goWide(s settings) {
	fmt.Println("Microseconds for each key: the time of a turn, divided by its keys.\n\n| Operation | Shape | memory | Redis | memcached |\n|---|---|--:|--:|--:|")
	for _, w := range wideCases() {
		if !s.only.MatchString(fmt.Sprint(w.operation, " ", w.shape)) {
			continue
		}
		fmt.Printf("| %s | %s |", w.operation, w.shape)
		for _, server := range []string{"memory", "redis", "memcached"} {
			within(func(owner *scope) {
				if s.who.MatchString(server) {
					a := &arena{scope: owner, server: server, addrs: startServer(owner, server), name: "wide"}
					fmt.Printf(" %.1f |", 1e6/w.run(a, s.turn).rate/float64(max(1, w.batch)))
				}
			})
		}
		fmt.Println()
	}
}

func (w wideCase) run(a *arena, turn time.Duration) sample {
	if w.neighbour > 0 {
		a.sharedBackend = a.backend()
		large := newFixture(&arena{scope: a.scope, sharedBackend: a.sharedBackend, name: "large"}, shape{size: w.neighbour}, w.operation)
		var stop atomic.Bool
		stopped := make(chan sample)
		go func() {
			stopped <- measure(1, time.Hour, func(c *caller) {
				large.verify(large.cache.Get(c.ctx, large.pick(c), large.load))
				c.finished = stop.Load()
			})
		}()
		defer func() {
			stop.Store(true)
			<-stopped
		}()
	}
	f := newFixture(a, w.shape, w.operation)
	loads := f.cache.Stats().Loads
	s := measure(w.callers, turn, f.operations()[w.operation])
	if stats := f.cache.Stats(); stats.BackendErrors > 0 || strings.HasSuffix(w.operation, "hit") && stats.Loads != loads {
		check(fmt.Errorf("load was taken for an outage: %+v", stats))
	}
	return s
}
