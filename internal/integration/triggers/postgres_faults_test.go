package triggers

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bestby-go/bestby/aside/outbox"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// openPostgresSession has one connection, which keeps its plans and its role.
func openPostgresSession(t *testing.T) *database {
	d := open(t, outbox.Postgres)
	d.SetMaxOpenConns(1)
	return d
}

// postgresRole makes a role that may create tables in the test's schema.
func (d *database) postgresRole(name string) string {
	role := d.schema + "_" + name
	d.exec("CREATE ROLE "+role, "GRANT ALL ON SCHEMA "+d.schema+" TO "+role)
	d.t.Cleanup(func() { d.exec("RESET ROLE", "DROP OWNED BY "+role+" CASCADE", "DROP ROLE "+role) })
	return role
}

func (d *database) needPostgres18() {
	var version int
	must(d.t, d.QueryRow("SELECT current_setting('server_version_num')::int").Scan(&version))
	if version < 180000 {
		d.t.Skip("this needs PostgreSQL 18: set BESTBY_POSTGRES_BIN")
	}
}

// expectPostgresKeys reads the table itself, since Drain fails while Check does.
func (d *database) expectPostgresKeys(want string) {
	d.t.Helper()
	var got string
	must(d.t, d.QueryRow("WITH gone AS (DELETE FROM bestby_outbox RETURNING *) SELECT coalesce(string_agg(key_columns, ' ' ORDER BY id), '') FROM gone").Scan(&got))
	if got != want {
		d.t.Fatalf("the outbox has the keys %s, want %s", got, want)
	}
}

func TestPostgresComparesColumnsOfEveryTypeExactly(t *testing.T) {
	for _, c := range []struct{ columnType, before, after string }{
		{"json", `'{"a":"\u0000"}'`, `'{"a": "\u0000"}'`},
		{"point", "'(1,2)'", "'(1,3)'"},
		{"numeric", "1.0", "1.00"},
		{"interval", "'1 day'", "'24 hours'"},
		{"text", "NULL", "''"},
		{"text", "repeat('a', 1000000)", "repeat('a', 999999) || 'b'"},
	} {
		d := openPostgresSession(t)
		d.exec("CREATE TABLE products (id bigint, shown "+c.columnType+", visits int)", "INSERT INTO products VALUES (1, "+c.before+", 0)")
		var all, shown, keys recorder[int64]
		o := d.install(byID(all.Delete), outbox.Watch("shown", shown.Delete, "products", "id").OnChangeOf("shown"),
			outbox.Watch("keys", keys.Delete, "products", "id").OnChangeOf())
		for _, step := range []struct {
			set              string
			all, shown, keys []int64
		}{
			{"id = id, shown = " + c.before, nil, nil, nil},
			{"visits = 1", []int64{1}, nil, nil},
			{"shown = " + c.after, []int64{1}, []int64{1}, nil},
			{"id = 2", []int64{1, 2}, []int64{1, 2}, []int64{1, 2}},
		} {
			t.Logf("%s: SET %s", c.columnType, step.set)
			d.exec("UPDATE products SET " + step.set)
			all.expect(t, o, step.all...)
			shown.expect(t, o, step.shown...)
			keys.expect(t, o, step.keys...)
		}
	}
}

func TestPostgresWritesGoOnAfterColumnsChangeTheirTypes(t *testing.T) {
	d := openPostgresSession(t)
	d.exec("CREATE TABLE products (id int PRIMARY KEY, price int, visits int)")
	var got recorder[int64]
	o := d.install(byID(got.Delete).OnChangeOf("price"))
	for _, change := range []string{"ADD other int", "ALTER price TYPE numeric", "ALTER id TYPE bigint", "ALTER id TYPE text"} {
		d.exec("ALTER TABLE products "+change, "INSERT INTO products VALUES (1, 0, 0)")
		got.expect(t, o, 1)
		d.exec("UPDATE products SET visits = 1")
		got.expect(t, o)
		d.exec("UPDATE products SET price = 1")
		got.expect(t, o, 1)
		d.exec("UPDATE products SET id = 2")
		got.expect(t, o, 1, 2)
		d.exec("DELETE FROM products")
		got.expect(t, o, 2)
	}
}

func TestPostgresRecordsAKeyWithABackslashAfterItsColumnChangesType(t *testing.T) {
	d := openPostgresSession(t)
	d.exec("CREATE TABLE users (name varchar(20) PRIMARY KEY)")
	var got recorder[string]
	o := d.install(outbox.Watch("user", got.Delete, "users", "name"))
	d.exec(`INSERT INTO users VALUES ('CORP\ann')`, "ALTER TABLE users ALTER name TYPE text", `INSERT INTO users VALUES ('CORP\bob')`)
	got.expect(t, o, `CORP\ann`, `CORP\bob`)
}

func TestPostgresWritesGoOnAfterAColumnIsDropped(t *testing.T) {
	d := openPostgresSession(t)
	d.exec("CREATE TABLE products (id int, price int, visits int)", "INSERT INTO products VALUES (1, 0, 0)")
	o := d.install(byID(new(recorder[int64]).Delete).OnChangeOf("price"))
	d.exec("UPDATE products SET visits = 1", "ALTER TABLE products DROP price", "UPDATE products SET visits = 2")
	d.expectPostgresKeys(`["t:1"]`)
	expectError(t, o.Check(t.Context()), "price")
	d.exec("ALTER TABLE products DROP id", "UPDATE products SET visits = 3", "TRUNCATE products")
	d.expectPostgresKeys("[null] [null]")
}

func TestPostgresLetsTheOwnerAddAPartition(t *testing.T) {
	d := openPostgresSession(t)
	owner, next := d.postgresRole("owner"), d.postgresRole("next")
	d.exec(createProducts+" PARTITION BY RANGE (id)", "ALTER TABLE products OWNER TO "+owner)
	o := d.install(byID(new(recorder[int64]).Delete))
	d.exec("SET ROLE "+owner, "CREATE TABLE low PARTITION OF products FOR VALUES FROM (0) TO (10)", "INSERT INTO products VALUES (1, 0)", "RESET ROLE")
	d.expectPostgresKeys(`["t:1"]`)
	d.exec(o.SQL()...)
	must(t, o.Check(t.Context()))
	d.exec("ALTER TABLE products OWNER TO " + next)
	expectError(t, o.Check(t.Context()), "cannot add a partition")
}

func TestPostgresCheckFindsWhatHidesOrLosesKeys(t *testing.T) {
	for _, c := range []struct{ change, want string }{
		{"ALTER TABLE bestby_outbox ENABLE ROW LEVEL SECURITY; SET ROLE {reader}", "can hide the rows"},
		{"ALTER TABLE bestby_outbox ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", "row-level security on bestby_outbox"},
		{"ALTER TABLE products ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", "BYPASSRLS"},
		{"ALTER TABLE bestby_outbox SET UNLOGGED", "not logged"},
		{"REVOKE INSERT ON bestby_outbox FROM {owner}", "may not insert"},
		{"REVOKE ALL ON SCHEMA {schema} FROM {owner}", "may not insert"},
		{"REVOKE SELECT ON products FROM {owner}; TRUNCATE products", "may not select"},
	} {
		t.Run(c.want, func(t *testing.T) {
			d := openPostgresSession(t)
			owner, reader := d.postgresRole("owner"), d.postgresRole("reader")
			d.exec("SET ROLE " + owner)
			o, _ := d.products()
			d.exec("GRANT SELECT, DELETE ON bestby_outbox, products TO "+reader, "SET ROLE "+reader)
			must(t, o.Check(t.Context()))
			d.exec("RESET ROLE", strings.NewReplacer("{owner}", owner, "{reader}", reader, "{schema}", d.schema).Replace(c.change))
			expectError(t, o.Check(t.Context()), c.want)
		})
	}
}

func TestPostgresRefusesAVirtualGeneratedColumn(t *testing.T) {
	d := open(t, outbox.Postgres)
	d.needPostgres18()
	d.exec("CREATE TABLE products (id bigint, twice bigint GENERATED ALWAYS AS (2 * id) VIRTUAL)")
	var got recorder[int64]
	for _, rule := range []outbox.Rule{outbox.Watch("product", got.Delete, "products", "twice"), byID(got.Delete).OnChangeOf("twice")} {
		expectError(t, d.install(rule).Check(t.Context()), "virtual generated column")
		d.exec("INSERT INTO products VALUES (1)")
	}
}

func TestPostgresReplicatesToACopyMadeByCreateSubscriber(t *testing.T) {
	open(t, outbox.Postgres).needPostgres18()
	url := testserver.StartPostgres(t, "-c", "wal_level=logical")
	publisher := &database{DB: connect(t, "pgx", url), t: t, dialect: outbox.Postgres}
	o, got := publisher.products()
	subscriber := &database{DB: connect(t, "pgx", testserver.StartPostgresSubscriber(t, url)), t: t, dialect: outbox.Postgres}
	var gotOnCopy recorder[int64]
	own, err := outbox.New(subscriber.DB, outbox.Options{Dialect: outbox.Postgres, Table: "own_outbox"}, byID(gotOnCopy.Delete))
	must(t, err)
	subscriber.exec(own.SQL()...)
	waitFor := func(table string, want int) {
		testserver.Eventually(t, fmt.Sprintf("the copy of %s has %d rows", table, want), func() bool {
			var n int
			return subscriber.QueryRow("SELECT count(*) FROM "+table).Scan(&n) == nil && n == want
		})
	}

	publisher.exec("INSERT INTO products VALUES (1, 0), (2, 0)")
	waitFor("products", 2)
	subscriber.expectRows(2) // only the publisher's, so that no two ids can clash
	got.expect(t, o, 1, 2)
	waitFor("bestby_outbox", 0)
	gotOnCopy.expect(t, own, 1, 2)
	expectError(t, subscriber.outbox(byID(got.Delete)).Check(t.Context()), "subscription")
}
