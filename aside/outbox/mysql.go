package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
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
func (d mysql) createTable() string {
	return "CREATE TABLE IF NOT EXISTS " + d.outboxTable() +
		" (id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY, rule_name blob NOT NULL, key_columns longblob NOT NULL) ENGINE = InnoDB"
}

// key encodes a row's key as binary, since collations equate Bob and bob. CONCAT
// turns numbers, dates and UUIDs into text, and leaves bytes as they are.
func (d mysql) key(r Rule, row string) string {
	const column = "CONVERT(IF(CHARSET(CONCAT(%[1]s)) = 'binary', CONCAT('x:', HEX(CONCAT(%[1]s))), CONCAT('t:', CONVERT(%[1]s USING utf8mb4))) USING utf8mb4)"
	return "CAST(CONVERT(JSON_ARRAY(" + listColumns(d, r.columns, row, column) + ") USING utf8mb4) AS BINARY)"
}

func (d mysql) triggers(r Rule) []trigger {
	insert := func(row string) string {
		// The name is in hex, because what a backslash means depends on sql_mode.
		return fmt.Sprintf("INSERT INTO %s (rule_name, key_columns) VALUES (X'%x', %s);", d.outboxTable(), r.name, d.key(r, row))
	}
	onUpdate := fmt.Sprintf("%s IF %s <> %s THEN %s END IF;", insert("OLD"), d.key(r, "NEW"), d.key(r, "OLD"), insert("NEW"))
	if r.onChangeOf != nil {
		// Collations equate different texts, and different floats can print alike, so compare
		// both bytes and values. CAST cannot take a value larger than a packet.
		const differs = "NOT (%[1]s <=> %[2]s) OR NOT (LENGTH(%[1]s) <=> LENGTH(%[2]s)) OR LENGTH(%[1]s) > @@max_allowed_packet" +
			" OR NOT (CAST(%[1]s AS BINARY) <=> CAST(%[2]s AS BINARY))"
		onUpdate = fmt.Sprintf("IF %s THEN %s END IF;", anyChanged(d, r, differs), onUpdate)
	}
	return rowTriggers(baseName(d.table, r), labelled(insert("NEW")), labelled(onUpdate), labelled(insert("OLD")))
}

// labelled wraps statements in a block whose label is their hash. The server rewrites
// the body of a trigger when it shows it, so check compares only the labels.
func labelled(statements string) string {
	return fmt.Sprintf("v%s: BEGIN %s END", digest(statements), statements)
}

func (d mysql) createTriggers(r Rule) []string {
	return append(replaceTriggers(d.quote(r.table), d.triggers(r)), "DROP PROCEDURE IF EXISTS "+d.probeName(r), d.createProbe(r))
}

// rehearsal needs the privileges on columns that the triggers need, and touches no row.
func (d mysql) rehearsal(r Rule) string {
	return fmt.Sprintf("INSERT INTO %s (rule_name, key_columns) SELECT 'none', CONCAT(%s) FROM %s AS watched WHERE 1 = 0",
		d.outboxTable(), listColumns(d, r.allColumns(), "watched", "%[1]s IS NULL"), d.quote(r.table))
}

func (d mysql) probeName(r Rule) string { return baseName(d.table, r) + "_check" }

// createProbe makes a procedure that fails if the triggers would. Both run as their
// definer, the account that made them, whose privileges an ordinary user cannot look up.
// The server shows a trigger's body only to an account with the TRIGGER privilege.
func (d mysql) createProbe(r Rule) string {
	var names []string
	for _, t := range d.triggers(r) {
		names = append(names, "'"+t.name+"'")
	}
	usable := fmt.Sprintf("SELECT count(*) FROM information_schema.triggers WHERE event_object_schema = DATABASE() AND event_object_table = _utf8mb4 X'%x'"+
		" AND trigger_name IN (%s) AND LENGTH(action_statement) > 0 AND %s", r.table, strings.Join(names, ", "), isOwnTrigger)
	return fmt.Sprintf("CREATE PROCEDURE %s() MODIFIES SQL DATA SQL SECURITY DEFINER BEGIN %s; IF (%s) < %d THEN"+
		" SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'the definer lacks the TRIGGER privilege, or did not make this procedure'; END IF; END",
		d.probeName(r), d.rehearsal(r), usable, len(names))
}

const isOwnTrigger = "CAST(definer AS BINARY) = CAST(CURRENT_USER() AS BINARY)"

func (d mysql) check(ctx context.Context, db *sql.DB, r Rule) error {
	return withMySQLSession(ctx, db, func(ctx context.Context, s session) error {
		if err := d.checkTriggers(ctx, s, r); err != nil {
			return err
		}
		if err := d.checkEngine(ctx, s, r.table); err != nil {
			return err
		}
		if err := d.checkCascades(ctx, s, r); err != nil {
			return err
		}
		return d.checkTimestamps(ctx, s, r)
	})
}

func (d mysql) checkTriggers(ctx context.Context, s session, r Rule) error {
	type installed struct {
		name, label string
		isOwn       bool
	}
	current, err := query(ctx, s, func(t *installed) []any { return []any{&t.name, &t.label, &t.isOwn} },
		"SELECT trigger_name, COALESCE(SUBSTRING_INDEX(action_statement, ':', 1), ''), "+isOwnTrigger+` IS TRUE
FROM information_schema.triggers WHERE event_object_schema = DATABASE() AND event_object_table = ?`, r.table)
	if err != nil {
		return err
	}
	probe := d.rehearsal(r) // enough, if this user is the definer
	for _, t := range d.triggers(r) {
		label, _, _ := strings.Cut(t.body, ":")
		i := slices.IndexFunc(current, func(c installed) bool { return c.label == label && (c.name == t.name || c.name == t.spare().name) })
		if i < 0 {
			return fmt.Errorf("%w (to see a trigger, the user needs the TRIGGER privilege)", notCurrent("trigger "+t.name))
		}
		if !current[i].isOwn {
			probe = "CALL " + d.probeName(r) + "()"
		}
	}
	if _, err := s.ExecContext(ctx, probe); err != nil {
		return fmt.Errorf("trying the privileges of the triggers' definer: %w (run the statements of Outbox.SQL from an account that keeps"+
			" SELECT, INSERT and TRIGGER; to check it, any other user needs EXECUTE)", err)
	}
	return nil
}

// checkEngine wants InnoDB, so that a change and its row in the outbox commit together.
func (mysql) checkEngine(ctx context.Context, s session, table string) error {
	engines, err := queryTexts(ctx, s, "SELECT engine FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ? AND engine <> 'InnoDB'", table)
	if len(engines) > 0 {
		return fmt.Errorf("table %q uses the engine %s, so a change and its key may not commit together: use InnoDB", table, engines[0])
	}
	return err
}

var cascade = regexp.MustCompile(`(?m)^ *CONSTRAINT (.+) FOREIGN KEY .* ON (DELETE|UPDATE) (CASCADE|SET )`)

// checkCascades reads the table's definition, because MariaDB's information_schema hides
// foreign keys from a user whose privileges are on single tables.
func (d mysql) checkCascades(ctx context.Context, s session, r Rule) error {
	var name, definition string
	if err := s.QueryRowContext(ctx, "SHOW CREATE TABLE "+d.quote(r.table)).Scan(&name, &definition); err != nil {
		return err
	}
	if match := cascade.FindStringSubmatch(definition); match != nil {
		return fmt.Errorf("foreign key %s cascades or sets NULL, which fires no trigger: make it RESTRICT, and change the rows yourself", match[1])
	}
	return nil
}

func (mysql) checkTimestamps(ctx context.Context, s session, r Rule) error {
	timestamps, err := queryTexts(ctx, s, `SELECT column_name FROM information_schema.columns
WHERE table_schema = DATABASE() AND table_name = ? AND data_type = 'timestamp'`, r.table)
	for _, name := range timestamps {
		if slices.ContainsFunc(r.columns, func(column string) bool { return strings.EqualFold(column, name) }) {
			return fmt.Errorf("key column %q is a TIMESTAMP, whose text depends on each writer's time zone: use DATETIME", name)
		}
	}
	return err
}

func (d mysql) checkTable(ctx context.Context, db *sql.DB) error {
	return withMySQLSession(ctx, db, func(ctx context.Context, s session) error {
		var isReadOnly, hasCounter bool
		err := s.QueryRowContext(ctx, `SELECT CONCAT(@@read_only) NOT IN ('0', 'OFF'), EXISTS (SELECT 1 FROM information_schema.columns
WHERE table_schema = DATABASE() AND table_name = ? AND column_name = 'id' AND extra LIKE '%auto_increment%')`, d.table).Scan(&isReadOnly, &hasCounter)
		switch {
		case err != nil:
			return err
		case isReadOnly: // an administrator could delete there all the same
			return errors.New("the server is read-only, so it may lack the latest rows: connect to the primary")
		case !hasCounter:
			return fmt.Errorf("the id of %s lacks AUTO_INCREMENT, which fails the writers: make the table as Outbox.SQL does", d.outboxTable())
		}
		return d.checkEngine(ctx, s, d.table)
	})
}
