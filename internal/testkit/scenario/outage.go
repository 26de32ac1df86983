package scenario

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/coalesce"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func outages() []Scenario {
	return slices.Concat(
		throughBoth("a hung server costs 20 Caches one wait and one log line", func(r *Run) {
			hungServer(r, func(c *reader) { c.wantRow(r.Context(), "a", "a") })
		}),
		through(Load, "a hung server costs 20 Writes one wait and one log line", func(r *Run) {
			hungServer(r, func(c *reader) {
				r.check(aside.Write(r.Context(), func(ctx context.Context) error { return c.Delete(ctx, "a") }))
			})
		}),
		through(Load, "Close returns during an outage and names its Cache", closeInOutage),
	)
}

// hungServer uses each of 20 Caches on one backend, one after the other.
func hungServer(r *Run, use func(*reader)) {
	var db database
	var log testserver.Log
	b, hang, _ := r.openHangable(coalesce.DefaultTimeout)
	var caches []*reader
	for _, name := range numbered(20) {
		caches = append(caches, r.readerOn(b, options{Name: name, Loader: db.load, Logger: log.Logger()}))
	}
	hang()
	waits, total := 0, time.Duration(0)
	for _, c := range caches {
		took := timed(func() { use(c) })
		if total += took; took > coalesce.DefaultTimeout/5 {
			waits++
		}
	}
	atMost(r, "calls that waited", waits, 1)
	atMost(r, "all 20 took", total, coalesce.DefaultTimeout*3/2)
	r.wantLines(&log, 1)
}

func closeInOutage(r *Run) {
	b, hang, _ := r.openHangable(coalesce.DefaultTimeout)
	hang()
	first, last := r.readerOn(b, options{Name: "first"}), r.readerOn(b, options{Name: "last"})
	closeOwing := func(ctx context.Context, c *reader, want error) time.Duration {
		r.is(c.Delete(r.Context(), "a"), aside.ErrPending)
		return timed(func() {
			err := c.Close(ctx)
			if r.is(err, want); !strings.Contains(fmt.Sprint(err), strconv.Quote(c.options.Name)) {
				r.Errorf("got the error %v, want one that names %q", err, c.options.Name)
			}
		})
	}
	ended, cancel := context.WithCancel(r.Context())
	cancel()
	late := 10 * time.Millisecond // a real timer fires a little late, and so shortens the second wait
	if r.simulated() {
		late = 0
	}
	atMost(r, "Close with an ended context took", closeOwing(ended, first, aside.ErrPending), time.Second+late)
	took := closeOwing(context.Background(), last, aside.ErrLost)
	atLeast(r, "Close with no deadline took", took, 4*time.Second-late)
	atMost(r, "Close with no deadline took", took, 6*time.Second)
}
