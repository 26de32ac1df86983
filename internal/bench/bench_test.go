package main

import (
	"encoding/xml"
	"regexp"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/zeromicro/go-zero/core/logx"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// It times nothing: it keeps the contenders and their checks in working order.
func TestTheContendersAnswerRightly(t *testing.T) {
	logging.Disable()
	logx.Disable()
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
	if err := xml.Unmarshal(drawChart([]result{{"a < b", "c", 0.1, 1, 100}}), new(struct{})); err != nil {
		t.Error(err)
	}
}
