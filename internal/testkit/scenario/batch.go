package scenario

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func batches() []Scenario {
	return slices.Concat(
		through(Load, "concurrent misses are gathered into few queries", gathering),
		through(Load, "a lone miss waits for no others", loneMiss),
		through(Get, "concurrent misses make one call each", oneCallEach),
		throughBoth("no batch is larger than 500 keys by default", func(r *Run) { maxBatch(r, 0) }),
		throughBoth("no batch is larger than MaxBatch", func(r *Run) { maxBatch(r, 70) }),
		throughBoth("a batch that returns an unasked key remembers no absence", unaskedKey),
	)
}

func readEach(c *reader, keys []string) {
	together(len(keys), func(i int) { c.wantRow(c.run.Context(), keys[i], keys[i]) })
}

func gathering(r *Run) {
	db, keys := database{takes: 2 * time.Millisecond}, numbered(200)
	c := r.newReader(options{BatchLoader: db.loadMany})
	readEach(c, keys)
	queries := db.queries.Load()
	atMost(r, "queries for 200 reads", queries, 20)
	readEach(c, keys)
	equal(r, "queries for reading them again", db.queries.Load()-queries, 0)
}

func loneMiss(r *Run) {
	var db database
	c := r.readerOn(r.Site.Open(), options{BatchLoader: db.loadMany})
	if took := timed(func() { c.wantRow(r.Context(), "a", "a") }); r.simulated() {
		equal(r, "the time of the read", took, 0)
	}
}

func oneCallEach(r *Run) {
	db := database{takes: 2 * time.Millisecond}
	readEach(r.newReader(options{Loader: db.load}), numbered(200))
	equal(r, "queries", db.queries.Load(), 200)
}

func maxBatch(r *Run, option int) {
	var db database
	var largest peak
	var asked atomic.Int64
	c := r.newReader(options{MaxBatch: option, BatchLoader: func(ctx context.Context, keys []string) (map[string]string, error) {
		largest.show(len(keys))
		asked.Add(int64(len(keys)))
		return db.loadMany(ctx, keys)
	}})
	keys := numbered(1200)
	for range 2 {
		rows, err := c.readMany(r.Context(), keys)
		r.check(err)
		for _, key := range keys {
			equal(r, "a row", rows[key], key)
		}
	}
	equal(r, "the largest batch", largest.get(), cmp.Or(option, 500))
	equal(r, "keys loaded by two reads", int(asked.Load()), len(keys))
}

func unaskedKey(r *Run) {
	var log testserver.Log
	c := r.newReader(options{
		Logger: log.Logger(),
		Loader: func(_ context.Context, key string) (string, error) { return strings.ToLower(key), nil },
		BatchLoader: func(context.Context, []string) (map[string]string, error) {
			return map[string]string{"spring": "spring", "autumn": "autumn"}, nil
		},
	})
	rows, err := c.readMany(r.Context(), []string{"SPRING", "autumn"})
	r.check(err)
	equal(r, "the row that was asked for exactly", rows["autumn"], "autumn")
	r.wantLines(&log, 1)
	row, err := c.Get(r.Context(), "SPRING", c.options.Loader)
	r.check(err)
	equal(r, "a later read of SPRING", row, "spring")
}
