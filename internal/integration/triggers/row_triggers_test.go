package triggers

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside/outbox"
)

var (
	onMySQLAndSQLite = []outbox.Dialect{outbox.MySQL, outbox.SQLite}
	measureCost      = flag.Bool("cost", false, "measure what the triggers of MySQL and SQLite cost a writer")
)

// releasedSQL is what SQL returned for byID in version 0.2.
func (d *database) releasedSQL() []string {
	text, err := os.ReadFile("testdata/v0.2-" + d.pick("", "mysql", "sqlite") + ".sql")
	must(d.t, err)
	return strings.FieldsFunc(string(text), func(c rune) bool { return c == '\n' || c == '\r' })
}

func TestRowTriggersAreUpgradedWithoutLosingARowOrChangingItsForm(t *testing.T) {
	on(t, onMySQLAndSQLite, func(t *testing.T, d *database) {
		d.exec(createProducts)
		d.exec(d.releasedSQL()...)
		d.fill("2500")
		var got recorder[int64]
		must(t, d.outbox(byID(got.Delete)).Check(t.Context())) // without OnChangeOf, the triggers are the same

		o := d.install(byID(got.Delete).OnChangeOf("price"))
		must(t, o.Check(t.Context()))
		d.exec("UPDATE products SET price = 1")
		var twins int
		must(t, d.QueryRow("SELECT count(*) FROM (SELECT 1 FROM bestby_outbox GROUP BY rule_name, key_columns HAVING count(*) = 2) AS twins").Scan(&twins))
		if twins != 2500 {
			t.Errorf("the old and the new triggers wrote %d keys alike, want all 2500", twins)
		}
		must(t, o.Drain(t.Context()))
		if n, s := len(got.take()), o.Stats(); n != 2500 || s.Delivered != 5000 {
			t.Errorf("got %d keys and %+v, want 2500 keys from 5000 rows", n, s)
		}
		d.expectRows(0)
	})
}

func TestWhatRowTriggersCostAWriter(t *testing.T) {
	if !*measureCost {
		t.Skip("a measurement: pass -cost")
	}
	on(t, onMySQLAndSQLite, func(t *testing.T, d *database) {
		rule := byID(new(recorder[int64]).Delete)
		for _, texts := range []int{0, 20} {
			columns, watched := "", []string{"price"}
			for i := range texts {
				columns += fmt.Sprintf(", c%d varchar(100) DEFAULT '%s'", i, strings.Repeat("x", 100))
				watched = append(watched, fmt.Sprint("c", i))
			}
			variants := []struct {
				name           string
				install        []string
				updates, loads []time.Duration
			}{
				{name: "no triggers"},
				{name: "0.2", install: d.releasedSQL()},
				{name: "now", install: d.outbox(rule).SQL()},
				{name: "OnChangeOf, busy column", install: d.outbox(rule.OnChangeOf(watched...)).SQL()},
			}
			for range 3 { // in turns, so that a busy machine slows all alike
				for i := range variants {
					v := &variants[i]
					d.exec("DROP TABLE IF EXISTS products", "DROP TABLE IF EXISTS bestby_outbox",
						"CREATE TABLE products (id bigint PRIMARY KEY, price int, busy int DEFAULT 0"+columns+")")
					d.exec(v.install...)
					v.loads = append(v.loads, d.timeOf(`INSERT INTO products (id, price) WITH RECURSIVE s (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i < 99)
						SELECT a.i * 100 + b.i, 0 FROM s a, s b ORDER BY 1`))
					for id := range 300 {
						v.updates = append(v.updates, d.timeOf(fmt.Sprint("UPDATE products SET busy = busy + 1 WHERE id = ", id)))
					}
				}
			}
			for _, v := range variants {
				slices.Sort(v.updates)
				t.Logf("%2d texts of 100 bytes, %-23s: median UPDATE %4d µs, best INSERT of 10,000 rows %4d ms",
					texts, v.name, v.updates[len(v.updates)/2].Microseconds(), slices.Min(v.loads).Milliseconds())
			}
		}
	})
}

func (d *database) timeOf(statement string) time.Duration {
	began := time.Now()
	_, err := d.Exec(statement)
	must(d.t, err)
	return time.Since(began)
}
