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

// A fixture is a Cache and a Store, both filled with values that do not compress.
type fixture struct {
	shape
	cache *aside.Cache[int64, []byte]
	parts *aside.Cache[int64, []byte] // what cache depends on, if anything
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
	if s.lateTags {
		cacheOptions.TagsFor = func(id int64, _ []byte) []string { return []string{fmt.Sprint(id % 100)} }
	}
	if s.dependencies > 0 {
		a.sharedBackend = a.backend()
		f.parts = newCache(&arena{scope: a.scope, sharedBackend: a.sharedBackend, name: "parts"}, aside.CacheOptions[int64, []byte]{BatchLoader: f.loadMany})
	}
	read := func(ctx context.Context, id int64) ([]byte, error) { return f.cache.Load(ctx, id) }
	switch {
	case strings.HasPrefix(operation, "LoadMany"), strings.HasSuffix(operation, "BatchLoader"):
		cacheOptions.BatchLoader = f.loadMany
	case strings.HasPrefix(operation, "Load"):
		cacheOptions.Loader = f.load
	default:
		read = func(ctx context.Context, id int64) ([]byte, error) { return f.cache.Get(ctx, id, f.load) }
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
			f.verify(read(c.ctx, id))
		}
	})
	return f
}

func (f *fixture) load(ctx context.Context, id int64) ([]byte, error) {
	if f.parts == nil {
		return f.value, nil
	}
	_, err := f.parts.LoadMany(ctx, idsFrom(id%f.keys, f.dependencies))
	return f.value, err
}

func (f *fixture) loadMany(_ context.Context, ids []int64) (map[int64][]byte, error) {
	rows := make(map[int64][]byte, len(ids))
	for _, id := range ids {
		rows[id] = f.value
	}
	return rows, nil
}

func (f *fixture) upsert([]byte, bool) ([]byte, error) { return f.value, nil }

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

func idsFrom(from int64, n int) []int64 {
	ids := make([]int64, n)
	for i := range ids {
		ids[i] = from + int64(i)
	}
	return ids
}

func (f *fixture) getMany(ctx context.Context, ids []int64) (map[int64][]byte, error) {
	return f.cache.GetMany(ctx, ids, f.loadMany)
}

func (f *fixture) readBatch(c *caller, from int64, read func(context.Context, []int64) (map[int64][]byte, error)) {
	ids := idsFrom(from, f.batch)
	values := must(read(c.ctx, ids))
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
	loadMiss := func(c *caller) { f.verify(f.cache.Load(c.ctx, f.fresh.Add(1))) }
	return map[string]func(*caller){
		"Load miss through a BatchLoader": loadMiss,

		"Load hit":      func(c *caller) { f.verify(f.cache.Load(c.ctx, f.pick(c))) },
		"Load miss":     loadMiss,
		"LoadMany hit":  func(c *caller) { f.readBatch(c, 0, f.cache.LoadMany) },
		"LoadMany miss": func(c *caller) { f.readBatch(c, f.fresh.Add(int64(f.batch)), f.cache.LoadMany) },
		"Get hit":       func(c *caller) { f.verify(f.cache.Get(c.ctx, f.pick(c), f.load)) },
		"Get miss":      func(c *caller) { f.verify(f.cache.Get(c.ctx, f.fresh.Add(1), f.load)) },
		"GetMany hit":   func(c *caller) { f.readBatch(c, 0, f.getMany) },
		"GetMany miss":  func(c *caller) { f.readBatch(c, f.fresh.Add(int64(f.batch)), f.getMany) },
		"Peek":          func(c *caller) { f.verify(f.cache.Peek(c.ctx, f.pick(c))) },
		"Delete":        func(c *caller) { check(f.cache.Delete(c.ctx, idsFrom(f.pick(c), f.batch)...)) },
		"DeleteTag":     func(c *caller) { check(f.cache.DeleteTag(c.ctx, fmt.Sprint(f.pick(c)))) },
		"Write": func(c *caller) {
			check(aside.Write(c.ctx, func(ctx context.Context) error { return f.cache.Delete(ctx, f.pick(c)) }))
		},
		"Store.Get":     func(c *caller) { f.verify(f.store.Get(c.ctx, f.pick(c))) },
		"Store.Set":     func(c *caller) { check(f.store.Set(c.ctx, f.pick(c), f.value)) },
		"Store.Replace": func(c *caller) { check(f.store.Replace(c.ctx, f.pick(c), f.value)) },
		"Store.Update": func(c *caller) {
			f.verify(f.store.Update(c.ctx, f.pick(c), func(v []byte) ([]byte, error) { return v, nil }))
		},
		"Store.Upsert":     func(c *caller) { f.verify(f.store.Upsert(c.ctx, f.pick(c), f.upsert)) },
		"Store.Upsert new": func(c *caller) { f.verify(f.store.Upsert(c.ctx, f.fresh.Add(1), f.upsert)) },
		"Store.Deadline":   func(c *caller) { must(f.store.Deadline(c.ctx, f.pick(c))) },
		"Store.Expire":     func(c *caller) { check(f.store.Expire(c.ctx, f.pick(c), ttl.Session())) },
		"Store.Add+Take":   func(c *caller) { f.verify(f.store.Take(c.ctx, f.added(c))) },
		"Store.Add+Rename": func(c *caller) { check(f.store.Rename(c.ctx, f.added(c), f.fresh.Add(1))) },
		"Store.Delete":     func(c *caller) { check(f.store.Delete(c.ctx, f.pick(c))) },
		"Store.DeleteTag":  func(c *caller) { check(f.store.DeleteTag(c.ctx, fmt.Sprint(f.pick(c)))) },
	}
}
