package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
)

type sqlite struct{ table string }

func (sqlite) quote(name string) string        { return enclose(`"`, name) }
func (d sqlite) quoteTable(name string) string { return d.quote(name) }
func (d sqlite) outboxTable() string           { return d.quote(d.table) }

func (d sqlite) deleteRows(ids []int64) string {
	return fmt.Sprintf("DELETE FROM %s WHERE id IN (%s)", d.outboxTable(), joinIDs(ids, ","))
}

// createTable needs AUTOINCREMENT. Otherwise a new row could take the id of one that
// a slower process is about to delete.
func (d sqlite) createTable() string {
	return "CREATE TABLE IF NOT EXISTS " + d.outboxTable() +
		" (id INTEGER PRIMARY KEY AUTOINCREMENT, rule_name TEXT NOT NULL, key_columns TEXT NOT NULL)"
}

func (d sqlite) key(r Rule, row string) string {
	const column = "CASE typeof(%[1]s) WHEN 'blob' THEN 'x:' || hex(%[1]s) ELSE 't:' || %[1]s END"
	return "json_array(" + listColumns(d, r.columns, row, column) + ")"
}

func (d sqlite) triggers(r Rule) []trigger {
	insert := func(row string) string {
		return fmt.Sprintf("INSERT INTO %s (rule_name, key_columns) SELECT %s, %s", d.outboxTable(), enclose("'", r.name), d.key(r, row))
	}
	block := func(statements string) string { return "BEGIN " + statements + "; END" }
	onUpdate := block(fmt.Sprintf("%s; %s WHERE %s <> %s", insert("OLD"), insert("NEW"), d.key(r, "NEW"), d.key(r, "OLD")))
	if r.onChangeOf != nil {
		const differs = "%[1]s IS NOT %[2]s COLLATE BINARY OR typeof(%[1]s) <> typeof(%[2]s)" // 1 equals 1.0
		onUpdate = "WHEN " + anyChanged(d, r, differs) + " " + onUpdate
	}
	return rowTriggers(baseName(d.table, r), block(insert("NEW")), onUpdate, block(insert("OLD")))
}

func (d sqlite) createTriggers(r Rule) []string {
	return replaceTriggers(d.quote(r.table), d.triggers(r))
}

func (d sqlite) check(ctx context.Context, db *sql.DB, r Rule) error {
	current, err := queryTexts(ctx, db, "SELECT sql FROM sqlite_master WHERE type = 'trigger'")
	if err != nil {
		return err
	}
	table := d.quote(r.table)
	for _, t := range d.triggers(r) {
		if !slices.Contains(current, t.create(table)) && !slices.Contains(current, t.spare().create(table)) {
			return notCurrent("trigger " + t.name)
		}
	}
	return d.checkReplace(ctx, db, r)
}

// checkReplace looks for a unique constraint that lacks a key column. REPLACE can
// then remove a row with another key, and by default fires no trigger for that row.
func (sqlite) checkReplace(ctx context.Context, db *sql.DB, r Rule) error {
	const constraintsWithoutColumn = `
SELECT 'index ' || list.name FROM pragma_index_list(?1) AS list
WHERE list."unique" AND NOT EXISTS (
  SELECT 1 FROM pragma_index_xinfo(list.name) AS part
  WHERE part.key AND part.name = ?2 COLLATE NOCASE AND part.coll = 'BINARY' COLLATE NOCASE)
UNION ALL
SELECT 'the primary key' FROM pragma_table_info(?1) WHERE pk
GROUP BY pk > 0 HAVING NOT max(name = ?2 COLLATE NOCASE)`

	var isRecursive bool
	if err := db.QueryRowContext(ctx, "PRAGMA recursive_triggers").Scan(&isRecursive); err != nil || isRecursive {
		return err
	}
	for _, column := range r.columns {
		constraints, err := queryTexts(ctx, db, constraintsWithoutColumn, r.table, column)
		if err != nil {
			return err
		}
		if len(constraints) > 0 {
			return fmt.Errorf("a REPLACE that conflicts on %s removes a row unnoticed: set PRAGMA recursive_triggers = ON on every connection", constraints[0])
		}
	}
	return nil
}

// checkTable finds a table that a migration tool has made again in its own way.
func (d sqlite) checkTable(ctx context.Context, db *sql.DB) error {
	faulty, err := queryTexts(ctx, db, "SELECT name FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE AND sql NOT LIKE '%AUTOINCREMENT%'", d.table)
	if len(faulty) > 0 {
		return fmt.Errorf("the id of %s lacks AUTOINCREMENT, so a row could be deleted undelivered: make the table as Outbox.SQL does", d.outboxTable())
	}
	return err
}
