package outbox

import (
	"context"
	"database/sql"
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

// createTable takes no ids from a sequence, because lastval() would then give a writer
// the outbox's id in place of its own row's. An id is 32 bits of the transaction's id,
// and 31 of its age in microseconds. So ids rise, and no writer waits for another's.
func (d postgres) createTable() []string {
	const (
		transaction = "(pg_current_xact_id()::text::bigint & 4294967295)"
		age         = "((date_part('epoch', clock_timestamp() - now()) * 1000000)::bigint & 2147483647)"
	)
	return []string{"CREATE TABLE IF NOT EXISTS " + d.outboxTable() +
		" (id bigint PRIMARY KEY DEFAULT (" + transaction + " << 31) + " + age + ", rule_name text NOT NULL, key_columns text NOT NULL)"}
}

// deleteRows writes "id + 0" so that the index serves only the range. If the planner
// could use it for the list, it would count a lookup for each id, and choose to scan
// the whole table for every page instead.
func (d postgres) deleteRows(ids []int64) string {
	return fmt.Sprintf("DELETE FROM %s WHERE id BETWEEN %d AND %d AND id + 0 IN (%s)", d.outboxTable(), slices.Min(ids), slices.Max(ids), joinIDs(ids, ","))
}

// key encodes a row's key. COALESCE reduces a domain to its base type.
func (d postgres) key(r Rule, row string) string {
	const column = `CASE WHEN pg_typeof(COALESCE(%[1]s, NULL)) = 'bytea'::regtype THEN 'x:' || substr(%[1]s::text, 3) ELSE 't:' || (to_jsonb(%[1]s) #>> '{}') END`
	return "json_build_array(" + listColumns(d, r, row, column) + ")::text"
}

// source is an expression for the text of the trigger function. The function trusts
// no search_path, so the server writes the outbox's full name into it.
func (d postgres) source(r Rule) string {
	placeholder := "outbox_" + digest(r.name, d.key(r, "OLD"))
	record := func(key string) string { // an id that is taken must not fail the writer
		const untilInserted = "LOOP INSERT INTO %s (rule_name, key_columns) VALUES (%s, %s) ON CONFLICT DO NOTHING; EXIT WHEN FOUND; END LOOP;"
		return fmt.Sprintf(untilInserted, placeholder, d.literal(r.name), key)
	}
	body := fmt.Sprintf(`
DECLARE
  old_key text;
  new_key text;
BEGIN
  IF TG_OP = 'TRUNCATE' THEN
    FOR old_key IN EXECUTE %[2]s || TG_RELID::regclass::text || ' AS watched' LOOP
      %[1]s
    END LOOP;
    RETURN NULL;
  END IF;
  IF TG_OP <> 'INSERT' THEN
    old_key := %[3]s;
    %[1]s
  END IF;
  IF TG_OP <> 'DELETE' THEN
    new_key := %[4]s;
    IF new_key IS DISTINCT FROM old_key THEN
      %[5]s
    END IF;
  END IF;
  RETURN NULL;
END
`, record("old_key"), d.literal("SELECT DISTINCT ("+d.key(r, "watched")+`) COLLATE "C" FROM `), d.key(r, "OLD"), d.key(r, "NEW"), record("new_key"))
	return fmt.Sprintf("replace(%s, '%s', (SELECT format('%%s.%%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = %s::regclass))",
		d.literal(body), placeholder, d.literal(d.outboxTable()))
}

// family is a query for the watched table, its partitions, and the tables that
// inherit from it. Each needs a trigger for TRUNCATE. All but the partitions, which
// get their parent's, need a row trigger too.
func (d postgres) family(r Rule) string {
	return fmt.Sprintf(`WITH RECURSIVE family (member, needs_own_row_trigger) AS (
    SELECT %s::regclass::oid, true
    UNION SELECT inhrelid, NOT relispartition FROM family JOIN pg_inherits ON inhparent = member JOIN pg_class ON oid = inhrelid
  ) SELECT member::regclass, needs_own_row_trigger FROM family`, d.literal(d.quoteTable(r.table)))
}

// createTriggers is one statement, so that no writer sees it half done.
//
//   - SECURITY DEFINER lets the trigger work for writers who may not touch the outbox.
//   - The function's settings give a key the same text in every writer's session.
//   - ENABLE ALWAYS fires the triggers for replicated writes too.
func (d postgres) createTriggers(r Rule) []string {
	return []string{"DO " + d.literal(fmt.Sprintf(`
DECLARE
  fn text := (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = %[2]s::regclass) || '.%[1]s()';
  watched regclass;
  needs_row_trigger boolean;
BEGIN
  EXECUTE format('CREATE OR REPLACE FUNCTION %%s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET timezone = ''UTC'' SET bytea_output = hex AS %%L', fn, %[3]s);
  EXECUTE format('REVOKE ALL ON FUNCTION %%s FROM PUBLIC', fn);
  FOR watched, needs_row_trigger IN %[4]s LOOP
    IF needs_row_trigger THEN
      EXECUTE format('CREATE OR REPLACE TRIGGER %[1]s_row AFTER INSERT OR UPDATE OR DELETE ON %%s FOR EACH ROW EXECUTE FUNCTION %%s', watched, fn);
    END IF;
    EXECUTE format('CREATE OR REPLACE TRIGGER %[1]s_truncate BEFORE TRUNCATE ON %%s EXECUTE FUNCTION %%s', watched, fn);
    EXECUTE format('ALTER TABLE %%s ENABLE ALWAYS TRIGGER %[1]s_row, ENABLE ALWAYS TRIGGER %[1]s_truncate', watched);
  END LOOP;
END
`, baseName(d.table, r), d.literal(d.outboxTable()), d.source(r), d.family(r)))}
}

func (d postgres) check(ctx context.Context, db *sql.DB, r Rule) error {
	unwatched, err := queryTexts(ctx, db, fmt.Sprintf(`SELECT member::text FROM (%[2]s) AS family WHERE 2 <> (
  SELECT count(*) FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
  WHERE tgrelid = member AND tgname IN ('%[1]s_row', '%[1]s_truncate') AND tgenabled = 'A'
    AND prosecdef AND 'search_path=pg_catalog, pg_temp' = ANY (proconfig) AND prosrc = %[3]s)`,
		baseName(d.table, r), d.family(r), d.source(r)))
	if len(unwatched) > 0 {
		return notCurrent("a trigger on " + strings.Join(unwatched, ", "))
	}
	return err
}

func (postgres) checkTable(context.Context, *sql.DB) error { return nil }
