package sim

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"
)

var errNoSuchRow = errors.New("no such row")

// A row is the value that is cached. It names the load that made it.
type row struct {
	Load    int // its index in history.loads
	Mark    string
	Version int
	Cells   []int // memory that callers must not share
}

const markFormat = "<load %d>"

func newRow(load, version int) row {
	return row{Load: load, Mark: fmt.Sprintf(markFormat, load), Version: version, Cells: []int{load, version}}
}

// A queryError is a failure of the database. It names the query that had it.
type queryError struct{ query *query }

func (*queryError) Error() string { return "the query failed" }

// The database knows when each version of each row was committed. Rows start at version 0.
type database struct {
	mu      sync.Mutex
	commits map[item][]moment
}

// isAbsent makes rows come and go as they change.
// With OwnKeyRate none is absent: an absence names no load, so it could seem built from itself.
func (s *scenario) isAbsent(it item, version int) bool {
	return s.OwnKeyRate == 0 && (it.id+version)%5 == 3
}

// shownTag is the tag that TagsFor finds in a row. Every other write changes it.
func shownTag(it item, version int) string { return fmt.Sprint("shown ", it, version/2%2) }

func (db *database) commit(it item, now moment) (version int) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.commits[it] = append(db.commits[it], now)
	return len(db.commits[it])
}

func (db *database) versionAt(it item, at moment) int {
	db.mu.Lock()
	defer db.mu.Unlock()
	version := len(db.commits[it])
	for version > 0 && db.commits[it][version-1] > at {
		version--
	}
	return version
}

// A loader reads a table for a process.
type loader struct {
	process  *process
	table    int
	passedTo *call
}

func (l loader) one(ctx context.Context, id int) (row, error) {
	rows, err := l.many(ctx, []int{id})
	if value, found := rows[id]; found || err != nil {
		return value, err
	}
	return row{}, pick(l.process.world.dice, sql.ErrNoRows, errNoSuchRow)
}

// many reads its rows first and takes its time afterwards, so that they are as old as they can be.
func (l loader) many(ctx context.Context, ids []int) (map[int]row, error) {
	w := l.process.world
	q := &query{span: span{w.history.now(), never}, process: l.process.id, table: l.table, passedTo: l.passedTo, rows: len(ids)}
	q.contextOf, _ = ctx.Value(callKey{}).(*call)
	asOf := q.began - w.scenario.Tables[l.table].ReplicaLag
	rows := map[int]row{}
	for _, id := range ids {
		it := item{l.table, id}
		version := w.database.versionAt(it, asOf)
		n := w.history.loads.add(&load{query: q, item: it, version: version, absent: w.scenario.isAbsent(it, version)})
		if !w.scenario.isAbsent(it, version) {
			rows[id] = newRow(n, version)
		}
	}
	if l.table > 0 && w.dice.chance(w.scenario.NestedRate) {
		l.process.readInLoader(ctx, q, item{l.table - 1, ids[0]})
	}
	if rate := w.scenario.OwnKeyRate; rate > 0 && len(ids) > 1 && w.dice.chance(rate) {
		l.process.readInLoader(ctx, q, item{l.table, ids[1]})
	}
	q.err = w.runQuery(ctx, q)
	q.ended = w.history.now()
	if q.err != nil {
		return nil, q.err
	}
	return rows, nil
}

func (w *world) runQuery(ctx context.Context, q *query) error {
	takes := w.dice.upTo(cmp.Or(w.scenario.Tables[q.table].QueryTime, w.scenario.QueryTime))
	if w.dice.chance(w.scenario.SlowQueryRate) {
		takes = loadTimeout - w.dice.upTo(time.Second) // longer than a lease that is not renewed
	}
	if !w.isHealed() && w.dice.chance(w.scenario.HungQueryRate) {
		takes = 2 * loadTimeout
	}
	if w.scenario.DeafQueries {
		ctx = context.WithoutCancel(ctx)
	}
	if !sleep(ctx, takes) {
		return ctx.Err()
	}
	if w.dice.chance(w.scenario.QueryErrorRate) {
		return &queryError{q}
	}
	return nil
}
