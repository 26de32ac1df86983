package triggers

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/golang-migrate/migrate/v4"
	migratepgx "github.com/golang-migrate/migrate/v4/database/pgx/v5"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/pressly/goose/v3"

	"github.com/bestby-go/bestby/aside/outbox"
)

func gooseUp(d *database, text string) {
	files := fstest.MapFS{"00002_outbox.sql": {Data: []byte("-- +goose Up\n" + text)}}
	provider, err := goose.NewProvider(goose.DialectPostgres, d.DB, files)
	must(d.t, err)
	_, err = provider.Up(d.t.Context())
	must(d.t, err)
}

func golangMigrateUp(d *database, text string) {
	source, err := iofs.New(fstest.MapFS{"00002_outbox.up.sql": {Data: []byte(text)}}, ".")
	must(d.t, err)
	target, err := migratepgx.WithInstance(connect(d.t, d.driver, d.source), &migratepgx.Config{})
	must(d.t, err)
	defer target.Close()
	m, err := migrate.NewWithInstance("iofs", source, "pgx", target)
	must(d.t, err)
	must(d.t, m.Up())
}

func TestPostgresTakesTheStatementsFromAMigrationTool(t *testing.T) {
	for tool, up := range map[string]func(*database, string){"goose": gooseUp, "golang-migrate": golangMigrateUp} {
		for ending, newline := range map[string]string{"LF": "\n", "CRLF": "\r\n"} {
			t.Run(tool+"/"+ending, func(t *testing.T) {
				d := open(t, outbox.Postgres)
				d.exec(createProducts)
				var got recorder[int64]
				o := d.outbox(byID(got.Delete).OnChangeOf("price"))
				up(d, strings.ReplaceAll(strings.Join(o.SQL(), ";\n")+";\n", "\n", newline))
				must(t, o.Check(t.Context()))
				d.exec("INSERT INTO products VALUES (1, 0)")
				got.expect(t, o, 1)
			})
		}
	}
}

func postgresSQLOfVersion02(t testing.TB) string {
	text, err := os.ReadFile("testdata/postgres-0.2.sql")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestPostgresKeepsTheRowsAndTheFormatOfVersion02(t *testing.T) {
	d := openPostgresSession(t)
	d.exec(createProducts, postgresSQLOfVersion02(t), "INSERT INTO products VALUES (1, 0), (2, 0)")
	var got recorder[int64]
	o := d.outbox(byID(got.Delete))
	expectError(t, o.Check(t.Context()), "out of date")
	d.exec(o.SQL()...)
	must(t, o.Check(t.Context()))
	d.exec("INSERT INTO products VALUES (3, 0)")
	got.expect(t, o, 1, 2, 3)

	d.exec("DELETE FROM products WHERE id = 1", postgresSQLOfVersion02(t), "INSERT INTO products VALUES (1, 0)")
	d.expectPostgresKeys(`["t:1"] ["t:1"]`) // one from each version's trigger, and no more
}
