package main

import (
	"context"
	"encoding/xml"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/zeromicro/go-zero/core/logx"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func TestMain(m *testing.M) {
	logging.Disable()
	logx.Disable()
	backendTimeout = backends.Patient
	m.Run()
}

// It times nothing: it keeps the contenders and their checks in working order.
func TestTheContendersAnswerRightly(t *testing.T) {
	addrs := map[string][]string{"redis": {testserver.Redis8.Start(t).Addr}, "memcached": {testserver.StartMemcached(t).Addr}}
	for _, r := range rows() {
		for _, g := range append(r.groups, against(0, r.ours...)) {
			for _, c := range g.rivals {
				if addrs[r.server] == nil {
					continue
				}
				within(func(owner *scope) {
					a := &arena{scope: owner, database: r.database(), server: r.server, addrs: addrs[r.server], name: testserver.Namespace(), callers: 1, codec: msgpackCodec{}}
					get := c.open(a)
					first, err := get(t.Context(), 7)
					verify(7, a.lines, &first, err)
					if c.name == clientSideName {
						// It remembers the miss until it hears of its own SET.
						testserver.Eventually(t, "a read without a load", func() bool {
							time.Sleep(20 * time.Millisecond)
							loads := a.queries.Load()
							must(get(t.Context(), 7))
							return a.queries.Load() == loads
						})
					}
					loads := a.queries.Load()
					if second, _ := get(t.Context(), 7); err != nil || first.ID != 7 || second.ID != 7 || a.queries.Load() != loads {
						t.Errorf("%s: %s: %v, %v, %v", r.name, c.name, first, second, err)
					}
				})
			}
		}
	}
}

func TestEveryWideOperationRunsAndTheChartIsWellFormed(t *testing.T) {
	for _, w := range wideCases() {
		if regexp.MustCompile(`^(16 B|16 B, TagsFor|16 B, 20 dependencies|batch of 1)$`).MatchString(w.name) {
			within(func(owner *scope) {
				if s := w.run(&arena{scope: owner, server: "memory", name: "wide"}, time.Millisecond); s.rate <= 0 {
					t.Errorf("%s: %+v", w.operation, s)
				}
			})
		}
	}
	if err := xml.Unmarshal(drawChart([]pageResult{{name: "a < b", page: time.Millisecond, delete: time.Millisecond}}), new(struct{})); err != nil {
		t.Error(err)
	}
}

func TestPagesCountOldRows(t *testing.T) {
	addrs, pages := []string{testserver.Redis8.Start(t).Addr}, pagesOf(readTrace(""), 2*pagesPerWrite)
	run := func(c pageContender) (result pageResult) {
		within(func(owner *scope) { result = c.run(owner, addrs, msgpackCodec{}, pages) })
		return result
	}
	for _, c := range pageContenders() {
		if got := run(c); got.page <= 0 || got.delete <= 0 || strings.HasPrefix(c.name, "bestby") && got.oldRows != 0 {
			t.Errorf("%s: got %+v, want both times, and no old row from bestby", c.name, got)
		}
	}
	forgetful := pageContender{open: func(a *arena) instance {
		return instance{plainRedis().open(a), func(context.Context, int64) error { return nil }}
	}}
	if got := run(forgetful).oldRows; got < 2 {
		t.Errorf("two writes that delete nothing gave %d old rows, want at least 2", got)
	}
}

func TestASlowLoadLeavesAnOldRowInHandWrittenCodeButNoRaceDoesInBestby(t *testing.T) {
	const tries = 3
	addrs := []string{testserver.Redis8.Start(t).Addr}
	for _, c := range raceContenders() {
		within(func(owner *scope) {
			got := newRacetrack(owner, addrs, c).run(tries)
			if strings.HasPrefix(c.name, "bestby") && got != (raceResult{}) {
				t.Errorf("%s: got %+v, want no old row", c.name, got)
			}
			if c.name == byHandName && got.slowLoad == 0 {
				t.Errorf("%s: got %+v, want old rows after a slow load", c.name, got)
			}
		})
	}
}

func TestEveryKindOfWriterRuns(t *testing.T) {
	testserver.Redis8.Start(t) // skips the test if there is no such server
	for _, w := range []writerCase{{}, {listeners: 1, caches: 2}, {caches: 1, writeKeys: 10}, {caches: 1, interval: time.Millisecond}} {
		within(func(owner *scope) {
			if got := w.run(owner, time.Millisecond); got.median <= 0 || got.roundTrip <= 0 || got.failed != 0 {
				t.Errorf("%+v: got %+v, want times and no failure", w, got)
			}
		})
	}
}
