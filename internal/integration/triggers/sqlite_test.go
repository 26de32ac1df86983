package triggers

import (
	"testing"

	"github.com/bestby-go/bestby/aside/outbox"
)

func TestSQLiteCheckFailsAfterATableIsRebuilt(t *testing.T) {
	d := open(t, outbox.SQLite)
	o, got := d.products()
	d.exec("INSERT INTO products VALUES (1, 0)",
		"CREATE TABLE rebuilt (id bigint PRIMARY KEY, price int NOT NULL)", "INSERT INTO rebuilt SELECT * FROM products",
		"DROP TABLE products", "ALTER TABLE rebuilt RENAME TO products")
	expectError(t, o.Check(t.Context()), "missing")
	d.exec(o.SQL()...)
	must(t, o.Check(t.Context()))
	d.exec("INSERT INTO products VALUES (2, 0)")
	got.expect(t, o, 1, 2)
}

func TestSQLiteRefusesAnOutboxThatReusesIDs(t *testing.T) {
	d := open(t, outbox.SQLite)
	d.exec("CREATE TABLE bestby_outbox (id INTEGER PRIMARY KEY, rule_name TEXT NOT NULL, key_columns TEXT NOT NULL)")
	o, _ := d.products()
	expectError(t, o.Check(t.Context()), "AUTOINCREMENT")
}
