package scenario

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// joins is about batch loaders that read a Cache.
func joins() (all []Scenario) {
	for name, withLoader := range map[string]bool{"": false, ", beside a Loader": true} {
		all = slices.Concat(all,
			through(Load, "a BatchLoader that reads one setting still gathers"+name, func(r *Run) { gathersWithSettings(r, 1, withLoader) }),
			through(Load, "a BatchLoader that reads the same 20 settings still gathers"+name, func(r *Run) { gathersWithSettings(r, 20, withLoader) }),
			through(Load, "a BatchLoader still gathers after a GetMany has read a Cache"+name, func(r *Run) { gathersAfterGetMany(r, withLoader) }),
		)
	}
	return slices.Concat(all,
		throughBoth("a write to one product ends few of the orders that were loaded together", ordersOfProducts),
		throughBoth("a batch that reads parents in itself is cached", func(r *Run) { parentsInTheBatch(r, "a", "a/b", "a/c") }),
		throughBoth("a batch that reads three levels of parents in itself is cached", func(r *Run) { parentsInTheBatch(r, folderChain()...) }),
		throughBoth("a Delete during a batch that reads its own parents leaves no old row", deleteAmongParents),
	)
}

func (c *reader) wantRows(ctx context.Context, keys []string, want func(key string) string) {
	c.run.Helper()
	rows, err := c.readMany(ctx, keys)
	if err != nil {
		c.run.Errorf("%sMany of %d keys: got the error %v, want none", c.run.Via, len(keys), err)
		return
	}
	for _, key := range keys {
		equal(c.run, "the row of "+key, rows[key], want(key))
	}
}

// batchOptions sets BatchLoader, and perhaps a Loader that does the same for one key.
func batchOptions(load readManyFunc, withLoader bool) options {
	o := options{BatchLoader: load}
	if withLoader {
		o.Loader = func(ctx context.Context, key string) (string, error) {
			rows, err := load(ctx, []string{key})
			return rows[key], err
		}
	}
	return o
}

// wantGathering reads 200 new keys at once, several times. The first time may cost more.
func wantGathering(r *Run, c *reader, db *database) {
	var queries []int64
	for keys := range slices.Chunk(numbered(4*200), 200) {
		db.queries.Store(0)
		readEach(c, keys)
		queries = append(queries, db.queries.Load())
	}
	r.Logf("queries in each round: %v", queries)
	atMost(r, "queries for 200 reads, once settled", slices.Max(queries[1:]), 25)
}

func gathersWithSettings(r *Run, count int, withLoader bool) {
	db, b := database{takes: 2 * time.Millisecond}, r.open()
	settings := r.readerOn(b, options{Name: "setting", BatchLoader: new(database).loadMany})
	c := r.readerOn(b, batchOptions(func(ctx context.Context, keys []string) (map[string]string, error) {
		if _, err := settings.readMany(ctx, numbered(count)); err != nil {
			return nil, err
		}
		return db.loadMany(ctx, keys)
	}, withLoader))
	c.wantRow(r.Context(), "alone", "alone") // one key does not show that all keys share the settings
	wantGathering(r, c, &db)
}

func gathersAfterGetMany(r *Run, withLoader bool) {
	db, b := database{takes: 2 * time.Millisecond}, r.open()
	parts := r.readerOn(b, options{Name: "part", BatchLoader: db.loadMany})
	c := r.readerOn(b, batchOptions(db.loadMany, withLoader))
	_, err := c.GetMany(r.Context(), []string{"a", "b"}, func(ctx context.Context, keys []string) (map[string]string, error) {
		if _, err := parts.readMany(ctx, numbered(100)); err != nil {
			return nil, err
		}
		return db.loadMany(ctx, keys)
	})
	r.check(err)
	wantGathering(r, c, &db)
}

// In each step of ordersOfProducts, which stands for a second, one product changes and one
// page of 50 orders is read.
func ordersOfProducts(r *Run) {
	const productCount, perOrder, perPage = 10_000, 5, 50
	orderCount, steps := sized(r, 500, 5000), sized(r, 20, 1200)
	random := rand.New(rand.NewPCG(1, 1))
	draw := func(n, below int) (keys []string) {
		for range n {
			keys = append(keys, strconv.Itoa(random.IntN(below)))
		}
		return keys
	}
	productsOf := map[string][]string{}
	for _, order := range numbered(orderCount) {
		productsOf[order] = draw(perOrder, productCount)
	}
	join := func(order string, product func(string) string) string {
		var rows []string
		for _, key := range productsOf[order] {
			rows = append(rows, product(key))
		}
		return strings.Join(rows, " ")
	}

	var db database
	b := r.open()
	products := r.readerOn(b, options{Name: "product", BatchLoader: db.loadMany})
	orders := r.readerOn(b, options{Name: "order", BatchLoader: func(ctx context.Context, keys []string) (map[string]string, error) {
		var needed []string
		for _, order := range keys {
			needed = append(needed, productsOf[order]...)
		}
		found, err := products.readMany(ctx, needed)
		rows := map[string]string{}
		for _, order := range keys {
			rows[order] = join(order, func(key string) string { return found[key] })
		}
		return rows, err
	}})
	play := func() {
		for range steps / 2 {
			changed := draw(1, productCount)[0]
			db.rows.Store(changed, db.row(changed)+"'")
			r.check(products.Delete(r.Context(), changed))
			orders.wantRows(r.Context(), draw(perPage, orderCount), func(order string) string { return join(order, db.row) })
			if r.simulated() {
				time.Sleep(time.Second)
			}
		}
	}
	play()
	warm := orders.Stats()
	play()
	hits, misses := orders.Stats().Hits-warm.Hits, orders.Stats().Misses-warm.Misses
	atLeast(r, "percent of orders that hit", 100*hits/(hits+misses), 80)
}

func folderChain() []string { return []string{"a/b/c/d", "a", "a/b/c", "a/b"} }

// folders returns a Cache in which a folder's row is its parent's, and then its own name.
// Its loader calls afterStep when it has made its query, and when it has read the parents.
func folders(r *Run, name string, db *database, afterStep func()) (c *reader) {
	c = r.newReader(options{Name: name, BatchLoader: func(ctx context.Context, keys []string) (map[string]string, error) {
		rows, err := db.loadMany(ctx, keys)
		if err != nil {
			return nil, err
		}
		afterStep()
		var parentKeys []string
		for _, key := range keys {
			if parent := path.Dir(key); parent != "." {
				parentKeys = append(parentKeys, parent)
			}
		}
		parents, err := c.readMany(ctx, parentKeys)
		afterStep()
		for _, key := range keys {
			rows[key] = parents[path.Dir(key)] + ">" + rows[key]
		}
		return rows, err
	}})
	return c
}

// folderRow is what the Cache of folders should give for key.
func (db *database) folderRow(key string) string {
	if key == "." {
		return ""
	}
	return db.folderRow(path.Dir(key)) + ">" + db.row(key)
}

func parentsInTheBatch(r *Run, keys ...string) {
	var db database
	c := folders(r, "folder", &db, func() {})
	for _, root := range []string{"first", "renamed"} {
		db.rows.Store("a", root)
		r.check(c.Delete(r.Context(), "a"))
		db.queries.Store(0)
		atMost(r, "the first read took", timed(func() { c.wantRows(r.Context(), keys, db.folderRow) }), 500*time.Millisecond)
		atMost(r, "its queries", int(db.queries.Swap(0)), len(keys))
		c.wantRows(r.Context(), keys, db.folderRow)
		equal(r, "queries of the second read", db.queries.Load(), 0)
	}
}

// deleteAmongParents has another process rename each folder, after each step of the loaders.
func deleteAmongParents(r *Run) {
	keys := folderChain()
	for i, renamed := range keys {
		for step := range int64(2 * len(keys)) {
			var db database
			var steps atomic.Int64
			name := fmt.Sprintf("folder-%d-%d", i, step)
			writer := r.newReader(options{Name: name})
			c := folders(r, name, &db, func() {
				if steps.Add(1) == step+1 {
					db.rows.Store(renamed, fmt.Sprint("renamed after step ", step))
					r.is(writer.Delete(r.Context(), renamed), nil)
				}
			})
			_, err := c.readMany(r.Context(), keys)
			r.check(err)
			equal(r, "the folder has been renamed", db.row(renamed) != renamed, true)
			for _, key := range keys {
				if row, err := c.Peek(r.Context(), key); err == nil {
					equal(r, "the cached row of "+key, row, db.folderRow(key))
				}
			}
			c.wantRows(r.Context(), keys, db.folderRow)
		}
	}
}
