package triggers

import (
	"context"
	"crypto/rand"
	"database/sql"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/bestby-go/bestby/aside/outbox"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// suite lends its servers to every test, since they take seconds to start.
type suite struct {
	testserver.T
	cleanups []func()
}

func (s *suite) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

var (
	servers   suite
	addresses = map[string]string{} // by the server's name
)

func TestMain(m *testing.M) {
	m.Run()
	for i := len(servers.cleanups) - 1; i >= 0; i-- {
		servers.cleanups[i]()
	}
}

func addressOf(t *testing.T, server string, start func(testserver.T) string) string {
	if addresses[server] == "" {
		servers.T = t
		addresses[server] = start(&servers)
	}
	return addresses[server]
}

// database is an empty schema of one test's own.
type database struct {
	*sql.DB
	t              *testing.T
	dialect        outbox.Dialect
	server         string // one of names
	driver, source string
	schema         string
	log            strings.Builder
}

func connect(t *testing.T, driver, source string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driver, source)
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	testserver.Eventually(t, "the database is up", func() bool { return db.Ping() == nil })
	return db
}

func open(t *testing.T, dialect outbox.Dialect) *database {
	return openOn(t, dialect, names[dialect][0])
}

func openOn(t *testing.T, dialect outbox.Dialect, server string) *database {
	d := &database{t: t, dialect: dialect, server: server, schema: "test_" + strings.ToLower(rand.Text())}
	switch dialect {
	case outbox.Postgres:
		url := addressOf(t, server, testserver.Postgres)
		d.DB = connect(t, "pgx", url)
		d.exec("CREATE SCHEMA " + d.schema)
		admin := d.DB
		t.Cleanup(func() { _, _ = admin.Exec("DROP SCHEMA " + d.schema + " CASCADE") })
		separator := "?"
		if strings.Contains(url, "?") {
			separator = "&"
		}
		d.driver, d.source = "pgx", url+separator+"search_path="+d.schema
	case outbox.MySQL:
		start := testserver.StartMariaDB
		if server == "MySQL" {
			start = testserver.StartMySQL
		}
		dsn := addressOf(t, server, start)
		d.DB = connect(t, "mysql", dsn)
		d.exec("CREATE DATABASE " + d.schema)
		d.driver, d.source = "mysql", dsn[:strings.LastIndex(dsn, "/")+1]+d.schema+"?innodb_lock_wait_timeout=2"
	case outbox.SQLite:
		d.driver = "sqlite"
		d.source = filepath.Join(t.TempDir(), "db") + "?_pragma=busy_timeout(20000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)&_pragma=foreign_keys(1)"
	}
	d.DB = connect(t, d.driver, d.source)
	return d
}

var (
	names      = map[outbox.Dialect][]string{outbox.Postgres: {"Postgres"}, outbox.MySQL: {"MariaDB", "MySQL"}, outbox.SQLite: {"SQLite"}}
	everywhere = []outbox.Dialect{outbox.Postgres, outbox.MySQL, outbox.SQLite}
	onServers  = []outbox.Dialect{outbox.Postgres, outbox.MySQL}
	onMySQL    = []outbox.Dialect{outbox.MySQL}
)

func on(t *testing.T, dialects []outbox.Dialect, test func(*testing.T, *database)) {
	for _, dialect := range dialects {
		for _, server := range names[dialect] {
			t.Run(server, func(t *testing.T) { test(t, openOn(t, dialect, server)) })
		}
	}
}

func (d *database) pick(postgres, mysql, sqlite string) string {
	return map[outbox.Dialect]string{outbox.Postgres: postgres, outbox.MySQL: mysql, outbox.SQLite: sqlite}[d.dialect]
}

// exec runs the statements on one connection.
func (d *database) exec(statements ...string) {
	d.t.Helper()
	conn, err := d.Conn(context.Background())
	must(d.t, err)
	defer conn.Close()
	for _, statement := range statements {
		if _, err := conn.ExecContext(context.Background(), statement); err != nil {
			d.t.Fatalf("%v\n%s", err, statement)
		}
	}
}

func (d *database) outbox(rules ...outbox.Rule) *outbox.Outbox {
	d.t.Helper()
	o, err := outbox.New(d.DB, outbox.Options{Dialect: d.dialect, Logger: slog.New(slog.NewTextHandler(&d.log, nil))}, rules...)
	must(d.t, err)
	return o
}

func (d *database) install(rules ...outbox.Rule) *outbox.Outbox {
	d.t.Helper()
	o := d.outbox(rules...)
	d.exec(o.SQL()...)
	return o
}

const createProducts = "CREATE TABLE products (id bigint PRIMARY KEY, price int)"

func byID(invalidate func(context.Context, ...int64) error) outbox.Rule {
	return outbox.Watch("product", invalidate, "products", "id")
}

// products makes a table, and watches its ids.
func (d *database) products() (*outbox.Outbox, *recorder[int64]) {
	d.t.Helper()
	d.exec(createProducts)
	var got recorder[int64]
	return d.install(byID(got.Delete)), &got
}

// fill inserts the products 1 to n, where n is at most 10,000.
func (d *database) fill(n string) {
	d.t.Helper()
	d.exec(`INSERT INTO products WITH RECURSIVE s (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM s WHERE i < 99)
		SELECT a.i * 100 + b.i + 1, 0 FROM s a, s b WHERE a.i * 100 + b.i < ` + n + " ORDER BY 1")
}

func (d *database) expectRows(want int) {
	d.t.Helper()
	var got int
	must(d.t, d.QueryRow("SELECT count(*) FROM bestby_outbox").Scan(&got))
	if got != want {
		d.t.Fatalf("the outbox has %d rows, want %d", got, want)
	}
}

// recorder stands for a Cache.
type recorder[K comparable] struct {
	mu     sync.Mutex
	keys   map[K]int
	during func(keys []K) error
}

func (r *recorder[K]) Delete(_ context.Context, keys ...K) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.keys == nil {
		r.keys = map[K]int{}
	}
	for _, key := range keys {
		r.keys[key]++
	}
	if r.during != nil {
		return r.during(keys)
	}
	return nil
}

func (r *recorder[K]) take() map[K]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	keys := r.keys
	r.keys = nil
	return keys
}

func (r *recorder[K]) count(key K) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.keys[key]
}

// expect drains, and compares the keys that came since it was last called.
func (r *recorder[K]) expect(t *testing.T, o *outbox.Outbox, want ...K) {
	t.Helper()
	must(t, o.Drain(t.Context()))
	got := r.take()
	for _, key := range want {
		if got[key] == 0 {
			t.Fatalf("invalidated %#v, want %#v", got, want)
		}
	}
	if len(got) != len(want) {
		t.Fatalf("invalidated %#v, want only %#v", got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error about %q", err, text)
	}
}
