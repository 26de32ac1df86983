package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// A writerCase times what one instance's invalidations cost, 1 ms from Redis.
type writerCase struct {
	name      string
	listeners int           // other instances with Local
	caches    int           // with Local, in each instance and in the writer's own
	writeKeys int           // if set, each call is a Write of this many keys, and not a Delete
	interval  time.Duration // between the starts of calls; 0 means one after another
}

func deleteCases() []writerCase {
	return []writerCase{
		{name: "Delete, without Local"},
		{name: "Delete", caches: 1},
		{name: "Delete", caches: 1, listeners: 3},
		{name: "Delete", caches: 1, listeners: 31},
	}
}

func listenerCases() []writerCase {
	return []writerCase{
		{name: "Write of 10,000 keys, without Local", writeKeys: 10_000},
		{name: "Write of 10,000 keys", caches: 1, writeKeys: 10_000},
		{name: "Write of 10,000 keys", caches: 1, listeners: 3, writeKeys: 10_000},
		{name: "1,000 deletes a second", caches: 1, listeners: 3, interval: time.Millisecond},
		{name: "1,000 deletes a second", caches: 1, listeners: 31, interval: time.Millisecond},
		{name: "Delete", caches: 1, listeners: 200},
		{name: "Delete, 20 Caches in each instance", caches: 20, listeners: 3},
	}
}

type writerResult struct {
	sample
	roundTrip    time.Duration // the median PING, before any instance starts
	idleCommands float64       // a second, with those that scripts run
	failed       int64
	dropped      int // tiers that lost a copy which nobody deleted, and so may not have been waited for
}

func timeWriters(turn time.Duration, cases []writerCase) {
	fmt.Println("\n| Work | Other listeners | Calls a second | Median | p99 | Round trip | In round trips (median, p99) | Failed calls | Tiers dropped | Idle commands a second |\n" +
		"|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|")
	for _, w := range cases {
		within(func(owner *scope) {
			r := w.run(owner, turn)
			fmt.Printf("| %s | %d | %.0f | %s | %s | %s | %.1f, %.1f | %d | %d | %.0f |\n",
				w.name, w.listeners, r.rate, milliseconds(r.median), milliseconds(r.p99), milliseconds(r.roundTrip),
				r.median.Seconds()/r.roundTrip.Seconds(), r.p99.Seconds()/r.roundTrip.Seconds(), r.failed, r.dropped, r.idleCommands)
		})
	}
}

func (w writerCase) run(owner *scope, turn time.Duration) (r writerResult) {
	server := startServer(owner, "redis")[0]
	link := &arena{scope: owner, server: "redis", addrs: delayed(owner, server, time.Millisecond)}
	client := link.redis()
	ping := func(c *caller) { check(client.Ping(c.ctx).Err()) }
	measure(1, 0, ping) // opens the connection
	r.roundTrip = measure(1, turn, func(c *caller) { c.timed(ping) }).median

	writer, tiers := w.open(link)
	testserver.Eventually(owner, "every local tier serves", func() bool { return withoutCopy(tiers) == 0 })
	r.idleCommands = commandRate(testserver.Client(owner, server), 5*turn)

	var last, failed atomic.Int64
	invalidate := func(ctx context.Context) {
		var err error
		if w.writeKeys > 0 {
			err = aside.Write(ctx, func(ctx context.Context) error { return writer.Delete(ctx, idsFrom(1, w.writeKeys)...) })
		} else {
			err = writer.Delete(ctx, last.Add(1))
		}
		if err != nil {
			failed.Add(1)
		}
	}
	invalidate(context.Background()) // loads the scripts
	if length := 10 * turn; w.interval > 0 {
		r.sample = pace(int(length/w.interval), w.interval, func(ctx context.Context, _ int) { invalidate(ctx) })
	} else {
		r.sample = measure(1, length, func(c *caller) { c.timed(func(c *caller) { invalidate(c.ctx) }) })
	}
	r.failed, r.dropped = failed.Load(), withoutCopy(tiers)
	return r
}

// open starts the instances. It returns the writer's Cache, and every Cache with Local.
func (w writerCase) open(link *arena) (writer *productCache, tiers []*productCache) {
	open := func(b backend.Backend, n, localSize int) *productCache {
		return loadingCache(&arena{scope: link.scope, database: database{lines: usualLines}, sharedBackend: b, name: fmt.Sprint("c", n)}, localSize)
	}
	if w.caches == 0 {
		return open(link.backend(), 0, 0), nil
	}
	for range 1 + w.listeners {
		b := link.backend()
		for n := range w.caches {
			tiers = append(tiers, open(b, n, keyCount))
		}
		time.Sleep(5 * time.Millisecond) // hundreds that connect at once would starve each other
	}
	return tiers[0], tiers
}

// withoutCopy reads product 0, which nobody deletes, and counts the Caches that had no local copy.
func withoutCopy(caches []*productCache) (n int) {
	for _, c := range caches {
		before := c.Stats().LocalHits
		must(c.Load(context.Background(), 0))
		if c.Stats().LocalHits == before {
			n++
		}
	}
	return n
}

// commandRate returns how many commands a second the server runs for other clients.
func commandRate(client *redis.Client, over time.Duration) float64 {
	total := func() float64 {
		stats := must(client.InfoMap(context.Background(), "stats").Result())
		return must(strconv.ParseFloat(stats["Stats"]["total_commands_processed"], 64))
	}
	before, start := total(), time.Now()
	time.Sleep(over)
	return (total() - before - 1) / time.Since(start).Seconds() // less the first INFO
}
