package main

import (
	"fmt"
	"slices"
	"time"
)

const (
	keyCount   = 5000
	manyKeys   = 300_000 // too many to keep decoded
	warmKeys   = 50_000  // the most that a turn reads before it is timed
	usualLines = 2
)

type work int

const (
	hits work = iota
	misses
	latency
	coldStart
)

// A row is one workload. Each of ours is compared with the best of each group of rivals.
type row struct {
	name    string
	server  string
	work    work
	callers int
	ours    []contender
	groups  []group

	keys        int64         // that hits are spread over; 0 means keyCount
	lines       int           // of each product; 0 means usualLines
	network     time.Duration // added to each round trip
	queryTime   time.Duration
	connections int // to the database; 0 means no limit
}

type group struct {
	target     float64 // 0 if there is none
	queryShare float64 // the target for our queries over the rival's; 0 if there is none
	rivals     []contender
}

func against(target float64, rivals ...contender) group {
	return group{target: target, rivals: rivals}
}

func bestLibrary(target float64) group { return against(target, libraries(false)...) }

// newRow can time both Get and Load; -ours chooses.
func newRow(name, server string, w work, callers int, groups ...group) row {
	return row{
		name: name + ", " + callersText(callers), server: server, work: w, callers: callers,
		ours: []contender{bestbyGet(0), bestbyLoad(0)}, groups: groups,
	}
}

func (r row) by(ours ...contender) row {
	r.ours = ours
	return r
}

func rows() []row { return slices.Concat(hitRows(), missRows(), coldRows(), latencyRows()) }

func hitRows() []row {
	many := newRow("Redis hits over 300,000 keys", "redis", hits, 64, bestLibrary(1.9))
	many.keys = manyKeys
	large := func(callers int, target float64) row {
		r := newRow("Redis hits of 100 lines", "redis", hits, callers, bestLibrary(target))
		r.lines = 100
		return r
	}
	local := func(callers int) row {
		r := newRow("Local hits", "redis", hits, callers, against(10, rueidisAside(0, true), clientSideRedis(2*keyCount)), against(1.2, sturdy()))
		return r.by(bestbyGet(2*keyCount), bestbyLoad(2*keyCount))
	}
	return []row{
		newRow("Redis hits", "redis", hits, 64, bestLibrary(2.7), against(1.3, autoPipeline()), against(0, plainRedis())),
		newRow("Redis hits", "redis", hits, 512, bestLibrary(3), against(0, autoPipeline())),
		many,
		large(1, 1.8),
		large(64, 4),
		newRow("Redis hits", "redis", hits, 1, against(0.9, plainRedis())),
		newRow("memcached hits", "memcached", hits, 1, against(0.9, plainMemcached())),
		newRow("memcached hits", "memcached", hits, 64, against(4, plainMemcached())),
		newRow("memcached hits", "memcached", hits, 512, against(5, plainMemcached())),
		newRow("Cluster hits", "cluster", hits, 64, bestLibrary(2)),
		local(1),
		local(8),
		newRow("Batches of 100 hits", "redis", hits, 1, against(0.9, mget())).by(bestbyGetMany(), bestbyLoadMany()),
		newRow("Session reads", "redis", hits, 64, against(2, getEx())).by(bestbySessions()),
	}
}

func missRows() []row {
	distant := func(name, server string, unfenced ...contender) row {
		r := newRow(name+" misses with 1 ms of network and a 2 ms query", server, misses, 16, against(0.9, unfenced...))
		r.network, r.queryTime = time.Millisecond, 2*time.Millisecond
		return r
	}
	return []row{
		newRow("Redis misses", "redis", misses, 64, bestLibrary(1.4), against(0, autoPipeline(), plainRedis())),
		newRow("Redis misses", "redis", misses, 1, bestLibrary(0)),
		newRow("memcached misses", "memcached", misses, 64, against(0.6, plainMemcached())),
		newRow("Cluster misses", "cluster", misses, 64, bestLibrary(1)),
		distant("Redis", "redis", plainRedis(), autoPipeline()),
		distant("memcached", "memcached", plainMemcached()),
	}
}

func coldRows() []row {
	unlimited := newRow("Cold start, 4 instances", "redis", coldStart, 64, against(1.5, libraries(true)...))
	unlimited.queryTime = time.Millisecond
	pooled := newRow("Cold start on 8 connections, 4 instances", "redis", coldStart, 64,
		group{target: 2, queryShare: 0.25, rivals: libraries(true)}).by(bestbyBatchLoader())
	pooled.queryTime, pooled.connections = time.Millisecond, 8
	return []row{unlimited, pooled}
}

func latencyRows() (all []row) {
	for _, callers := range []int{4, 16, 256} {
		r := newRow("p99 with 1 ms of network", "redis", latency, callers, against(1/1.2, append(libraries(false), plainRedis(), autoPipeline())...))
		r.network = time.Millisecond
		all = append(all, r)
	}
	return all
}

func callersText(n int) string {
	if n == 1 {
		return "1 caller"
	}
	return fmt.Sprint(n, " callers")
}
