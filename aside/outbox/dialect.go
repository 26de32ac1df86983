package outbox

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
)

// Dialect is a kind of database.
type Dialect int

// The databases that an Outbox can watch.
const (
	Postgres Dialect = iota + 1 // PostgreSQL 14 or later
	MySQL                       // MySQL or MariaDB, with InnoDB
	SQLite                      // with the JSON functions, which are built in since 3.38
)

// dialect writes the SQL for one outbox table.
type dialect interface {
	quoteTable(name string) string
	quote(name string) string
	outboxTable() string // quoted
	deleteRows(ids []int64) string
	createTable() string
	createTriggers(r Rule) []string
	checkTable(ctx context.Context, db *sql.DB) error
	check(ctx context.Context, db *sql.DB, r Rule) error
}

func (d Dialect) on(table string) dialect {
	switch d {
	case Postgres:
		return postgres{table: table}
	case MySQL:
		return mysql{table: table}
	case SQLite:
		return sqlite{table: table}
	}
	return nil
}

// enclose quotes text by doubling the mark within it.
func enclose(mark, text string) string {
	return mark + strings.ReplaceAll(text, mark, mark+mark) + mark
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%x", sum[:6])
}

// baseName starts the names of a rule's triggers. It needs no quotes, and leaves
// room for a suffix within every database's limit.
func baseName(outbox string, r Rule) string {
	readable := strings.Map(func(c rune) rune {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' {
			return c
		}
		return '_'
	}, strings.ToLower(r.name))
	return fmt.Sprintf("bestby_%.24s_%s", readable, digest(outbox, r.name, r.table))
}

// listColumns joins an expression for each column of a row such as OLD. In the
// template, %[1]s stands for the column.
func listColumns(d dialect, columns []string, row, template string) string {
	list := make([]string, len(columns))
	for i, column := range columns {
		list[i] = fmt.Sprintf(template, row+"."+d.quote(column))
	}
	return strings.Join(list, ", ")
}

// anyChanged is a condition that an UPDATE changed a column that the rule cares about.
// In the template, %[1]s stands for the old value and %[2]s for the new one.
func anyChanged(d dialect, r Rule, template string) string {
	var list []string
	for _, column := range r.allColumns() {
		list = append(list, fmt.Sprintf(template, "OLD."+d.quote(column), "NEW."+d.quote(column)))
	}
	return strings.Join(list, " OR ")
}

// selectColumns fails if the table or a column does not exist. It returns only booleans,
// because PostgreSQL fails a prepared statement whose result has changed its type.
func selectColumns(d dialect, r Rule) string {
	return fmt.Sprintf("SELECT %s FROM %s AS watched WHERE 1 = 0", listColumns(d, r.allColumns(), "watched", "%[1]s IS NULL"), d.quoteTable(r.table))
}

func joinIDs(ids []int64, separator string) string {
	list := make([]string, len(ids))
	for i, id := range ids {
		list[i] = strconv.FormatInt(id, 10)
	}
	return strings.Join(list, separator)
}

// trigger is a row trigger of MySQL or SQLite, where each has a single event.
type trigger struct{ name, event, body string }

func rowTriggers(base, onInsert, onUpdate, onDelete string) []trigger {
	return []trigger{
		{name: base + "_insert", event: "INSERT", body: onInsert},
		{name: base + "_update", event: "UPDATE", body: onUpdate},
		{name: base + "_delete", event: "DELETE", body: onDelete},
	}
}

func (t trigger) create(quotedTable string) string {
	return fmt.Sprintf("CREATE TRIGGER %s AFTER %s ON %s FOR EACH ROW %s", t.name, t.event, quotedTable, t.body)
}

// spare stands in for t while t is replaced.
func (t trigger) spare() trigger {
	t.name += "_spare"
	return t
}

// replaceTriggers keeps a spare in place while each trigger is dropped and made
// again, so that no write in between is missed.
func replaceTriggers(quotedTable string, triggers []trigger) (statements []string) {
	const drop = "DROP TRIGGER IF EXISTS "
	for _, t := range triggers {
		spare := t.spare()
		statements = append(statements, drop+spare.name, spare.create(quotedTable), drop+t.name, t.create(quotedTable), drop+spare.name)
	}
	return statements
}

func notCurrent(what string) error {
	return fmt.Errorf("%s is missing, disabled or out of date: run the statements of Outbox.SQL", what)
}

// session is a *sql.DB, or one of its connections.
type session interface {
	ExecContext(ctx context.Context, statement string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, statement string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, statement string, args ...any) *sql.Row
}

// query reads all rows, so that the connection is free again when it returns.
// targets says where in a T the columns go.
func query[T any](ctx context.Context, db session, targets func(*T) []any, statement string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	rows, err := db.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		var one T
		if err := rows.Scan(targets(&one)...); err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

func queryTexts(ctx context.Context, db session, statement string, args ...any) ([]string, error) {
	return query(ctx, db, func(text *string) []any { return []any{text} }, statement, args...)
}
