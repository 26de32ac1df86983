package triggers

import (
	"crypto/rand"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/bestby-go/bestby/aside/outbox"
)

var postgresCost = flag.Bool("postgres-cost", false, "measure what the triggers cost a writer on PostgreSQL")

// The variants take turns, so that a busy machine slows them all alike.
func TestWhatThePostgresTriggersCostAWriter(t *testing.T) {
	if !*postgresCost {
		t.Skip("pass -postgres-cost and -v to measure")
	}
	const rounds, updates = 25, 200
	variants := []string{"none", "0.2", "now", "OnChangeOf"}
	for _, shape := range []struct {
		name           string
		columns, bytes int
		rows           int
	}{{"narrow", 0, 0, 3000}, {"40 columns of 30 B", 40, 30, 2000}, {"one column of 20 kB", 1, 20_000, 300}} {
		create, line := "CREATE TABLE products (id bigint PRIMARY KEY", ""
		for i := range shape.columns {
			create += fmt.Sprintf(", c%d text", i)
			line += "\t" + incompressibleText(shape.bytes)
		}
		var data strings.Builder
		for id := range shape.rows {
			fmt.Fprintf(&data, "%d%s\t0\n", id, line)
		}
		conns := map[string]*pgx.Conn{}
		for _, variant := range variants {
			d, rule := open(t, outbox.Postgres), byID(new(recorder[int64]).Delete)
			d.exec(create + ", price int)")
			switch variant {
			case "0.2":
				d.exec(postgresSQLOfVersion02(t))
			case "now":
				d.install(rule)
			case "OnChangeOf":
				d.install(rule.OnChangeOf("price"))
			}
			conn, err := pgx.Connect(t.Context(), d.source)
			must(t, err)
			t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
			conns[variant] = conn
		}
		copies, singles := map[string][]time.Duration{}, map[string][]time.Duration{}
		for range rounds {
			for _, variant := range variants {
				_, err := conns[variant].Exec(t.Context(), "TRUNCATE products")
				must(t, err)
				began := time.Now()
				_, err = conns[variant].PgConn().CopyFrom(t.Context(), strings.NewReader(data.String()), "COPY products FROM STDIN")
				must(t, err)
				copies[variant] = append(copies[variant], time.Since(began)/time.Duration(shape.rows))
				for id := range updates {
					began := time.Now()
					_, err := conns[variant].Exec(t.Context(), "UPDATE products SET price = price + 1 WHERE id = $1", id)
					must(t, err)
					singles[variant] = append(singles[variant], time.Since(began))
				}
			}
		}
		for _, variant := range variants {
			slices.Sort(singles[variant])
			t.Logf("%-20s %-10s UPDATE %9v (median)   COPY %9v a row (best)", shape.name, variant, singles[variant][rounds*updates/2], slices.Min(copies[variant]))
		}
	}
}

func incompressibleText(length int) string {
	var text strings.Builder
	for text.Len() < length {
		text.WriteString(rand.Text())
	}
	return text.String()[:length]
}
