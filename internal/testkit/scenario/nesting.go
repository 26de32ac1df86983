package scenario

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func nesting() []Scenario {
	return slices.Concat(
		throughBoth("64 loaders share the load of one inner key", sharedInnerKey),
		throughBoth("two full Caches that read each other do not deadlock", func(r *Run) { crossedReads(r, "leaf", nil) }),
		throughBoth("two loads that wait for each other end in ErrCycle", func(r *Run) { crossedReads(r, "root", aside.ErrCycle) }),
		throughBoth("a loader is never given a local copy", localCopyInLoader),
		strain(),
	)
}

func sharedInnerKey(r *Run) {
	db, meet := database{takes: 50 * time.Millisecond}, barrier(64)
	inner := r.newReader(options{Name: "inner", Loader: db.load})
	outer := r.newReader(options{Name: "outer", Loader: func(ctx context.Context, key string) (string, error) {
		meet()
		inner.wantRow(ctx, "shared", "shared")
		return key, nil
	}})
	readEach(outer, numbered(64))
	atMost(r, "loads of the inner key", db.queries.Load(), 2)
}

// crossedReads fills the only slot of two Caches with a loader that reads the other.
func crossedReads(r *Run, innerKey string, want error) {
	var caches [2]*reader
	meet := barrier(2)
	for i := range caches {
		caches[i] = r.newReader(options{Name: strconv.Itoa(i), MaxLoads: 1, Loader: func(ctx context.Context, key string) (string, error) {
			if key == "leaf" {
				return key, nil
			}
			meet()
			return caches[1-i].read(ctx, innerKey)
		}})
	}
	atMost(r, "both reads took", timed(func() {
		together(2, func(i int) {
			_, err := caches[i].read(r.Context(), "root")
			r.is(err, want)
		})
	}), 2500*time.Millisecond)
}

func localCopyInLoader(r *Run) {
	var db database
	innerWriter, outerWriter := r.newReader(options{Name: "inner"}), r.newReader(options{Name: "outer"})
	b := r.open()
	inner := r.readerOn(b, options{Name: "inner", Loader: db.load, Local: aside.LocalOptions{Size: 100, MaxAge: time.Hour}})
	outer := r.readerOn(b, options{Name: "outer", Loader: inner.read})
	for _, key := range numbered(sized(r, 10, 50)) {
		outer.wantRow(r.Context(), key, key)
		hits := inner.Stats().LocalHits
		testserver.Eventually(r, "the inner row is local", func() bool {
			inner.wantRow(r.Context(), key, key)
			return inner.Stats().LocalHits > hits
		})
		db.rows.Store(key, "new")
		r.check(outerWriter.Delete(r.Context(), key))
		r.check(innerWriter.Delete(r.Context(), key))
		hits = inner.Stats().LocalHits
		outer.wantRow(r.Context(), key, "new")
		equal(r, "local hits inside the loader", inner.Stats().LocalHits-hits, 0)
	}
}
