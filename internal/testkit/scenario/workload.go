package scenario

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

var errDatabase = errors.New("the database is down")

type readFunc = func(context.Context, string) (string, error)

// database counts its queries. Each key's row is its name, until that is set.
type database struct {
	takes   time.Duration
	rows    sync.Map
	queries atomic.Int64
	failing atomic.Bool
}

func (db *database) row(key string) string {
	row, _ := db.rows.LoadOrStore(key, key)
	return row.(string)
}

func (db *database) query(ctx context.Context) error {
	db.queries.Add(1)
	if err := sleep(ctx, db.takes); err != nil {
		return err
	}
	if db.failing.Load() {
		return errDatabase
	}
	return nil
}

func (db *database) load(ctx context.Context, key string) (string, error) {
	if err := db.query(ctx); err != nil {
		return "", err
	}
	return db.row(key), nil
}

func (db *database) loadMany(ctx context.Context, keys []string) (map[string]string, error) {
	if err := db.query(ctx); err != nil {
		return nil, err
	}
	rows := map[string]string{}
	for _, key := range keys {
		rows[key] = db.row(key)
	}
	return rows, nil
}

func hang(ctx context.Context) (string, error) {
	<-ctx.Done()
	return "", ctx.Err()
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// traffic is callers who arrive at a steady rate, however the earlier ones fare.
type traffic struct {
	every, lasts time.Duration
	patience     time.Duration // each caller's deadline
	key          func(caller int) string
}

// failures returns when each caller who got no row arrived, in order.
func (t traffic) failures(r *Run, read readFunc) (arrivals []time.Duration) {
	start, failed := time.Now(), make([]bool, t.callers())
	var all sync.WaitGroup
	for i := range failed {
		time.Sleep(time.Until(start.Add(time.Duration(i) * t.every)))
		key := t.key(i)
		all.Go(func() {
			ctx, cancel := context.WithTimeout(r.Context(), t.patience)
			defer cancel()
			row, err := read(ctx, key)
			if failed[i] = err != nil; err == nil {
				equal(r, "the row", row, key)
			}
		})
	}
	all.Wait()
	for i := range failed {
		if failed[i] {
			arrivals = append(arrivals, time.Duration(i)*t.every)
		}
	}
	return arrivals
}

func (t traffic) callers() int { return int(t.lasts / t.every) }

func hotKey(int) string { return "hot" }

func numbered(n int) (keys []string) {
	for i := range n {
		keys = append(keys, strconv.Itoa(i))
	}
	return keys
}

func together(n int, f func(i int)) {
	var all sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		all.Go(func() {
			<-start
			f(i)
		})
	}
	close(start)
	all.Wait()
}

// barrier returns a function that waits until it has been called n times.
func barrier(n int64) (meet func()) {
	var arrived atomic.Int64
	all := make(chan struct{})
	return func() {
		if arrived.Add(1) == n {
			close(all)
		}
		<-all
	}
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// peak is the greatest number that it has been shown.
type peak struct {
	mu    sync.Mutex
	value int
}

func (p *peak) show(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.value = max(p.value, n)
}

func (p *peak) get() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.value
}

func (r *Run) wantLines(log *testserver.Log, want int) {
	r.Helper()
	if got := log.Count("\n"); got != want {
		r.Errorf("got %d log lines, want %d:\n%s", got, want, log)
	}
}
