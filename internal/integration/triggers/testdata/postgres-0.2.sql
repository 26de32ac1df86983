-- What Outbox.SQL returned in version 0.2 for the rule byID.
CREATE TABLE IF NOT EXISTS "bestby_outbox" (id bigint PRIMARY KEY DEFAULT ((pg_current_xact_id()::text::bigint & 4294967295) << 31) + ((date_part('epoch', clock_timestamp() - now()) * 1000000)::bigint & 2147483647), rule_name text NOT NULL, key_columns text NOT NULL);
SELECT watched."id" FROM "products" AS watched WHERE 1 = 0;
DO $qce6a5d2e9afc$
DECLARE
  fn text := (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = '"bestby_outbox"'::regclass) || '.bestby_product_7177b8bf4d28()';
  watched regclass;
  needs_row_trigger boolean;
BEGIN
  EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
    SET search_path = pg_catalog, pg_temp SET timezone = ''UTC'' SET bytea_output = hex AS %L', fn, replace($q5cf21960c5c3$
DECLARE
  old_key text;
  new_key text;
BEGIN
  IF TG_OP = 'TRUNCATE' THEN
    FOR old_key IN EXECUTE $qd410a764fee3$SELECT DISTINCT (json_build_array(CASE WHEN pg_typeof(COALESCE(watched."id", NULL)) = 'bytea'::regtype THEN 'x:' || substr(watched."id"::text, 3) ELSE 't:' || (to_jsonb(watched."id") #>> '{}') END)::text) COLLATE "C" FROM $qd410a764fee3$ || TG_RELID::regclass::text || ' AS watched' LOOP
      LOOP INSERT INTO outbox_f3f1f1e259c3 (rule_name, key_columns) VALUES ('product', old_key) ON CONFLICT DO NOTHING; EXIT WHEN FOUND; END LOOP;
    END LOOP;
    RETURN NULL;
  END IF;
  IF TG_OP <> 'INSERT' THEN
    old_key := json_build_array(CASE WHEN pg_typeof(COALESCE(OLD."id", NULL)) = 'bytea'::regtype THEN 'x:' || substr(OLD."id"::text, 3) ELSE 't:' || (to_jsonb(OLD."id") #>> '{}') END)::text;
    LOOP INSERT INTO outbox_f3f1f1e259c3 (rule_name, key_columns) VALUES ('product', old_key) ON CONFLICT DO NOTHING; EXIT WHEN FOUND; END LOOP;
  END IF;
  IF TG_OP <> 'DELETE' THEN
    new_key := json_build_array(CASE WHEN pg_typeof(COALESCE(NEW."id", NULL)) = 'bytea'::regtype THEN 'x:' || substr(NEW."id"::text, 3) ELSE 't:' || (to_jsonb(NEW."id") #>> '{}') END)::text;
    IF new_key IS DISTINCT FROM old_key THEN
      LOOP INSERT INTO outbox_f3f1f1e259c3 (rule_name, key_columns) VALUES ('product', new_key) ON CONFLICT DO NOTHING; EXIT WHEN FOUND; END LOOP;
    END IF;
  END IF;
  RETURN NULL;
END
$q5cf21960c5c3$, 'outbox_f3f1f1e259c3', (SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = '"bestby_outbox"'::regclass)));
  EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', fn);
  FOR watched, needs_row_trigger IN WITH RECURSIVE family (member, needs_own_row_trigger) AS (
    SELECT '"products"'::regclass::oid, true
    UNION SELECT inhrelid, NOT relispartition FROM family JOIN pg_inherits ON inhparent = member JOIN pg_class ON oid = inhrelid
  ) SELECT member::regclass, needs_own_row_trigger FROM family LOOP
    IF needs_row_trigger THEN
      EXECUTE format('CREATE OR REPLACE TRIGGER bestby_product_7177b8bf4d28_row AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION %s', watched, fn);
    END IF;
    EXECUTE format('CREATE OR REPLACE TRIGGER bestby_product_7177b8bf4d28_truncate BEFORE TRUNCATE ON %s EXECUTE FUNCTION %s', watched, fn);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER bestby_product_7177b8bf4d28_row, ENABLE ALWAYS TRIGGER bestby_product_7177b8bf4d28_truncate', watched);
  END LOOP;
END
$qce6a5d2e9afc$;
