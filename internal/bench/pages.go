package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

const (
	pageInstances = 4
	pageInterval  = time.Millisecond
	pageTurns     = 20 // how many turns each contender serves pages for
	readsPerPage  = 8
	pagesPerWrite = 20
	pageCacheSize = 100_000 // so that no contender evicts
)

// An instance stands for one process, with clients of its own.
type instance struct {
	get    getter
	delete func(ctx context.Context, id int64) error
}

type pageKind int

const (
	remote pageKind = iota // every read goes to Redis
	rivalLocal
	ourLocal
)

type pageContender struct {
	name string
	kind pageKind
	open func(*arena) instance
}

const byHandName = "Get, set and delete by hand"

func pageContenders() []pageContender {
	return []pageContender{
		{byHandName, remote, func(a *arena) instance { return openByHand(a, a.redis()) }},
		{clientSideName, rivalLocal, func(a *arena) instance { return openByHand(a, a.cachingRedis(pageCacheSize, false)) }},
		{clientSideName + ", refreshing", rivalLocal, func(a *arena) instance { return openByHand(a, a.cachingRedis(pageCacheSize, true)) }},
		{"rueidisaside", rivalLocal, func(a *arena) instance { return openRueidisAside(a, 0, true) }},
		{"bestby", remote, func(a *arena) instance { return openBestby(a, 0) }},
		{"bestby with Local", ourLocal, func(a *arena) instance { return openBestby(a, pageCacheSize) }},
	}
}

func openByHand(a *arena, client redis.UniversalClient) instance {
	return instance{overRedis(a, client, client.Get), func(ctx context.Context, id int64) error { return client.Del(ctx, a.key(id)).Err() }}
}

func openBestby(a *arena, localSize int) instance {
	c := loadingCache(a, localSize)
	return instance{c.Load, func(ctx context.Context, id int64) error { return c.Delete(ctx, id) }}
}

// A page reads its ids one after another. If it writes, it first changes the row of
// its first id, which another instance, the witness, then reads.
type page struct {
	ids               []int64
	instance, witness int
	writes            bool
}

// pagesOf starts the trace again if it is too short.
func pagesOf(trace []int64, n int) []page {
	pages := make([]page, n)
	for i := range pages {
		turn := i + i/pagesPerWrite // so that the instances take turns to write, too
		p := page{instance: turn % pageInstances, witness: (turn + 1) % pageInstances, writes: i%pagesPerWrite == 0}
		for j := range readsPerPage {
			p.ids = append(p.ids, trace[(i*readsPerPage+j)%len(trace)])
		}
		pages[i] = p
	}
	return pages
}

// A pageResult's times are means.
type pageResult struct {
	name           string
	page, delete   time.Duration
	pageAndDeletes time.Duration // a page with its share of the deletes
	pageAndWitness time.Duration // a page with its share of the witnesses' reads
	oldRows        int64
}

func comparePages(s settings, trace []int64) (results []pageResult) {
	pages, peerCodec := pagesOf(trace, max(1, int(pageTurns*s.turn/pageInterval))), fasterCodec(usualLines)
	fmt.Printf("\n%d pages, of which one in %d writes.\n\n", len(pages), pagesPerWrite)
	fmt.Println("| Contender | Mean page | One Delete | Old rows read | Page, with the reads after deletes |\n|---|--:|--:|--:|--:|")
	var ours pageResult
	rivals := map[string]pageResult{}
	for _, c := range pageContenders() {
		within(func(owner *scope) {
			r := c.run(owner, delayed(owner, startServer(owner, "redis")[0], time.Millisecond), peerCodec, pages)
			fmt.Printf("| %s | %s | %s | %d | %s |\n",
				c.name, milliseconds(r.page), milliseconds(r.delete), r.oldRows, milliseconds(r.pageAndWitness))
			results = append(results, r)
			switch c.kind {
			case ourLocal:
				ours = r
			case rivalLocal:
				rivals[c.name] = r
			}
		})
	}
	againstBest := func(of func(pageResult) time.Duration) string {
		var best string
		for name, r := range rivals {
			if best == "" || of(r) < of(rivals[best]) {
				best = name
			}
		}
		return fmt.Sprintf("**%.2f×** (%s)", of(rivals[best]).Seconds()/of(ours).Seconds(), best)
	}
	fmt.Printf("\nbestby with Local against the best client-side cache: %s. With the deletes added in: %s.\n",
		againstBest(func(r pageResult) time.Duration { return r.page }),
		againstBest(func(r pageResult) time.Duration { return r.pageAndDeletes }))
	return results
}

// A site is the instances of one contender, over one database.
type site struct {
	*arena
	instances []instance
	deleted   *versions // the latest for which a delete has returned
	oldRows   atomic.Int64
}

func (c pageContender) run(owner *scope, addrs []string, codec aside.Codec[product], pages []page) pageResult {
	s := &site{deleted: newVersions(), arena: &arena{
		scope: owner, database: database{lines: usualLines, versions: newVersions()},
		server: "redis", addrs: addrs, name: testserver.Namespace(), callers: 16, codec: codec,
	}}
	for range pageInstances {
		s.instances = append(s.instances, c.open(s.arena))
	}
	s.warm(pages)

	var reading, deleting, witnessing, writes atomic.Int64
	pace(len(pages), pageInterval, func(ctx context.Context, i int) {
		p := pages[i]
		if p.writes {
			writes.Add(1)
			deleting.Add(int64(s.write(ctx, p.instance, p.ids[0])))
			witnessing.Add(int64(timeOf(func() { s.read(ctx, p.witness, p.ids[0]) })))
		}
		reading.Add(int64(timeOf(func() {
			for _, id := range p.ids {
				s.read(ctx, p.instance, id)
			}
		})))
	})
	n := int64(len(pages))
	return pageResult{
		name:           c.name,
		page:           time.Duration(reading.Load() / n),
		delete:         time.Duration(deleting.Load() / writes.Load()),
		pageAndDeletes: time.Duration((reading.Load() + deleting.Load()) / n),
		pageAndWitness: time.Duration((reading.Load() + witnessing.Load()) / n),
		oldRows:        s.oldRows.Load(),
	}
}

// read counts a row as old if the delete for a later version had returned before the read began.
func (s *site) read(ctx context.Context, instance int, id int64) {
	least := s.deleted.of(id)
	p, err := s.instances[instance].get(ctx, id)
	verify(id, s.lines, &p, err)
	if p.Stock < least {
		s.oldRows.Add(1)
	}
}

// write changes a row, and returns how long it took to delete its key.
func (s *site) write(ctx context.Context, instance int, id int64) time.Duration {
	version := s.versions.next(id)
	took := timeOf(func() { check(s.instances[instance].delete(ctx, id)) })
	s.deleted.raise(id, version)
	return took
}

// warm has each instance read every key that it will need, three times. A client-side
// cache keeps what it reads and not what it loads, and another's load drops its copy.
func (s *site) warm(pages []page) {
	needs := make([][]int64, len(s.instances))
	for _, p := range pages {
		needs[p.instance] = append(needs[p.instance], p.ids...)
		if p.writes {
			needs[p.witness] = append(needs[p.witness], p.ids[0])
		}
	}
	for range 3 {
		time.Sleep(50 * time.Millisecond) // for subscriptions to stand, and invalidations to arrive
		var all sync.WaitGroup
		for instance, ids := range needs {
			ids = slices.Compact(slices.Sorted(slices.Values(ids)))
			for share := range slices.Chunk(ids, len(ids)/s.callers+1) {
				all.Go(func() {
					for _, id := range share {
						s.read(context.Background(), instance, id)
					}
				})
			}
		}
		all.Wait()
	}
}
