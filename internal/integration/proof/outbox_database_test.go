//go:build unix

package proof

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/bestby-go/bestby/aside/outbox"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// A database tells a process how to reach the tables items and owners.
type database struct{ Driver, DSN string }

func (d database) open() *sql.DB {
	db := must(sql.Open(d.Driver, d.DSN))
	db.SetMaxOpenConns(4)
	db.SetMaxIdleConns(4)
	return db
}

func (d database) connect(t *testing.T) *sql.DB {
	db := d.open()
	t.Cleanup(func() { _ = db.Close() })
	testserver.Eventually(t, "the database is up", func() bool { return db.PingContext(t.Context()) == nil })
	return db
}

func (d database) outbox(db *sql.DB, invalidate func(context.Context, ...int) error) *outbox.Outbox {
	dialects := map[string]outbox.Dialect{"pgx": outbox.Postgres, "mysql": outbox.MySQL, "sqlite": outbox.SQLite}
	return must(outbox.New(db, outbox.Options{Dialect: dialects[d.Driver]}, outbox.Watch("item", invalidate, "items", "id")))
}

// startDatabases starts a server, and returns what makes an empty database on it.
func startDatabases(t *testing.T, name string) func(*testing.T) database {
	switch name {
	case "sqlite":
		return func(t *testing.T) database {
			const pragmas = "?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)&_pragma=foreign_keys(on)"
			return database{Driver: "sqlite", DSN: filepath.Join(t.TempDir(), "db") + pragmas}
		}
	case "mariadb":
		dsn := testserver.StartMariaDB(t)
		admin := database{Driver: "mysql", DSN: dsn}.connect(t)
		return func(t *testing.T) database {
			return database{Driver: "mysql", DSN: dsn[:strings.LastIndex(dsn, "/")+1] + createDatabase(t, admin, "")}
		}
	}
	address := testserver.Postgres(t)
	admin := database{Driver: "pgx", DSN: address}.connect(t)
	if name == "pgbouncer" {
		// Otherwise pgx keeps prepared statements, which PgBouncer before 1.21 cannot follow.
		address = testserver.StartPgBouncer(t, address) + "&default_query_exec_mode=exec"
	}
	return func(t *testing.T) database {
		u := must(url.Parse(address))
		u.Path = createDatabase(t, admin, " WITH (FORCE)")
		return database{Driver: "pgx", DSN: u.String()}
	}
}

func createDatabase(t *testing.T, admin *sql.DB, dropOptions string) string {
	name := strings.ToLower(strings.ReplaceAll(testserver.Namespace(), "-", "_"))
	execute(t, admin, "CREATE DATABASE "+name)
	t.Cleanup(func() { must(admin.ExecContext(context.Background(), "DROP DATABASE "+name+dropOptions)) })
	return name
}

func execute(t *testing.T, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := db.ExecContext(t.Context(), statement); err != nil {
			t.Fatalf("%.200s: %v", statement, err)
		}
	}
}

// createItems makes n items of version 0, with ids from 0, and no triggers.
func (d database) createItems(t *testing.T, n int) *sql.DB {
	db, cascade := d.connect(t), ", FOREIGN KEY (owner) REFERENCES owners (id) ON DELETE CASCADE"
	if d.Driver == "mysql" { // its triggers miss cascades, so Check refuses them
		cascade = ""
	}
	execute(t, db, "CREATE TABLE owners (id INTEGER PRIMARY KEY)",
		"CREATE TABLE items (id INTEGER PRIMARY KEY, owner INTEGER, version INTEGER NOT NULL"+cascade+")",
		"INSERT INTO items (id, version) VALUES (0, 0)")
	for have := 1; have < n; have *= 2 {
		execute(t, db, fmt.Sprintf("INSERT INTO items (id, version) SELECT id + %d, 0 FROM items WHERE id < %d", have, n-have))
	}
	return db
}

// watch installs the triggers.
func (d database) watch(t *testing.T, db *sql.DB, invalidate func(context.Context, ...int) error) *outbox.Outbox {
	t.Helper()
	box := d.outbox(db, invalidate)
	execute(t, db, box.SQL()...)
	if err := box.Check(t.Context()); err != nil {
		t.Fatalf("Check: %v", err)
	}
	return box
}

func selectVersion(db *sql.DB) func(context.Context, int) (int, error) {
	return func(ctx context.Context, id int) (version int, err error) {
		err = db.QueryRowContext(ctx, fmt.Sprint("SELECT version FROM items WHERE id = ", id)).Scan(&version)
		return version, err
	}
}
