package triggers

import (
	"context"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside/outbox"
)

func TestPostgresRecordsWritersWithOtherRightsAndSettings(t *testing.T) {
	d := open(t, outbox.Postgres)
	d.exec("CREATE TABLE products (id bigint PRIMARY KEY, details json)")
	var got recorder[int64]
	o, err := outbox.New(d.DB, outbox.Options{Dialect: outbox.Postgres, Table: d.schema + ".bestby_outbox"},
		outbox.Watch("product", got.Delete, d.schema+".products", "id"))
	must(t, err)
	d.exec(o.SQL()...)
	must(t, o.Check(t.Context()))

	role := d.schema + "_writer"
	d.exec("BEGIN", "CREATE ROLE "+role, "GRANT USAGE ON SCHEMA "+d.schema+" TO "+role, "GRANT INSERT ON products TO "+role,
		"SET LOCAL ROLE "+role, "SET LOCAL search_path = ''", "CREATE TEMP TABLE bestby_outbox (rule_name text, key_columns text) ON COMMIT DROP",
		"INSERT INTO "+d.schema+".products VALUES (1, '{}')",
		"RESET ROLE", "DROP OWNED BY "+role, "DROP ROLE "+role, "COMMIT")
	got.expect(t, o, 1)
	d.exec("BEGIN", "SET LOCAL session_replication_role = replica", "UPDATE products SET details = '[]'", "COMMIT")
	got.expect(t, o, 1)
}

func TestPostgresDrawsAnotherIDForOneThatIsTaken(t *testing.T) {
	d := open(t, outbox.Postgres)
	o, got := d.products()
	d.exec("CREATE SEQUENCE thrice",
		"CREATE FUNCTION clash() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$BEGIN NEW.id := 1 + nextval('thrice') / 3; RETURN NEW; END$$",
		"CREATE TRIGGER clash BEFORE INSERT ON bestby_outbox FOR EACH ROW EXECUTE FUNCTION clash()")
	d.exec("INSERT INTO products VALUES (1, 0), (2, 0), (3, 0), (4, 0)")
	got.expect(t, o, 1, 2, 3, 4)
}

func TestPostgresWatchesPartitionsAndTruncate(t *testing.T) {
	d := open(t, outbox.Postgres)
	d.exec(createProducts+" PARTITION BY RANGE (id)", "CREATE TABLE low PARTITION OF products FOR VALUES FROM (0) TO (10)")
	var got recorder[int64]
	o := d.install(byID(got.Delete))
	d.exec("CREATE TABLE high PARTITION OF products FOR VALUES FROM (10) TO (20)")
	expectError(t, o.Check(t.Context()), "high")
	d.exec(o.SQL()...)
	must(t, o.Check(t.Context()))

	d.exec("INSERT INTO low VALUES (1, 0), (2, 0)")
	got.expect(t, o, 1, 2)
	d.exec("UPDATE products SET id = 12 WHERE id = 2")
	got.expect(t, o, 2, 12)
	d.exec("TRUNCATE high")
	got.expect(t, o, 12)
	d.exec("TRUNCATE products")
	got.expect(t, o, 1)
}

func TestPostgresWatchesTablesThatInherit(t *testing.T) {
	d := open(t, outbox.Postgres)
	d.exec(createProducts, "CREATE TABLE books () INHERITS (products)", "INSERT INTO books VALUES (1, 0)")
	var got recorder[int64]
	o := d.install(byID(got.Delete))
	must(t, o.Check(t.Context()))
	d.exec("UPDATE products SET price = 1")
	got.expect(t, o, 1)
}

func TestABacklogIsReadByIndexThoughThePlannerThinksTheTableEmpty(t *testing.T) {
	d := open(t, outbox.Postgres)
	d.SetMaxOpenConns(1) // so that one session's counters tell all
	o, _ := d.products()
	d.exec("ALTER TABLE bestby_outbox SET (autovacuum_enabled = off)", "VACUUM ANALYZE bestby_outbox")
	for range 10 { // enough for a prepared statement to settle on a plan
		must(t, o.Drain(t.Context()))
	}
	const backlog = 30_000
	rowsRead := func() (n int) {
		d.exec("SELECT pg_stat_force_next_flush()") // a session reports its counters only now and then
		must(t, d.QueryRow("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relid = 'bestby_outbox'::regclass").Scan(&n))
		return n
	}
	d.exec("INSERT INTO products SELECT generate_series(1, 30000), 0")
	before := rowsRead()
	must(t, o.Drain(t.Context()))
	read := rowsRead() - before
	if read < backlog || read > 4*backlog {
		t.Errorf("the pass read %d rows, want each of %d about twice", read, backlog)
	}
	d.expectRows(0)
}

func TestASlowPollIsFollowedByALongerPause(t *testing.T) {
	d := open(t, outbox.Postgres)
	d.exec(createProducts)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var polls []time.Time
	o := d.install(byID(func(context.Context, ...int64) error {
		if polls = append(polls, time.Now()); len(polls) == 2 {
			stop()
		}
		d.exec("UPDATE products SET price = price + 1")
		return nil
	}))
	// The view makes each poll take 100 ms, as a million dead rows do.
	d.exec("INSERT INTO products VALUES (1, 0)", "ALTER TABLE bestby_outbox RENAME TO slow",
		"CREATE VIEW bestby_outbox AS SELECT * FROM slow WHERE (SELECT pg_sleep(0.1)::text = '')",
		"CREATE RULE quick AS ON DELETE TO bestby_outbox DO INSTEAD NOTHING")
	_ = o.Run(ctx)
	if gap := polls[1].Sub(polls[0]); gap < 500*time.Millisecond { // a busy machine only makes it longer
		t.Errorf("the polls were %v apart, want a poll and four times its length", gap)
	}
}
