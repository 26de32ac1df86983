package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"time"
)

const (
	pageSize         = 1000
	statementTimeout = 30 * time.Second // a connection that died silently must not stop Run
)

type row struct {
	id         int64
	rule       string
	keyColumns string // see columnValue
}

// withSession runs use where each statement commits by itself, and sees only what
// others have committed.
func (o *Outbox) withSession(ctx context.Context, use func(context.Context, session) error) error {
	if _, isMySQL := o.dialect.(mysql); isMySQL {
		return withMySQLSession(ctx, o.db, use)
	}
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	return use(ctx, o.db)
}

// The statements below carry their ids as text. A prepared statement would keep the
// plan that it got while the table was empty.

// readPage filters on id alone, so that the planner walks the primary key.
func (o *Outbox) readPage(ctx context.Context, after int64) ([]row, error) {
	table := o.dialect.outboxTable()
	statement := fmt.Sprintf("SELECT id, rule_name, key_columns FROM %s WHERE id > %d ORDER BY id LIMIT %d", table, after, pageSize)
	var page []row
	err := o.withSession(ctx, func(ctx context.Context, s session) (err error) {
		page, err = query(ctx, s, func(r *row) []any { return []any{&r.id, &r.rule, &r.keyColumns} }, statement)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", table, err)
	}
	return page, nil
}

func (o *Outbox) highestID(ctx context.Context) (int64, error) {
	table := o.dialect.outboxTable()
	var id sql.NullInt64
	err := o.withSession(ctx, func(ctx context.Context, s session) error {
		return s.QueryRowContext(ctx, "SELECT max(id) FROM "+table).Scan(&id)
	})
	if err != nil {
		return 0, fmt.Errorf("reading %s: %w", table, err)
	}
	return id.Int64, nil
}

// deleteRows takes a list and not a range, because a row between two of the ids may
// have committed since they were read.
func (o *Outbox) deleteRows(ctx context.Context, ids []int64) (sql.Result, error) {
	var result sql.Result
	err := o.withSession(ctx, func(ctx context.Context, s session) (err error) {
		result, err = s.ExecContext(ctx, o.dialect.deleteRows(ids))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("deleting from %s: %w", o.dialect.outboxTable(), err)
	}
	return result, nil
}

// checkTable fails if rows cannot be read from the outbox's table, or not be deleted.
func (o *Outbox) checkTable(ctx context.Context) error {
	const afterEveryRow = math.MaxInt64 // so that a backlog does not slow the check
	if _, err := o.readPage(ctx, afterEveryRow); err != nil {
		return err
	}
	if err := o.dialect.checkTable(ctx, o.db); err != nil {
		return err
	}
	if _, isSQLite := o.dialect.(sqlite); isSQLite {
		return nil // it has no privileges, and a DELETE would have to wait for every writer
	}
	const noSuchID = 0
	if _, err := o.deleteRows(ctx, []int64{noSuchID}); err != nil {
		return fmt.Errorf("%w (connect to the primary, as a user who may delete from that table)", err)
	}
	return nil
}

func (o *Outbox) checkRule(ctx context.Context, r Rule) error {
	err := o.withSession(ctx, func(ctx context.Context, s session) error {
		_, err := queryTexts(ctx, s, selectColumns(o.dialect, r))
		return err
	})
	if err != nil {
		return fmt.Errorf("reading the rule's columns: %w", err)
	}
	return o.dialect.check(ctx, o.db, r)
}
