package triggers

import (
	"context"
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/outbox"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/ttl"
)

func TestARowStaysCachedWhileOnlyABusyColumnChanges(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: testserver.Redis(t)})
	defer client.Close()
	b, err := goredis.New(client)
	must(t, err)
	defer b.Close()
	on(t, everywhere, func(t *testing.T, d *database) {
		cache, err := aside.NewCache(b, aside.CacheOptions[int64, string]{Name: d.schema, TTL: ttl.Hot()})
		must(t, err)
		defer cache.Close(t.Context())
		d.exec("CREATE TABLE users (id bigint PRIMARY KEY, name text, last_login_at bigint)", "INSERT INTO users VALUES (1, 'bob', 0)")
		o := d.install(outbox.Watch("user", cache.Delete, "users", "id").OnChangeOf("name"))
		must(t, o.Check(t.Context()))
		loads := 0
		expect := func(want string, wantLoads int) {
			t.Helper()
			must(t, o.Drain(t.Context()))
			got, err := cache.Get(t.Context(), 1, func(ctx context.Context, _ int64) (name string, err error) {
				loads++
				err = d.QueryRowContext(ctx, "SELECT name FROM users").Scan(&name)
				return name, err
			})
			if err != nil || got != want || loads != wantLoads {
				t.Fatalf("got %q and %v after %d loads, want %q after %d", got, err, loads, want, wantLoads)
			}
		}
		for range 5 {
			d.exec("UPDATE users SET name = name, last_login_at = last_login_at + 1")
			expect("bob", 1)
		}
		d.exec("UPDATE users SET name = 'Bob'")
		expect("Bob", 2)
	})
}

func TestOnChangeOfNothingStillSeesKeysComeAndGo(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		o, got := d.products()
		narrower := d.outbox(byID(got.Delete).OnChangeOf())
		expectError(t, narrower.Check(t.Context()), "out of date")
		d.exec(narrower.SQL()...)
		expectError(t, o.Check(t.Context()), "out of date")
		d.exec("INSERT INTO products VALUES (1, 0)")
		got.expect(t, narrower, 1)
		d.exec("UPDATE products SET price = 1")
		got.expect(t, narrower)
		d.exec("UPDATE products SET id = 2")
		got.expect(t, narrower, 1, 2)
		d.exec("DELETE FROM products")
		got.expect(t, narrower, 2)
	})
}

func TestOnChangeOfComparesExactly(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		type column struct {
			kind   string
			values []string // each differs from the one before
		}
		large := d.pick("repeat('a', 2000000) || '%s'", "CONCAT(REPEAT('a', 2000000), '%s')", "hex(zeroblob(1000000)) || '%s'")
		columns := []column{
			{d.pick("text", "varchar(9) COLLATE utf8mb4_general_ci", "text COLLATE NOCASE"), []string{"'bob'", "'Bob'", "'Bob '", "'Böb '", "NULL", "''", "NULL"}},
			{"float4", []string{"1.0000001", "1.0000002", "1", "NULL"}},
			{"double precision", []string{"0.3", "0.30000000000000004", "1"}},
			{"bigint", []string{"9007199254740992", "9007199254740993"}},
			{"json", []string{`'{"a": 1}'`, `'{"a": 1.0}'`, `'{"A": 1.0}'`, "'null'", "NULL"}},
			{d.pick("bytea", "blob", "blob"), []string{d.pick(`'\xff'`, "X'ff'", "X'ff'"), d.pick(`'\xfe'`, "X'fe'", "X'fe'"), d.pick(`'\xfe00'`, "X'fe00'", "X'fe00'")}},
			{d.pick("text", "longtext", "text"), []string{fmt.Sprintf(large, "b"), fmt.Sprintf(large, "B")}},
			{d.pick("timestamp", "datetime(6)", "text"), []string{"'2024-01-01 00:00:00.000001'", "'2024-01-01 00:00:00.000002'"}},
		}
		columns = append(columns, map[outbox.Dialect][]column{
			outbox.Postgres: {{"numeric", []string{"1", "1.0"}}, {"point", []string{"'(1,1)'", "'(1,2)'"}}},
			outbox.MySQL:    {{"point", []string{"POINT(1, 1)", "POINT(1, 2)"}}, {"bit(8)", []string{"1", "2"}}, {"enum('a', 'b')", []string{"'a'", "'b'"}}},
			outbox.SQLite:   {{"", []string{"1", "1.0", "'1'", "X'31'"}}, {"text COLLATE RTRIM", []string{"'a'", "'a '"}}},
		}[d.dialect]...)
		for _, c := range columns {
			d.exec("DROP TABLE IF EXISTS products", "CREATE TABLE products (id bigint PRIMARY KEY, busy int, v "+c.kind+")", "INSERT INTO products (id, busy) VALUES (1, 0)")
			var got recorder[int64]
			o := d.install(byID(got.Delete).OnChangeOf("v"))
			must(t, o.Check(t.Context()))
			for _, value := range c.values {
				t.Logf("%s in %s", value, c.kind)
				d.exec("UPDATE products SET busy = busy + 1, v = " + value)
				got.expect(t, o, 1)
				d.exec("UPDATE products SET busy = busy + 1", "UPDATE products SET busy = busy + 1, v = "+value)
				got.expect(t, o)
			}
		}
	})
}
