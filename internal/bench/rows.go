package main

import (
	"fmt"
	"slices"
	"time"
)

const keyCount = 5000

type work int

const (
	hits work = iota
	misses
	latency
	coldStart
)

// A row is one workload. Its ratios are to the best of each group of rivals.
type row struct {
	name    string
	server  string
	work    work
	callers int
	ours    contender
	groups  []group
}

type group struct {
	target float64 // 0 if there is none
	rivals []contender
}

func rows() []row {
	ours, against := bestby(0), func(target float64, rivals ...contender) group { return group{target, rivals} }
	best := func(target float64) group { return group{target, libraries(false)} }
	all := []row{
		{"Redis hits, 64 callers", "redis", hits, 64, ours, []group{best(2), against(1.3, autoPipeline()), against(0, plainRedis())}},
		{"Redis hits, 512 callers", "redis", hits, 512, ours, []group{best(3), against(0, autoPipeline())}},
		{"Redis misses, 64 callers", "redis", misses, 64, ours, []group{best(1.5), against(0, autoPipeline(), plainRedis())}},
		{"memcached hits, 64 callers", "memcached", hits, 64, ours, []group{against(3, plainMemcached())}},
		{"memcached hits, 512 callers", "memcached", hits, 512, ours, []group{against(3, plainMemcached())}},
		{"memcached misses, 64 callers", "memcached", misses, 64, ours, []group{against(0.6, plainMemcached())}},
		{"Redis hits, 1 caller", "redis", hits, 1, ours, []group{against(0.9, plainRedis())}},
		{"memcached hits, 1 caller", "memcached", hits, 1, ours, []group{against(0.9, plainMemcached())}},
		{"Redis misses, 1 caller", "redis", misses, 1, ours, []group{best(0)}},
		{"GetMany of 100 hits, 1 caller", "redis", hits, 1, bestbyBatch(), []group{against(0.9, mget())}},
		{"Session reads, 64 callers", "redis", hits, 64, bestbySessions(), []group{against(2, getEx())}},
		{"Cluster hits, 64 callers", "cluster", hits, 64, ours, []group{best(1.2)}},
		{"Cold start, 4 instances, 64 callers", "redis", coldStart, 64, ours, []group{{1.5, libraries(true)}}},
	}
	for _, callers := range []int{1, 8} {
		all = append(all, row{fmt.Sprintf("Local hits, %s", callersText(callers)), "redis", hits, callers, bestby(2 * keyCount),
			[]group{against(10, rueidisAside(0, true)), against(1.2, sturdy())}})
	}
	for _, callers := range []int{4, 16, 256} {
		all = append(all, row{fmt.Sprintf("p99 with %v of network, %s", time.Millisecond, callersText(callers)), "redis", latency, callers, ours,
			[]group{{1 / 1.2, slices.Concat(libraries(false), []contender{plainRedis(), autoPipeline()})}}})
	}
	return all
}

func callersText(n int) string {
	if n == 1 {
		return "1 caller"
	}
	return fmt.Sprint(n, " callers")
}
