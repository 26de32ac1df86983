//go:build unix

package proof

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	_ "modernc.org/sqlite"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/testkit/scenario"
	"github.com/bestby-go/bestby/ttl"
)

const (
	rowCount = 48
	maxAge   = 500 * time.Millisecond // of a local tier on memcached
)

// A row is a version that only grows. At every fifth it counts as deleted.
func isAbsent(version int) bool { return version%5 == 4 }

// What is cached names its key too, so that one row cannot pass for another.
func rowOf(key, version int) int { return version*rowCount + key }

func tagOf(key int) string { return fmt.Sprint("group ", key/2) }

func openRows(path string) *sql.DB {
	db := must(sql.Open("sqlite", "file:"+path+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)&_txlock=immediate"))
	db.SetMaxIdleConns(32)
	return db
}

// traffic is one process of the fault harness. It ends when its input does.
type traffic struct {
	Process           int32
	Seed              uint64
	Database, History string
	Local, Clears     bool
	Outbox            bool
	Flaw              string // for showing that the checker can fail

	db      *sql.DB
	query   *sql.Stmt
	backend backend.Backend
	cache   *aside.Cache[int, int] // of the rows
	sources []source               // that one first
	log     *recorder
	writing chan struct{} // one writer at a time, so that Stats speaks of its write
}

func (w *traffic) run(at target) {
	w.db, w.log, w.writing = openRows(w.Database), newRecorder(w.History, w.Process), make(chan struct{}, 1)
	w.query = must(w.db.Prepare("SELECT version FROM rows WHERE key = ?"))
	w.backend, _ = at.open()
	o := aside.CacheOptions[int, int]{
		Name: "row", TTL: ttl.For(time.Minute), Loader: w.load,
		// A third of the keys are refreshed all the time.
		TTLFor: func(key, _ int) ttl.Policy {
			return map[int]ttl.Policy{0: ttl.For(time.Minute).WithRefreshAhead(0.999)}[key%3]
		},
		Tags: func(key int) []string { return []string{tagOf(key)}[:min(1, key/(rowCount/2))] },
	}
	if w.Local {
		o.Local = aside.LocalOptions{Size: rowCount, MaxAge: map[bool]time.Duration{true: maxAge}[at.Memcached]}
	}
	switch w.Flaw {
	case "", "plain":
	case "no permits":
		w.backend = withoutPermits{w.backend}
	default:
		w.backend = flawed{w.backend, w.Flaw}
	}
	w.sources = []source{w.newSource(o)}
	w.cache = w.sources[0].cache
	if w.Flaw != "plain" {
		w.deriveSources(o)
	}

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	if w.Clears {
		go w.keepClearing(ctx)
	}
	if w.Outbox {
		go w.keepDraining(ctx)
	}
	if w.Local {
		go w.keepCountingLocalHits(ctx)
	}
	fmt.Println("ready")
	together(32, func(caller int) {
		for random := rand.New(rand.NewPCG(w.Seed, uint64(caller))); ctx.Err() == nil; {
			if key := random.IntN(rowCount); random.IntN(100) == 0 && !w.onlyCleared(key) {
				w.write(key, random)
			} else {
				w.read(w.sources[random.IntN(len(w.sources))], key, random.IntN(20) == 0, []scenario.Via{scenario.Get, scenario.Load}[caller%2])
			}
			if w.Local {
				time.Sleep(2 * time.Millisecond) // or it would starve the others
			}
		}
	})
	w.log.add(true)
}

// keepCountingLocalHits records them as it goes, since the process may be killed.
func (w *traffic) keepCountingLocalHits(ctx context.Context) {
	for recorded := int64(0); ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		var hits int64
		for _, s := range w.sources {
			hits += s.cache.Stats().LocalHits
		}
		w.log.add(false, event{Kind: hitLocally, Version: int32(hits - recorded)})
		recorded = hits
	}
}

func (w *traffic) load(ctx context.Context, key int) (version int, err error) {
	err = w.query.QueryRowContext(context.WithoutCancel(ctx), key).Scan(&version)
	dawdle()
	if isAbsent(version) {
		return 0, sql.ErrNoRows
	}
	return rowOf(key, version), err
}

// fetch leaves an absent row out of the map, and may also return sql.ErrNoRows.
func (w *traffic) fetch(ctx context.Context, from source, keys []int, via scenario.Via) (map[int]int, error) {
	var row int
	var err error
	switch {
	case w.Flaw == "plain":
		row, err = w.plainGet(ctx, keys[0], w.load)
	case len(keys) == 1:
		row, err = read(ctx, from.cache, via, keys[0], from.load)
	case via == scenario.Load:
		return from.cache.LoadMany(ctx, keys)
	default:
		return from.cache.GetMany(ctx, keys, from.loadMany)
	}
	if err != nil {
		return nil, err
	}
	return map[int]int{keys[0]: row}, nil
}

func (w *traffic) read(from source, key int, batch bool, via scenario.Via) {
	began, keys := now(), []int{key}
	if batch && w.Flaw != "plain" {
		keys = append(keys, (key+7)%rowCount, (key+rowCount-7)%rowCount)
	}
	rows, err := w.fetch(context.Background(), from, keys, via)
	if !errors.Is(err, sql.ErrNoRows) {
		must(0, err)
	}
	for _, key := range keys {
		e := event{Kind: readAbsent, Key: int32(key), Began: began, At: now()}
		if row, found := rows[key]; found {
			if e.Kind, e.Version = readRow, int32(row/rowCount); row != rowOf(key, row/rowCount) {
				panic(fmt.Sprintf("key %d gave the row of key %d at %d", key, row%rowCount, e.At))
			}
		}
		w.log.add(false, e)
	}
}

// plainGet is cache-aside as it is usually written.
func (w *traffic) plainGet(ctx context.Context, key int, load func(context.Context, int) (int, error)) (int, error) {
	results := make([]backend.Result, 1)
	if w.backend.Get(ctx, []string{w.cache.ServerKey(key)}, results); results[0].Found {
		return strconv.Atoi(string(results[0].Value))
	}
	row, err := load(ctx, key)
	if err == nil {
		w.backend.Apply(ctx, []backend.Op{{Key: w.cache.ServerKey(key), Value: []byte(strconv.Itoa(row)), TTL: time.Minute}})
	}
	return row, err
}

func (w *traffic) write(key int, random *rand.Rand) {
	select {
	case w.writing <- struct{}{}:
		defer func() { <-w.writing }()
	default:
		return
	}
	ctx, e := context.Background(), event{Key: int32(key), Began: now()}
	byTag := key >= rowCount/2 && random.IntN(2) == 0 && w.Flaw != "plain"
	invalidate := func(ctx context.Context) error {
		if byTag {
			return w.cache.DeleteTag(ctx, tagOf(key), shownTagOf(key))
		}
		return errors.Join(w.cache.Delete(ctx, key), w.cache.DeleteTag(ctx, shownTagOf(key)))
	}

	if random.IntN(2) == 0 || w.Flaw == "plain" {
		w.commit(&e, committed)
		_ = invalidate(ctx) // Flush tells when it has landed
	} else {
		must(0, aside.Write(ctx, func(ctx context.Context) error {
			must(0, invalidate(ctx))
			kind := map[bool]eventKind{true: committedHeld, false: committed}[w.cache.Stats().Owed == 0]
			time.Sleep(time.Duration(random.IntN(3)) * time.Millisecond)
			w.commit(&e, kind)
			time.Sleep(time.Duration(random.IntN(3)) * time.Millisecond)
			return nil
		}))
	}
	w.note(&e, returned)
	must(0, w.cache.Flush(ctx))
	w.note(&e, delivered)
}

func (w *traffic) note(e *event, kind eventKind) {
	e.Kind, e.At = kind, now()
	w.log.add(true, *e)
}

// commit raises the version of e's row.
func (w *traffic) commit(e *event, kind eventKind) {
	tx := must(w.db.Begin())
	must(0, tx.QueryRow("UPDATE rows SET version = version + 1 WHERE key = ? RETURNING version", e.Key).Scan(&e.Version))
	w.note(e, intended)
	must(0, tx.Commit())
	w.note(e, kind)
}

// withoutPermits hides that a listener takes permits, so no writer waits for it.
type withoutPermits struct{ backend.Backend }

func (b withoutPermits) Watch(ctx context.Context, topics []string, l backend.Listener) error {
	return b.Backend.(backend.Watcher).Watch(ctx, topics, struct{ backend.Listener }{l})
}

// flawed takes one guard out of the protocol.
type flawed struct {
	backend.Backend
	flaw string
}

// Get hides the server's life, as the embedding hides [backend.Mortal]. That is a flaw
// only when the server goes back in time.
func (f flawed) Get(ctx context.Context, keys []string, results []backend.Result) {
	f.Backend.Get(ctx, keys, results)
	for i := range results {
		results[i].Life = 0
	}
}

func (f flawed) Apply(ctx context.Context, ops []backend.Op) []error {
	for i, op := range ops {
		var e entry.Entry
		_ = e.Decode(op.Key, op.Value) // a delete is of kind None
		isFill := e.Kind == entry.Value || e.Kind == entry.Absent
		switch {
		case f.flaw == "no leases" && isFill:
			ops[i].If = backend.Always
		case f.flaw == "no holds" && e.Kind == entry.Hold, f.flaw == "no markers" && strings.HasSuffix(op.Key, "#clear"):
			ops[i].Delete = true
		case f.flaw == "no dependencies" && isFill && strings.Contains(op.Key, ":page:"):
			// The page still depends on its order, but not on what that was built from.
			e.Dependencies = slices.DeleteFunc(e.Dependencies, func(d entry.Dependency) bool { return strings.Contains(d.Key, ":row:") })
			ops[i].Value = must(e.Encode(op.Key))
		case f.flaw == "no stamps" && isFill && strings.Contains(op.Key, ":list:"):
			e.Stamps = nil
			ops[i].Value = must(e.Encode(op.Key))
		}
	}
	return f.Backend.Apply(ctx, ops)
}
