package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/bestby-go/bestby/internal/task"
)

const (
	pageSize         = 1000
	statementTimeout = 30 * time.Second // a connection that died silently must not stop Run
	longestPause     = 5 * time.Second
	restPerQuery     = 4 // a slow poll may take a fifth of a connection's time
)

type row struct {
	id        int64
	rule, key string
}

// pass is one walk through the table. It takes no lock, so a process that stops
// holds nothing back. It starts from zero, because ids commit out of order.
//
// Its statements carry their ids as text. A prepared statement would keep the plan
// that it got while the table was empty.
type pass struct {
	*Outbox
	pollTook time.Duration // reading the first page
	took     time.Duration
	unknown  uint64
	failure  error // the first one that the pass went on from
}

func (p *pass) run(ctx context.Context) error {
	began := time.Now()
	err := p.walk(ctx)
	p.took, p.failure = time.Since(began), cmp.Or(err, p.failure)
	switch {
	case p.failure == nil:
		p.report.completed(began, p.unknown)
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		p.report.count(func(s *Stats) { s.Errors++ })
	}
	return p.failure
}

// walk goes on after a failed invalidation. The other rows may be for a server that
// is up, and a Cache bypasses only the keys that it was asked to delete.
func (p *pass) walk(ctx context.Context) error {
	began := time.Now()
	page, err := p.readPage(ctx, 0)
	p.pollTook = time.Since(began)
	if err != nil {
		return err
	}
	var end int64 // without one, busy writers could keep a pass going for ever
	if len(page) == pageSize {
		if end, err = p.highestID(ctx); err != nil {
			return err
		}
	}
	for {
		isOvertaken := p.remove(ctx, p.deliver(ctx, page))
		if len(page) < pageSize || page[pageSize-1].id >= end {
			return nil
		}
		if isOvertaken { // let the other process get on, instead of repeating its work
			if !task.Sleep(ctx, min(p.every, defaultEvery)) {
				return ctx.Err()
			}
		}
		if page, err = p.readPage(ctx, page[pageSize-1].id); err != nil {
			return err
		}
	}
}

// pause is how long Run rests after this pass.
func (p *pass) pause() time.Duration {
	rest := restPerQuery * p.pollTook // dead rows behind an old snapshot slow even an empty poll
	if p.failure != nil || p.unknown > 0 {
		rest = max(rest, p.took) // the next pass reads the same rows again
	}
	return max(p.every, min(rest, longestPause))
}

// deliver invalidates the keys of a page, and returns the ids that are done with.
func (p *pass) deliver(ctx context.Context, page []row) (done []int64) {
	// Inside aside.Write, Delete returns nil even if it did not land. The context's
	// values are what tells it so.
	bare, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()

	byRule := map[string][]row{}
	for _, r := range page {
		byRule[r.rule] = append(byRule[r.rule], r)
	}
	for _, rule := range p.rules {
		done = append(done, p.deliverRule(bare, rule, byRule[rule.name])...)
		delete(byRule, rule.name)
	}
	for name, rows := range byRule {
		p.unknown += uint64(len(rows))
		p.report.warn("bestby: the outbox leaves the rows of an unknown rule to a process that has it; if none does, drop its triggers and rows", name)
	}
	return done
}

func (p *pass) deliverRule(ctx context.Context, rule Rule, rows []row) (done []int64) {
	keys := rule.newBatch()
	var readable []int64
	for _, r := range rows {
		if err := keys.add(r.key); err != nil {
			p.report.count(func(s *Stats) { s.Unreadable++ })
			p.report.warn("bestby: the outbox drops a row that makes no key", rule.name, "error", err)
			done = append(done, r.id)
			continue
		}
		readable = append(readable, r.id)
	}
	if err := keys.deliver(ctx); err != nil {
		p.failure = cmp.Or(p.failure, fmt.Errorf("rule %q: %w", rule.name, err))
		return done
	}
	p.report.count(func(s *Stats) { s.Delivered += uint64(len(readable)) })
	return append(done, readable...)
}

// remove deletes rows, and reports whether another process had deleted them all.
// It lists the ids, because a row between two of them may have committed since.
func (p *pass) remove(ctx context.Context, ids []int64) (isOvertaken bool) {
	if len(ids) == 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	result, err := p.db.ExecContext(ctx, p.dialect.deleteRows(ids))
	if err != nil {
		p.failure = cmp.Or(p.failure, fmt.Errorf("deleting delivered rows: %w", err))
		return false
	}
	removed, err := result.RowsAffected()
	return err == nil && removed == 0
}

// readPage filters on id alone, so that the planner walks the primary key.
func (o *Outbox) readPage(ctx context.Context, after int64) ([]row, error) {
	statement := fmt.Sprintf("SELECT id, rule_name, key_columns FROM %s WHERE id > %d ORDER BY id LIMIT %d", o.dialect.outbox(), after, pageSize)
	page, err := query(ctx, o.db, func(r *row) []any { return []any{&r.id, &r.rule, &r.key} }, statement)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", o.dialect.outbox(), err)
	}
	return page, nil
}

func (o *Outbox) highestID(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	var id sql.NullInt64
	if err := o.db.QueryRowContext(ctx, "SELECT max(id) FROM "+o.dialect.outbox()).Scan(&id); err != nil {
		return 0, fmt.Errorf("reading %s: %w", o.dialect.outbox(), err)
	}
	return id.Int64, nil
}
