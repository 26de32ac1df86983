package triggers

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// through is the same database, reached by another DSN.
func (d *database) through(source string) *database {
	return &database{DB: connect(d.t, d.driver, source), t: d.t, dialect: d.dialect, server: d.server, driver: d.driver, source: source, schema: d.schema}
}

// mysqlAccount makes an account with privileges on the test's database, and connects as it.
func (d *database) mysqlAccount(role, privileges string) (name string, as *database) {
	name = role + d.schema[:20]
	d.exec("CREATE USER "+name, "GRANT "+privileges+" ON "+d.schema+".* TO "+name)
	return name, d.through(name + strings.TrimPrefix(d.source, "root"))
}

func TestMySQLDeliversAndBlocksNoWriterWhateverTheConnectionsSettings(t *testing.T) {
	for _, setting := range []string{
		"autocommit = 0", "sql_safe_updates = 1", "sql_mode = 'ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES'", "NAMES latin1",
		"SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", "SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE; autocommit = 0",
	} {
		on(t, onMySQL, func(t *testing.T, d *database) {
			t.Log(setting)
			d.exec(createProducts)
			poller := d.through(d.source)
			poller.SetMaxOpenConns(1) // so that the setting holds for every statement
			for part := range strings.SplitSeq(setting, ";") {
				poller.exec("SET " + part)
			}
			settings := func() (all string) {
				must(t, poller.QueryRow("SELECT CONCAT(@@autocommit, @@sql_safe_updates, /*M! @@tx_isolation */ /*!80000 @@transaction_isolation */)").Scan(&all))
				return all
			}
			before := settings()
			var got recorder[int64]
			o := poller.install(byID(got.Delete).OnChangeOf("price"))
			must(t, o.Check(t.Context()))
			d.exec("INSERT INTO products VALUES (1, 0)")
			got.expect(t, o, 1)
			d.expectRows(0)

			tx, err := d.BeginTx(t.Context(), nil)
			must(t, err)
			defer func() { _ = tx.Rollback() }()
			_, err = tx.Exec("UPDATE products SET price = 1")
			must(t, err)
			must(t, o.Check(t.Context()))
			got.expect(t, o)
			must(t, tx.Commit())
			got.expect(t, o, 1)
			if after := settings(); after != before {
				t.Errorf("the connection's settings are now %s, want %s", after, before)
			}

			ctx, stop := context.WithCancel(t.Context())
			ended := make(chan error)
			go func() { ended <- o.Run(ctx) }()
			defer func() { stop(); expectError(t, <-ended, "canceled") }()
			d.exec("INSERT INTO products VALUES (2, 0)")
			testserver.Eventually(t, "key 2 is delivered", func() bool { return got.take()[2] > 0 })
			d.exec("SET lock_wait_timeout = 5", "ALTER TABLE products ADD note text", "INSERT INTO products VALUES (3, 0, '')")
		})
	}
}

func TestMySQLCheckFailsWhenTheDefinerCannotRunTheTriggers(t *testing.T) {
	for _, harm := range []string{"DROP USER %[2]s", "REVOKE INSERT ON %s.* FROM %s", "REVOKE SELECT ON %s.* FROM %s", "REVOKE TRIGGER ON %s.* FROM %s"} {
		on(t, onMySQL, func(t *testing.T, d *database) {
			t.Log(harm)
			d.exec(createProducts, "INSERT INTO products VALUES (1, 0)")
			definer, migration := d.mysqlAccount("migrate", "SELECT, INSERT, CREATE, TRIGGER, CREATE ROUTINE, ALTER ROUTINE, EXECUTE")
			_, app := d.mysqlAccount("app", "SELECT, DELETE, TRIGGER, EXECUTE")
			var got recorder[int64]
			migration.install(byID(got.Delete))
			o := app.outbox(byID(got.Delete))
			must(t, o.Check(t.Context()))
			d.expectRows(0)

			d.exec(fmt.Sprintf(harm, d.schema, definer))
			expectError(t, o.Check(t.Context()), "definer")
			_, err := d.Exec("UPDATE products SET price = 1")
			expectError(t, err, definer)

			d.exec(o.SQL()...)
			must(t, o.Check(t.Context()))
			d.exec("UPDATE products SET price = 2")
			got.expect(t, o, 1)
		})
	}
}

func TestMySQLRefusesTablesThatCannotKeepTheirPromise(t *testing.T) {
	for change, want := range map[string]string{
		"ALTER TABLE bestby_outbox ENGINE = MyISAM":           "InnoDB",
		"ALTER TABLE products ENGINE = MyISAM":                "InnoDB",
		"ALTER TABLE bestby_outbox MODIFY id bigint NOT NULL": "AUTO_INCREMENT",
		"RENAME TABLE products TO old, shadow TO products":    "missing",
	} {
		on(t, onMySQL, func(t *testing.T, d *database) {
			o, _ := d.products()
			d.exec("CREATE TABLE shadow LIKE products", change)
			expectError(t, o.Check(t.Context()), want)
		})
	}
}

func TestMySQLRefusesAReadOnlyServerEvenForAnAdministrator(t *testing.T) {
	on(t, onMySQL, func(t *testing.T, d *database) {
		o, _ := d.products()
		d.exec("SET GLOBAL read_only = 1")
		defer d.exec("SET GLOBAL read_only = 0")
		expectError(t, o.Check(t.Context()), "primary")
	})
}

func TestMySQLOnChangeOfFailsNoWriterOfAValueLargerThanAPacket(t *testing.T) {
	on(t, onMySQL, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE products (id bigint PRIMARY KEY, price int, body longtext)", "INSERT INTO products VALUES (1, 0, REPEAT('a', 2000000))")
		var got recorder[int64]
		o := d.install(byID(got.Delete).OnChangeOf("body"))
		d.exec("SET GLOBAL max_allowed_packet = 1048576")
		defer d.exec("SET GLOBAL max_allowed_packet = 16777216")
		d.through(d.source).exec("UPDATE products SET price = 1")
		got.expect(t, o, 1)
	})
}

func TestEveryStatementIsOneLine(t *testing.T) { // for tools that split at line ends, or rewrite them
	on(t, onMySQLAndSQLite, func(t *testing.T, d *database) {
		d.exec(createProducts)
		o := d.outbox(byID(new(recorder[int64]).Delete).OnChangeOf("price"))
		for _, statement := range o.SQL() {
			if strings.ContainsAny(statement, "\r\n") {
				t.Errorf("got %q, want one line", statement)
			}
			d.exec("\r\n" + statement + ";\r\n")
		}
		must(t, o.Check(t.Context()))
	})
}

func TestMySQLShowsACascadeToAUserWithTheLeastPrivileges(t *testing.T) {
	on(t, onMySQL, func(t *testing.T, d *database) {
		_, got := d.products()
		name, app := d.mysqlAccount("app", "EXECUTE")
		d.exec("GRANT SELECT, DELETE ON bestby_outbox TO "+name, "GRANT SELECT, TRIGGER ON products TO "+name,
			"CREATE TABLE prices (id int PRIMARY KEY)", "ALTER TABLE products ADD FOREIGN KEY (price) REFERENCES prices (id)")
		o := app.outbox(byID(got.Delete))
		must(t, o.Check(t.Context()))
		d.exec("ALTER TABLE products ADD other int, ADD FOREIGN KEY (other) REFERENCES prices (id) ON DELETE RESTRICT ON UPDATE SET NULL")
		expectError(t, o.Check(t.Context()), "cascades")
	})
}
