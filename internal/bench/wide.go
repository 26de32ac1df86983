package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

// A shape is one variation of the wide run.
type shape struct {
	name                 string
	size, callers, batch int
	tagged, zipf         bool
	neighbour            int // the size of values that other callers read meanwhile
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
	add("Get hit, Get miss, Store.Get, Store.Set, Store.Update", append(append(sizes, tagged), crowds...)...)
	add("Get hit, Store.Update", shape{name: "64 callers, Zipf", size: 16, callers: 64, zipf: true})
	add("Get hit", shape{name: "16 B, beside 900 KB reads", size: 16, callers: 1, neighbour: 900e3})
	for _, batch := range []int{1, 100, 1000, 10_000} {
		add("GetMany hit, GetMany miss, Delete", shape{name: fmt.Sprint("batch of ", batch), size: 16, callers: 1, batch: batch})
	}
	add("GetMany hit, GetMany miss", shape{name: "batch of 10000, tagged", size: 16, callers: 1, batch: 10_000, tagged: true})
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

// A fixture is a Cache and a Store, both filled with values that do not compress.
type fixture struct {
	shape
	cache *aside.Cache[int64, []byte]
	store *aside.Store[int64, []byte]
	value []byte
	keys  int64
	fresh atomic.Int64
}

func newFixture(a *arena, s shape, operation string) *fixture {
	f := &fixture{shape: s, value: make([]byte, s.size), keys: int64(min(max(keyCount, s.batch), 20e6/s.size))}
	must(rand.NewChaCha8([32]byte{}).Read(f.value))
	f.fresh.Store(f.keys)
	cacheOptions, storeOptions := aside.CacheOptions[int64, []byte]{}, aside.StoreOptions[int64, []byte]{Name: a.name, TTL: ttl.Session()}
	if s.tagged {
		cacheOptions.Tags = func(id int64) []string { return []string{fmt.Sprint(id % 100)} }
		storeOptions.Tags = func(id int64, _ []byte) []string { return cacheOptions.Tags(id) }
	}
	f.cache, f.store = newCache(a, cacheOptions), must(aside.NewStore(a.backend(), storeOptions))
	var next atomic.Int64
	measure(32, time.Hour, func(c *caller) {
		switch id := next.Add(1) - 1; {
		case id >= f.keys:
			c.finished = true
		case strings.HasPrefix(operation, "Store"):
			check(f.store.Set(c.ctx, id, f.value))
		default:
			f.verify(f.cache.Get(c.ctx, id, f.load))
		}
	})
	return f
}

func (f *fixture) load(context.Context, int64) ([]byte, error) { return f.value, nil }

func (f *fixture) verify(value []byte, err error) {
	if err != nil || !bytes.Equal(value, f.value) {
		check(fmt.Errorf("a wrong answer: %w", err))
	}
}

func (f *fixture) pick(c *caller) int64 {
	if f.zipf {
		return int64(rand.NewZipf(c.random, 1.1, 1, uint64(f.keys-1)).Uint64())
	}
	return c.random.Int64N(f.keys)
}

func (f *fixture) ids(from int64) []int64 {
	ids := make([]int64, f.batch)
	for i := range ids {
		ids[i] = from + int64(i)
	}
	return ids
}

func (f *fixture) getMany(c *caller, from int64) {
	ids := f.ids(from)
	values := must(f.cache.GetMany(c.ctx, ids, func(_ context.Context, ids []int64) (map[int64][]byte, error) {
		rows := make(map[int64][]byte, len(ids))
		for _, id := range ids {
			rows[id] = f.value
		}
		return rows, nil
	}))
	for _, id := range ids {
		f.verify(values[id], nil)
	}
}

func (f *fixture) added(c *caller) int64 {
	id := f.fresh.Add(1)
	check(f.store.Add(c.ctx, id, f.value))
	return id
}

func (f *fixture) operations() map[string]func(*caller) {
	return map[string]func(*caller){
		"Get hit":      func(c *caller) { f.verify(f.cache.Get(c.ctx, f.pick(c), f.load)) },
		"Get miss":     func(c *caller) { f.verify(f.cache.Get(c.ctx, f.fresh.Add(1), f.load)) },
		"GetMany hit":  func(c *caller) { f.getMany(c, 0) },
		"GetMany miss": func(c *caller) { f.getMany(c, f.fresh.Add(int64(f.batch))) },
		"Peek":         func(c *caller) { f.verify(f.cache.Peek(c.ctx, f.pick(c))) },
		"Delete":       func(c *caller) { check(f.cache.Delete(c.ctx, f.ids(f.pick(c))...)) },
		"DeleteTag":    func(c *caller) { check(f.cache.DeleteTag(c.ctx, fmt.Sprint(f.pick(c)))) },
		"Write": func(c *caller) {
			check(aside.Write(c.ctx, func(ctx context.Context) error { return f.cache.Delete(ctx, f.pick(c)) }))
		},
		"Store.Get":     func(c *caller) { f.verify(f.store.Get(c.ctx, f.pick(c))) },
		"Store.Set":     func(c *caller) { check(f.store.Set(c.ctx, f.pick(c), f.value)) },
		"Store.Replace": func(c *caller) { check(f.store.Replace(c.ctx, f.pick(c), f.value)) },
		"Store.Update": func(c *caller) {
			f.verify(f.store.Update(c.ctx, f.pick(c), func(v []byte) ([]byte, error) { return v, nil }))
		},
		"Store.Deadline":   func(c *caller) { must(f.store.Deadline(c.ctx, f.pick(c))) },
		"Store.Expire":     func(c *caller) { check(f.store.Expire(c.ctx, f.pick(c), ttl.Session())) },
		"Store.Add+Take":   func(c *caller) { f.verify(f.store.Take(c.ctx, f.added(c))) },
		"Store.Add+Rename": func(c *caller) { check(f.store.Rename(c.ctx, f.added(c), f.fresh.Add(1))) },
		"Store.Delete":     func(c *caller) { check(f.store.Delete(c.ctx, f.pick(c))) },
		"Store.DeleteTag":  func(c *caller) { check(f.store.DeleteTag(c.ctx, fmt.Sprint(f.pick(c)))) },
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
