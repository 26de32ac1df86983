package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
)

type postgres struct{ table string }

func (postgres) quote(name string) string { return enclose(`"`, name) }
func (d postgres) outboxTable() string    { return d.quoteTable(d.table) }

func (d postgres) quoteTable(name string) string {
	if schema, table, ok := strings.Cut(name, "."); ok {
		return d.quote(schema) + "." + d.quote(table)
	}
	return d.quote(name)
}

// literal quotes text so that it means the same with any standard_conforming_strings.
func (postgres) literal(text string) string {
	if !strings.ContainsAny(text, `'\`) {
		return "'" + text + "'"
	}
	delimiter := "$q" + digest(text) + "$"
	return delimiter + text + delimiter
}

// postgresID uses no sequence, because lastval() would then give a writer the outbox's
// id in place of its own row's. An id is 32 bits of the transaction's id, and 31 of
// its age in microseconds. So ids rise, and no writer waits for another's.
const postgresID = "((pg_current_xact_id()::text::bigint & 4294967295) << 31) + " +
	"((date_part('epoch', clock_timestamp() - now()) * 1000000)::bigint & 2147483647)"

func (d postgres) createTable() string {
	return "CREATE TABLE IF NOT EXISTS " + d.outboxTable() +
		" (id bigint PRIMARY KEY DEFAULT " + postgresID + ", rule_name text NOT NULL, key_columns text NOT NULL)"
}

// deleteRows writes "id + 0" so that the index serves only the range. If the planner
// could use it for the list, it would count a lookup for each id, and choose to scan
// the whole table for every page instead.
func (d postgres) deleteRows(ids []int64) string {
	return fmt.Sprintf("DELETE FROM %s WHERE id BETWEEN %d AND %d AND id + 0 IN (%s)", d.outboxTable(), slices.Min(ids), slices.Max(ids), joinIDs(ids, ","))
}

// oneLine joins the lines of a template. Migration tools split a file at lines that
// end in a semicolon, and a checkout with CRLF would change a function's text.
func (postgres) oneLine(template string) string { return strings.Join(strings.Fields(template), " ") }

// key encodes a row's key. COALESCE reduces a domain to its base type. The planner may
// evaluate the arm that is not taken, and fail on a backslash, unless to_jsonb is in it.
func (d postgres) key(r Rule, row string) string {
	const column = `CASE WHEN pg_typeof(COALESCE(%[1]s, NULL)) = 'bytea'::regtype THEN 'x:' || encode((to_jsonb(%[1]s) #>> '{}')::bytea, 'hex') ELSE 't:' || (to_jsonb(%[1]s) #>> '{}') END`
	return "json_build_array(" + listColumns(d, r.columns, row, column) + ")::text"
}

// sameColumns compares the stored bytes of some columns in two rows. That needs
// no = operator, which json lacks, and heeds no collation.
func (d postgres) sameColumns(columns []string, before, after string) string {
	return "record_image_eq(ROW(" + listColumns(d, columns, before, "%[1]s") + "), ROW(" + listColumns(d, columns, after, "%[1]s") + "))"
}

// unchanged is true of an UPDATE that the rule ignores.
func (d postgres) unchanged(r Rule, before, after string) string {
	if r.onChangeOf == nil {
		return "record_image_eq(" + before + ", " + after + ")"
	}
	return d.sameColumns(r.allColumns(), before, after)
}

// postgresFunction is the body of a trigger function. It has four steps.
//
//  1. A subscriber that receives the outbox's table adds no rows of its own for
//     replicated writes. Their ids would clash with the publisher's, and stop replication.
//  2. TRUNCATE records the key of every row.
//  3. The keys are read with plans that the session keeps. Those fail once a column has
//     another type or is gone, and the handler then plans afresh. A key that it cannot read
//     becomes [null], which a pass counts and logs. These blocks must not write, or each row
//     would take a transaction id. They avoid to_jsonb(OLD), which some json values fail.
//  4. The keys are recorded.
const postgresFunction = `
DECLARE
  old_key text;
  new_key text;
  new_id bigint;
  ignored boolean;
BEGIN
  IF current_setting('session_replication_role') = 'replica' THEN
    IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = {outbox}::regclass) THEN
      RETURN NULL;
    END IF;
  END IF;

  IF TG_OP = 'TRUNCATE' THEN
    BEGIN
      FOR old_key IN EXECUTE {select keys} || TG_RELID::regclass::text || ' AS watched' LOOP
        {record old_key}
      END LOOP;
    EXCEPTION WHEN undefined_column OR insufficient_privilege THEN
      old_key := '[null]';
      {record old_key}
    END;
    RETURN NULL;
  END IF;

  BEGIN
    IF TG_OP = 'UPDATE' THEN
      IF {unchanged} THEN RETURN NULL; END IF;
      old_key := {old key};
      IF NOT {same key} THEN new_key := {new key}; END IF;
    ELSIF TG_OP = 'INSERT' THEN
      new_key := {new key};
    ELSE
      old_key := {old key};
    END IF;
  EXCEPTION WHEN OTHERS THEN
    BEGIN
      IF TG_OP = 'UPDATE' THEN
        EXECUTE {select unchanged} INTO ignored USING OLD, NEW;
        IF ignored THEN RETURN NULL; END IF;
      END IF;
    EXCEPTION WHEN OTHERS THEN
      NULL;
    END;
    BEGIN
      IF TG_OP <> 'INSERT' THEN EXECUTE {select key} INTO old_key USING OLD; END IF;
      IF TG_OP <> 'DELETE' THEN EXECUTE {select key} INTO new_key USING NEW; END IF;
      new_key := nullif(new_key, old_key);
    EXCEPTION WHEN OTHERS THEN
      new_key := '[null]';
    END;
  END;

  IF old_key IS NOT NULL THEN {record old_key} END IF;
  IF new_key IS NOT NULL THEN {record new_key} END IF;
  RETURN NULL;
END`

// source is an expression for the text of the trigger function. The function trusts
// no search_path, so the server writes the outbox's full name into it.
func (d postgres) source(r Rule) string {
	placeholder := "outbox_" + digest(r.name, d.key(r, "OLD"))
	// An id that is taken must not fail the writer. The function draws the id itself,
	// because the server would prepare the column's default anew for each row.
	record := func(key string) string {
		const untilInserted = "LOOP new_id := %s; INSERT INTO %s_name (id, rule_name, key_columns) VALUES (new_id, %s, %s) ON CONFLICT DO NOTHING; EXIT WHEN FOUND; END LOOP;"
		return fmt.Sprintf(untilInserted, postgresID, placeholder, d.literal(r.name), key)
	}
	body := strings.NewReplacer(
		"{outbox}", placeholder+"_text",
		"{old key}", d.key(r, "OLD"),
		"{new key}", d.key(r, "NEW"),
		"{unchanged}", d.unchanged(r, "OLD", "NEW"),
		"{same key}", d.sameColumns(r.columns, "OLD", "NEW"),
		"{select key}", d.literal("SELECT "+d.key(r, "($1)")),
		"{select keys}", d.literal("SELECT DISTINCT ("+d.key(r, "watched")+`) COLLATE "C" FROM `),
		"{select unchanged}", d.literal("SELECT "+d.unchanged(r, "($1)", "($2)")),
		"{record old_key}", record("old_key"),
		"{record new_key}", record("new_key"),
	).Replace(d.oneLine(postgresFunction))
	return fmt.Sprintf(d.oneLine(`(SELECT replace(replace(%[1]s, '%[2]s_name', full_name), '%[2]s_text', quote_literal(full_name))
  FROM pg_class, format('%%s.%%I', relnamespace::regnamespace, relname) AS full_name WHERE oid = %[3]s::regclass)`),
		d.literal(body), placeholder, d.literal(d.outboxTable()))
}

// family is a query for the watched table, its partitions, and the tables that
// inherit from it. Each needs a trigger for TRUNCATE. All but the partitions, which
// get their parent's, need a row trigger too.
func (d postgres) family(r Rule) string {
	return fmt.Sprintf(d.oneLine(`WITH RECURSIVE family (member, needs_own_row_trigger) AS (
    SELECT %s::regclass::oid, true
    UNION SELECT inhrelid, NOT relispartition FROM family JOIN pg_inherits ON inhparent = member JOIN pg_class ON oid = inhrelid
  ) SELECT member::regclass, needs_own_row_trigger FROM family`), d.literal(d.quoteTable(r.table)))
}

// createTriggers is one statement, so that no writer sees it half done.
//
//   - SECURITY DEFINER lets the trigger work for writers who may not touch the outbox.
//   - The function's settings give a key the same text in every writer's session.
//   - A new partition gets a copy of the row trigger, for which its maker needs EXECUTE.
//   - ENABLE ALWAYS fires the triggers for replicated writes too.
func (d postgres) createTriggers(r Rule) []string {
	return []string{"DO " + d.literal(fmt.Sprintf(d.oneLine(`
DECLARE
  fn text := (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = %[2]s::regclass) || '.%[1]s()';
  watched regclass;
  needs_row_trigger boolean;
  partition_maker regrole;
BEGIN
  EXECUTE format('CREATE OR REPLACE FUNCTION %%s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET timezone = ''UTC'' AS %%L', fn, %[3]s);
  EXECUTE format('REVOKE ALL ON FUNCTION %%s FROM PUBLIC', fn);
  FOR watched, needs_row_trigger IN %[4]s LOOP
    FOR partition_maker IN SELECT relowner FROM pg_class WHERE oid = watched AND relkind = 'p' LOOP
      EXECUTE format('GRANT EXECUTE ON FUNCTION %%s TO %%s', fn, partition_maker);
    END LOOP;
    IF needs_row_trigger THEN
      EXECUTE format('CREATE OR REPLACE TRIGGER %[1]s_row AFTER INSERT OR UPDATE OR DELETE ON %%s FOR EACH ROW EXECUTE FUNCTION %%s', watched, fn);
    END IF;
    EXECUTE format('CREATE OR REPLACE TRIGGER %[1]s_truncate BEFORE TRUNCATE ON %%s EXECUTE FUNCTION %%s', watched, fn);
    EXECUTE format('ALTER TABLE %%s ENABLE ALWAYS TRIGGER %[1]s_row, ENABLE ALWAYS TRIGGER %[1]s_truncate', watched);
  END LOOP;
END
`), baseName(d.table, r), d.literal(d.outboxTable()), d.source(r), d.family(r)))}
}

// check reads only the catalog, so it makes no writer wait.
func (d postgres) check(ctx context.Context, db *sql.DB, r Rule) error {
	unwatched, err := queryTexts(ctx, db, fmt.Sprintf(`SELECT member::text FROM (%[2]s) AS family WHERE 2 <> (
  SELECT count(*) FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
  WHERE tgrelid = member AND tgname IN ('%[1]s_row', '%[1]s_truncate') AND tgenabled = 'A'
    AND prosecdef AND 'search_path=pg_catalog, pg_temp' = ANY (proconfig) AND prosrc = %[3]s)`,
		baseName(d.table, r), d.family(r), d.source(r)))
	if err != nil {
		return err
	}
	if len(unwatched) > 0 {
		return notCurrent("a trigger on " + strings.Join(unwatched, ", "))
	}
	return d.checkAccess(ctx, db, r)
}

// checkAccess fails if the trigger function, which runs as its owner, cannot read the
// rule's columns or write to the outbox.
func (d postgres) checkAccess(ctx context.Context, db *sql.DB, r Rule) error {
	names := func(columns []string) string {
		list := make([]string, len(columns))
		for i, column := range columns {
			list[i] = d.literal(column)
		}
		return strings.Join(list, ", ")
	}
	limitedByPolicies := func(table string) string {
		return fmt.Sprintf(`%[1]s.relrowsecurity AND NOT (rolsuper OR rolbypassrls)
    AND (%[1]s.relforcerowsecurity OR NOT pg_has_role(proowner, %[1]s.relowner, 'USAGE'))`, table)
	}
	return d.faults(ctx, db, fmt.Sprintf(`SELECT DISTINCT format(fault, member, rolname, box.oid::regclass) FROM (%[2]s) AS family
JOIN pg_class watched ON watched.oid = member
JOIN pg_class box ON box.oid = %[3]s::regclass
JOIN pg_trigger ON tgrelid = member AND tgname = '%[1]s_row'
JOIN pg_proc ON pg_proc.oid = tgfoid
JOIN pg_roles ON pg_roles.oid = proowner,
LATERAL (VALUES
  (NOT (has_schema_privilege(proowner, box.relnamespace, 'USAGE') AND has_any_column_privilege(proowner, box.oid, 'INSERT')),
    'writes fail, because %%2$I, who owns the trigger function, may not insert into %%3$s: grant that'),
  (%[6]s,
    'row-level security on %%3$s applies to %%2$I, who owns the trigger function: disable it on that table'),
  (%[7]s,
    'TRUNCATE would miss keys, because row-level security on %%1$s applies to %%2$I: give the trigger function an owner with BYPASSRLS'),
  (NOT has_schema_privilege(proowner, watched.relnamespace, 'USAGE') OR EXISTS (SELECT FROM pg_attribute
      WHERE attrelid = member AND attname IN (%[4]s) AND NOT has_column_privilege(proowner, attrelid, attnum, 'SELECT')),
    'TRUNCATE would miss keys, because %%2$I, who owns the trigger function, may not select from %%1$s: grant that'),
  (EXISTS (SELECT FROM pg_attribute WHERE attrelid = member AND attname IN (%[5]s) AND attgenerated = 'v'),
    'the rule names a virtual generated column of %%1$s, which a trigger cannot read: make it STORED, or name the columns that it is made from'),
  (watched.relkind = 'p' AND NOT has_function_privilege(watched.relowner, tgfoid, 'EXECUTE'),
    'the owner of %%1$s cannot add a partition: run the statements of Outbox.SQL')
) AS checks (found, fault) WHERE found`,
		baseName(d.table, r), d.family(r), d.literal(d.outboxTable()), names(r.columns), names(r.allColumns()),
		limitedByPolicies("box"), limitedByPolicies("watched")))
}

// checkTable fails if rows can be hidden from this connection, or vanish undelivered.
func (d postgres) checkTable(ctx context.Context, db *sql.DB) error {
	return d.faults(ctx, db, fmt.Sprintf(`SELECT format(fault, box.oid::regclass) FROM pg_class box, LATERAL (VALUES
  (row_security_active(box.oid),
    'row-level security can hide the rows of %%s from this connection: disable it on that table'),
  (relpersistence <> 'p',
    '%%s is not logged, so a crash would lose its rows: use ALTER TABLE with SET LOGGED'),
  (EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = box.oid),
    '%%s is a copy that a subscription fills and empties: connect to the publisher, drop the subscription, or give this database its own Options.Table')
) AS checks (found, fault) WHERE box.oid = %s::regclass AND found`, d.literal(d.outboxTable())))
}

// faults makes an error of the rows of a query, if it has any.
func (postgres) faults(ctx context.Context, db *sql.DB, statement string) error {
	faults, err := queryTexts(ctx, db, statement)
	if len(faults) > 0 {
		return errors.New(strings.Join(faults, "; "))
	}
	return err
}
