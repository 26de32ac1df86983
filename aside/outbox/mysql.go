package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
)

type mysql struct{ table string }

func (mysql) quote(name string) string        { return enclose("`", name) }
func (d mysql) quoteTable(name string) string { return d.quote(name) }
func (d mysql) outboxTable() string           { return d.quote(d.table) }

// deleteRows looks up each id by a join. With IN, InnoDB also locks neighbouring
// rows, and so waits for writers that have not committed yet.
func (d mysql) deleteRows(ids []int64) string {
	return fmt.Sprintf("DELETE %[1]s FROM (SELECT %[2]s AS id) AS bestby_delivered STRAIGHT_JOIN %[1]s FORCE INDEX (PRIMARY) ON %[1]s.id = bestby_delivered.id",
		d.outboxTable(), joinIDs(ids, " AS id UNION ALL SELECT "))
}

// createTable uses blobs, which no connection's character set can change.
func (d mysql) createTable() []string {
	return []string{"CREATE TABLE IF NOT EXISTS " + d.outboxTable() +
		" (id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY, rule_name blob NOT NULL, key_columns longblob NOT NULL) ENGINE = InnoDB"}
}

// key encodes a row's key as binary, since collations equate Bob and bob. CONCAT
// turns numbers, dates and UUIDs into text, and leaves bytes as they are.
func (d mysql) key(r Rule, row string) string {
	const column = "CONVERT(IF(CHARSET(CONCAT(%[1]s)) = 'binary', CONCAT('x:', HEX(CONCAT(%[1]s))), CONCAT('t:', CONVERT(%[1]s USING utf8mb4))) USING utf8mb4)"
	return "CAST(CONVERT(JSON_ARRAY(" + listColumns(d, r, row, column) + ") USING utf8mb4) AS BINARY)"
}

func (d mysql) triggers(r Rule) []trigger {
	insert := func(row string) string {
		// The name is in hex, because what a backslash means depends on sql_mode.
		return fmt.Sprintf("INSERT INTO %s (rule_name, key_columns) VALUES (X'%x', %s);", d.outboxTable(), r.name, d.key(r, row))
	}
	onUpdate := fmt.Sprintf("%s IF %s <> %s THEN %s END IF;", insert("OLD"), d.key(r, "NEW"), d.key(r, "OLD"), insert("NEW"))
	return rowTriggers(baseName(d.table, r), labelled(insert("NEW")), labelled(onUpdate), labelled(insert("OLD")))
}

// labelled wraps statements in a block whose label is their hash. The server rewrites
// the body of a trigger when it shows it, so check compares only the labels.
func labelled(statements string) string {
	return fmt.Sprintf("v%s: BEGIN %s END", digest(statements), statements)
}

func (d mysql) createTriggers(r Rule) []string {
	return replaceTriggers(d.quote(r.table), d.triggers(r))
}

func (d mysql) check(ctx context.Context, db *sql.DB, r Rule) error {
	current, err := queryTexts(ctx, db, `SELECT CONCAT(trigger_name, ' ', SUBSTRING_INDEX(action_statement, ':', 1))
FROM information_schema.triggers WHERE event_object_schema = DATABASE() AND event_object_table = ?`, r.table)
	if err != nil {
		return err
	}
	for _, t := range d.triggers(r) {
		if label, _, _ := strings.Cut(t.body, ":"); !slices.Contains(current, t.name+" "+label) {
			return fmt.Errorf("%w (to see a trigger, the user needs the TRIGGER privilege)", notCurrent("trigger "+t.name))
		}
	}
	if err := d.checkCascades(ctx, db, r); err != nil {
		return err
	}
	return d.checkTimestamps(ctx, db, r)
}

func (mysql) checkCascades(ctx context.Context, db *sql.DB, r Rule) error {
	cascades, err := queryTexts(ctx, db, `SELECT constraint_name FROM information_schema.referential_constraints
WHERE constraint_schema = DATABASE() AND table_name = ?
  AND (update_rule NOT IN ('RESTRICT', 'NO ACTION') OR delete_rule NOT IN ('RESTRICT', 'NO ACTION'))`, r.table)
	if len(cascades) > 0 {
		return fmt.Errorf("foreign key %q cascades or sets NULL, which fires no trigger: make it RESTRICT, and change the rows yourself", cascades[0])
	}
	return err
}

func (mysql) checkTimestamps(ctx context.Context, db *sql.DB, r Rule) error {
	timestamps, err := queryTexts(ctx, db, `SELECT column_name FROM information_schema.columns
WHERE table_schema = DATABASE() AND table_name = ? AND data_type = 'timestamp'`, r.table)
	for _, name := range timestamps {
		if slices.ContainsFunc(r.columns, func(column string) bool { return strings.EqualFold(column, name) }) {
			return fmt.Errorf("key column %q is a TIMESTAMP, whose text depends on each writer's time zone: use DATETIME", name)
		}
	}
	return err
}

func (mysql) checkTable(context.Context, *sql.DB) error { return nil }
