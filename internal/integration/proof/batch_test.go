//go:build unix

package proof

import (
	"context"
	"database/sql"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/scenario"
)

// selectMany returns a batch loader with one SQL variable for each key.
func selectMany(db *sql.DB) func(context.Context, []int) (map[int]int, error) {
	return func(ctx context.Context, keys []int) (map[int]int, error) {
		args := make([]any, len(keys))
		for i, key := range keys {
			args[i] = key
		}
		rows, err := db.QueryContext(ctx, "SELECT key FROM rows WHERE key IN (?"+strings.Repeat(",?", len(keys)-1)+")", args...)
		if err != nil {
			return nil, err
		}
		defer rows.Close()
		found := map[int]int{}
		for rows.Next() {
			var key int
			must(0, rows.Scan(&key))
			found[key] = key
		}
		return found, rows.Err()
	}
}

// slowestLogin logs in again and again while work runs.
func slowestLogin(t *testing.T, sessions *aside.Store[int, int], work func()) (slowest time.Duration) {
	working, stop := context.WithCancel(t.Context())
	var logins sync.WaitGroup
	logins.Go(func() {
		for ; working.Err() == nil; time.Sleep(5 * time.Millisecond) {
			slowest = max(slowest, timed(func() {
				if err := sessions.Set(t.Context(), 1, 1); err != nil {
					t.Errorf("a login failed: %v", err)
				}
			}))
		}
	})
	work()
	stop()
	logins.Wait()
	return slowest
}

func TestAHugeBatchIsSplitAndStoredWhileLoginsStayQuick(t *testing.T) {
	keys := make([]int, sized(1500, 100_000))
	for i := range keys {
		keys[i] = i
	}
	db := openRows(filepath.Join(t.TempDir(), "rows.db"))
	t.Cleanup(func() { _ = db.Close() })
	must(db.Exec("CREATE TABLE rows (key INTEGER PRIMARY KEY)"))
	must(db.Exec("WITH RECURSIVE n(key) AS (SELECT 0 UNION ALL SELECT key + 1 FROM n LIMIT ?) INSERT INTO rows SELECT key FROM n", len(keys)))

	onBothThroughBoth(t, func(t *testing.T, top topology, via scenario.Via) {
		o, b := privateOptions(nil), sized(top.patient(), top.target).backend(t)
		o.BatchLoader = selectMany(db)
		c := must(aside.NewCache(b, o))
		defer c.Close(t.Context())
		var rows map[int]int
		var err error
		began := time.Now()
		within(t, "the slowest login", slowestLogin(t, codes(b), func() {
			if via == scenario.Load {
				rows, err = c.LoadMany(t.Context(), keys)
			} else {
				rows, err = c.GetMany(t.Context(), keys, o.BatchLoader)
			}
		}), 250*time.Millisecond)
		if t.Logf("%d queries in %v", c.Stats().Loads, time.Since(began)); len(rows) != len(keys) || err != nil {
			t.Errorf("got %d rows and the error %v, want %d rows", len(rows), err, len(keys))
		}
		stored := must(newCache(t, top.patient(), o).GetMany(t.Context(), keys, func(context.Context, []int) (map[int]int, error) { return nil, nil }))
		if len(stored) != len(keys) {
			t.Errorf("%d rows were stored, want %d", len(stored), len(keys))
		}
	})
}
