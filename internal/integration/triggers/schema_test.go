package triggers

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/bestby-go/bestby/aside/outbox"
)

func TestCheckFindsTriggersThatAreMissingOrOutOfDate(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		d.exec(createProducts)
		var got recorder[int64]
		o := d.outbox(byID(got.Delete))
		expectError(t, o.Check(t.Context()), "bestby_outbox")
		expectError(t, o.Drain(t.Context()), "bestby_outbox")
		d.install(outbox.Watch("product", got.Delete, "products", "price"))
		expectError(t, o.Check(t.Context()), "out of date")
		d.exec(o.SQL()...)
		must(t, o.Check(t.Context()))
		name := regexp.MustCompile(`bestby_product_[0-9a-f]+`).FindString(strings.Join(o.SQL(), " "))
		drop := "DROP TRIGGER " + name + "_delete"
		d.exec(d.pick("ALTER TABLE products ENABLE TRIGGER "+name+"_row", drop, drop)) // no longer ALWAYS
		expectError(t, o.Check(t.Context()), "missing, disabled")
	})
}

func TestAMisspeltColumnFailsTheMigrationAndNotTheWriters(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		d.exec(createProducts)
		o := d.outbox(outbox.Watch("product", new(recorder[int64]).Delete, "products", "idd"))
		var err error
		for _, statement := range o.SQL() {
			if _, err = d.Exec(statement); err != nil {
				break
			}
		}
		expectError(t, err, "idd")
		expectError(t, o.Check(t.Context()), "idd")
		d.exec("INSERT INTO products VALUES (1, 0)")
	})
}

func TestNoWriteIsMissedWhileTheMigrationRunsAgain(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		o, got := d.products()
		for i, statement := range o.SQL() {
			d.exec(statement, fmt.Sprintf("INSERT INTO products VALUES (%d, 0)", i))
			got.expect(t, o, int64(i))
		}
	})
}

func TestARenamedKeyColumnNeedsItsTriggersMadeAgain(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		o, got := d.products()
		d.exec("ALTER TABLE products RENAME COLUMN id TO sku")
		_, err := d.Exec("INSERT INTO products VALUES (1, 0)")
		if wantFailure := d.dialect == outbox.MySQL; (err != nil) != wantFailure {
			t.Errorf("the write returned %v, want a failure: %v", err, wantFailure)
		}
		expectError(t, o.Check(t.Context()), "rule's columns")
		o = d.install(outbox.Watch("product", got.Delete, "products", "sku"))
		must(t, o.Check(t.Context()))
		d.exec("DELETE FROM bestby_outbox", "INSERT INTO products VALUES (2, 0)")
		got.expect(t, o, 2)
	})
}

func TestACascadeIsDeliveredOrRefused(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE shops (id int PRIMARY KEY)",
			"CREATE TABLE products (id bigint PRIMARY KEY, shop int, FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE)",
			"INSERT INTO shops VALUES (1)", "INSERT INTO products VALUES (7, 1)")
		var got recorder[int64]
		o := d.install(byID(got.Delete))
		d.exec("DELETE FROM shops")
		if d.dialect == outbox.MySQL {
			d.expectRows(0)
			expectError(t, o.Check(t.Context()), "cascades")
			return
		}
		got.expect(t, o, 7)
		must(t, o.Check(t.Context()))
	})
}

func TestMySQLRefusesAKeyThatDependsOnTheTimeZone(t *testing.T) {
	on(t, onMySQL, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE days (day timestamp)")
		o := d.install(outbox.Watch("day", new(recorder[string]).Delete, "days", "day"))
		expectError(t, o.Check(t.Context()), "time zone")
	})
}

func TestSQLiteRefusesAReplaceThatWouldEscape(t *testing.T) {
	for _, columns := range []string{"id INTEGER PRIMARY KEY, other int UNIQUE", "id int, other INTEGER PRIMARY KEY"} {
		d := open(t, outbox.SQLite)
		d.exec("CREATE TABLE products ("+columns+")", "INSERT INTO products VALUES (1, 0)")
		var got recorder[int64]
		o := d.install(byID(got.Delete))
		d.exec("INSERT OR REPLACE INTO products VALUES (2, 0)")
		d.expectRows(1) // 1 escaped
		d.exec("DELETE FROM bestby_outbox")
		expectError(t, o.Check(t.Context()), "recursive_triggers")

		d.DB = connect(t, d.driver, d.source+"&_pragma=recursive_triggers(1)")
		o = d.outbox(byID(got.Delete))
		must(t, o.Check(t.Context()))
		d.exec("INSERT OR REPLACE INTO products VALUES (3, 0)")
		got.expect(t, o, 2, 3)
	}
}

// On a replica that lags, Drain would find an empty table and return nil.
func TestCheckRefusesAConnectionThatCannotWrite(t *testing.T) {
	on(t, onServers, func(t *testing.T, d *database) {
		o, got := d.products()
		d.exec("INSERT INTO products VALUES (1, 0)")
		must(t, o.Check(t.Context()))
		got.expect(t, o, 1) // Check deleted nothing

		d.SetMaxOpenConns(1) // so that the next setting holds for every statement
		d.exec(d.pick("SET default_transaction_read_only = on", "SET SESSION TRANSACTION READ ONLY", ""))
		expectError(t, o.Check(t.Context()), "primary")
	})
}

func TestAWriterStillLearnsTheIDOfItsOwnRow(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE products (id " + d.pick("bigserial PRIMARY KEY", "bigint PRIMARY KEY AUTO_INCREMENT", "integer PRIMARY KEY") + ", price int)")
		d.exec("INSERT INTO products (price) VALUES (0), (0), (0)")
		var got recorder[int64]
		o := d.install(byID(got.Delete))

		tx, err := d.BeginTx(t.Context(), nil)
		must(t, err)
		defer func() { _ = tx.Rollback() }()
		for _, statement := range []string{
			"UPDATE products SET price = 1 WHERE id = 1",
			"SAVEPOINT undone", "UPDATE products SET price = 1 WHERE id = 2", "ROLLBACK TO SAVEPOINT undone",
			"INSERT INTO products (price) VALUES (0)",
		} {
			_, err = tx.Exec(statement)
			must(t, err)
		}
		var id int64
		must(t, tx.QueryRow("SELECT "+d.pick("lastval()", "LAST_INSERT_ID()", "last_insert_rowid()")).Scan(&id))
		if id != 4 {
			t.Errorf("the writer was told that its row has the id %d, want 4", id)
		}
		must(t, tx.Commit())
		got.expect(t, o, 1, 4)
	})
}
