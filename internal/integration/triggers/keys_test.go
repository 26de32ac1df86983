package triggers

import (
	"fmt"
	"math"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/bestby-go/bestby/aside/outbox"
)

// roundTrip inserts one row, and expects its key.
func roundTrip[K comparable](d *database, columnType, literal string, want ...K) {
	d.t.Helper()
	d.t.Logf("%s in %s", literal, columnType)
	d.exec("DROP TABLE IF EXISTS items", "CREATE TABLE items (k "+columnType+")")
	var got recorder[K]
	o := d.install(outbox.Watch("item", got.Delete, "items", "k"))
	d.exec(d.pick("SET timezone = 'Asia/Tokyo'; SET bytea_output = escape; SET datestyle = German", "SET time_zone = '+09:00'", "SELECT 1"),
		"INSERT INTO items VALUES ("+literal+")")
	got.expect(d.t, o, want...)
}

func TestColumnsBecomeTheKeysThatGoUses(t *testing.T) {
	const text = "0a1b2c3d-0000-4000-8000-00ff00ff00ff"
	id, digits := uuid.MustParse(text), strings.ReplaceAll(text, "-", "")
	on(t, everywhere, func(_ *testing.T, d *database) {
		binary := d.pick("bytea", "varbinary(16)", "blob")
		bytes := func(hex string) string { return fmt.Sprintf(d.pick(`'\x%s'`, "X'%s'", "X'%s'"), hex) }
		roundTrip(d, "bigint", "-9223372036854775807", int64(-math.MaxInt64))
		roundTrip(d, d.pick("numeric", "bigint unsigned", "text"), "'18446744073709551615'", uint64(math.MaxUint64))
		roundTrip(d, d.pick("numeric(5, 1)", "decimal(5, 1)", "real"), "3.0", 3)
		roundTrip(d, "int", "42", "42")
		roundTrip(d, "boolean", "true", true)
		roundTrip(d, "text", `'it''s "é" 🙂 x:00'`, `it's "é" 🙂 x:00`)
		roundTrip(d, "text", "''", "")
		roundTrip(d, "text", "'10.0.0.1'", netip.MustParseAddr("10.0.0.1"))
		if d.server != "MySQL" { // it has no such type
			roundTrip(d, d.pick("uuid", "uuid", "text"), "'"+text+"'", id)
			roundTrip(d, d.pick("uuid", "uuid", "text"), "'"+text+"'", text)
		}
		roundTrip(d, "char(36)", "'"+text+"'", [16]byte(id))
		roundTrip(d, binary, bytes(digits), id)
		roundTrip(d, binary, bytes("00ff20"), "\x00\xff ")
		roundTrip(d, "date", "'2024-02-29'", time.Date(2024, 2, 29, 0, 0, 0, 0, time.UTC))
		roundTrip(d, d.pick("timestamptz", "datetime", "text"), d.pick("'2024-01-01 09:00'", "'2024-01-01 00:00'", "'2024-01-01 09:00:00+09:00'"),
			time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC))
		switch d.dialect {
		case outbox.Postgres:
			roundTrip(d, "char(4)", "'ab'", "ab", "ab  ")
			roundTrip(d, "timestamptz", "'2024-01-01 09:00'", "2024-01-01T00:00:00+00:00")
			d.exec("CREATE DOMAIN hash AS bytea")
			roundTrip(d, "hash", bytes("00ff"), [2]byte{0, 255})
		case outbox.MySQL:
			roundTrip(d, "char(4)", "'ab'", "ab")
			roundTrip(d, "varchar(4) CHARACTER SET latin1", "'é'", "é")
			roundTrip(d, "varchar(4) COLLATE utf8mb4_bin", "'é'", "é")
		}
	})
}

func TestAStructTakesOneColumnForEachField(t *testing.T) {
	type place struct {
		Shelf string
		Slot  uint8
	}
	type key struct {
		Tenant int
		Place  place
	}
	on(t, everywhere, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE items (slot int, shelf text, tenant int)")
		var got recorder[key]
		o := d.install(outbox.Watch("item", got.Delete, "items", "tenant", "shelf", "slot"))
		d.exec(`INSERT INTO items VALUES (3, 'a","b', 1)`, "UPDATE items SET slot = 4")
		got.expect(t, o, key{1, place{`a","b`, 3}}, key{1, place{`a","b`, 4}})
	})
}

func TestKeysThatDifferOnlyInCaseAreBothInvalidated(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE users (name "+d.pick("text", "varchar(9) COLLATE utf8mb4_general_ci", "text COLLATE NOCASE")+")", "INSERT INTO users VALUES ('Bob')")
		var got recorder[string]
		o := d.install(outbox.Watch("user", got.Delete, "users", "name"))
		d.exec("UPDATE users SET name = 'bob'")
		got.expect(t, o, "Bob", "bob")
	})
}

func TestNamesStayText(t *testing.T) {
	on(t, everywhere, func(t *testing.T, d *database) {
		odd := "A \"b\" `c` 'd' \\ $$ %s %I ? $1; -- é$"
		if d.server == "MySQL" { // it cannot store a trigger if one name has both a backtick and an é
			odd = strings.ReplaceAll(odd, "é", "e")
		}
		mark := d.pick(`"`, "`", `"`)
		quote := func(name string) string { return mark + strings.ReplaceAll(name, mark, mark+mark) + mark }
		table := quote("t" + odd)
		d.exec("CREATE TABLE " + table + " (" + quote(odd) + " int)")
		var got recorder[int]
		o, err := outbox.New(d.DB, outbox.Options{Dialect: d.dialect, Table: "o" + odd},
			outbox.Watch(strings.Repeat(odd, 9), got.Delete, "t"+odd, odd))
		must(t, err)
		d.exec(o.SQL()...)
		must(t, o.Check(t.Context()))
		d.exec("INSERT INTO " + table + " VALUES (7)")
		got.expect(t, o, 7)
		d.exec(d.pick("TRUNCATE ", "DELETE FROM ", "DELETE FROM ") + table)
		got.expect(t, o, 7)
	})
}
