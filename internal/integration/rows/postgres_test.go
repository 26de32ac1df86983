package rows

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

const (
	fullRow = 1
	nullRow = 2

	selectRow = "SELECT * FROM wide WHERE id = $1"
	dumpTable = "SELECT string_agg(wide::text, E'\n' ORDER BY id) FROM wide"
)

func TestAWideRowThatIsCachedAndSavedBackLeavesTheTableUnchanged(t *testing.T) {
	if _, offset := time.Now().Zone(); offset == 0 {
		t.Skip("this system does not take its zone from TZ, and the test needs one that is not UTC")
	}
	url := testserver.Postgres(t)
	testserver.Eventually(t, "PostgreSQL is up", func() bool {
		conn, err := pgx.Connect(t.Context(), url)
		return err == nil && conn.Close(t.Context()) == nil
	})

	t.Run("pgx struct", func(t *testing.T) {
		table := openPgx(t, url)
		for _, id := range []int{fullRow, nullRow} {
			row := loadPgx(t, table, id, pgx.RowToStructByName[pgxRow])
			hit, localHit := throughCache(t, row)
			for _, got := range []pgxRow{hit, localHit, throughStore(t, row)} {
				table.saveBack(t, id, func(column string) any {
					isColumn := func(field string) bool { return strings.EqualFold(field, strings.ReplaceAll(column, "_", "")) }
					return reflect.ValueOf(got).FieldByNameFunc(isColumn).Interface()
				})
			}
		}
	})

	t.Run("pgx map", func(t *testing.T) {
		table := openPgx(t, url)
		// The full row has pgx's own types inside an any. A Cache learns those by loading once.
		for id, loads := range map[int]int64{fullRow: 1, nullRow: 0} {
			hit, localHit := throughCacheAfter(t, loads, loadPgx(t, table, id, pgx.RowToMap))
			for _, got := range []map[string]any{hit, localHit} {
				table.saveBack(t, id, func(column string) any { return got[column] })
			}
		}
	})

	t.Run("pgx map of standard types", func(t *testing.T) {
		row := loadPgx(t, openPgx(t, url), fullRow, pgx.RowToMap)
		for _, column := range []string{"price", "clock", "pause", "bits", "place", "span", "period"} {
			delete(row, column)
		}
		throughCache(t, row)
		throughStore(t, row)
	})

	// Another process could not rebuild a pgtype.Numeric inside an any.
	t.Run("a Store refuses a map with pgx's own types, and keeps the old value", func(t *testing.T) {
		table, store := openPgx(t, url), newStore[map[string]any](t)
		old := loadPgx(t, table, nullRow, pgx.RowToMap)
		must(t, store.Set(t.Context(), 1, old))
		if err := store.Set(t.Context(), 1, loadPgx(t, table, fullRow, pgx.RowToMap)); err == nil {
			t.Error("Set succeeded, want an error")
		}
		got, err := store.Get(t.Context(), 1)
		must(t, err)
		assertSame(t, "a refused Set", old, got)
	})

	t.Run("gorm", func(t *testing.T) {
		db := openGorm(t, url)
		dump := func() (rows string) {
			must(t, db.Raw(dumpTable).Scan(&rows).Error)
			return rows
		}
		before := dump()
		for _, id := range []int{fullRow, nullRow} {
			var row gormRow
			must(t, db.First(&row, id).Error)
			// gorm itself turns some NULLs into zero values, so its own save is the baseline for those.
			if id == nullRow {
				saveGorm(t, db, row)
				before = dump()
			}
			hit, localHit := throughCache(t, row)
			for _, got := range []gormRow{hit, localHit, throughStore(t, row)} {
				saveGorm(t, db, got)
				assertSame(t, "saving the row back", before, dump())
			}
		}
	})
}

// pgxTable is the wide table on a connection of its own.
type pgxTable struct {
	conn    *pgx.Conn
	columns []string
}

func openPgx(t *testing.T, url string) pgxTable {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	_, err = conn.Exec(t.Context(), wideTable)
	must(t, err)
	description, err := conn.Prepare(t.Context(), "", selectRow)
	must(t, err)
	table := pgxTable{conn: conn}
	for _, field := range description.Fields {
		table.columns = append(table.columns, field.Name)
	}
	return table
}

func loadPgx[V any](t *testing.T, table pgxTable, id int, scan pgx.RowToFunc[V]) V {
	t.Helper()
	rows, err := table.conn.Query(t.Context(), selectRow, id)
	must(t, err)
	row, err := pgx.CollectExactlyOneRow(rows, scan)
	must(t, err)
	return row
}

// saveBack writes every column of a row, and checks that nothing changed.
func (table pgxTable) saveBack(t *testing.T, id int, valueOf func(column string) any) {
	t.Helper()
	var assignments []string
	arguments := []any{id}
	for _, column := range table.columns {
		arguments = append(arguments, valueOf(column))
		assignments = append(assignments, fmt.Sprintf("%s = $%d", column, len(arguments)))
	}
	var before, after string
	must(t, table.conn.QueryRow(t.Context(), dumpTable).Scan(&before))
	result, err := table.conn.Exec(t.Context(), "UPDATE wide SET "+strings.Join(assignments, ", ")+" WHERE id = $1", arguments...)
	must(t, err)
	if result.RowsAffected() != 1 {
		t.Fatalf("saved %d rows, want 1", result.RowsAffected())
	}
	must(t, table.conn.QueryRow(t.Context(), dumpTable).Scan(&after))
	assertSame(t, "saving the row back", before, after)
}

func openGorm(t *testing.T, url string) *gorm.DB {
	t.Helper()
	config, err := pgx.ParseConfig(url)
	must(t, err)
	pool := stdlib.OpenDB(*config)
	pool.SetMaxOpenConns(1) // a temporary table belongs to one connection
	t.Cleanup(func() { _ = pool.Close() })
	_, err = pool.ExecContext(t.Context(), wideTable)
	must(t, err)
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}))
	must(t, err)
	return db.WithContext(t.Context())
}

// saveGorm writes every column. Unlike Save, it does not set updated_at to now.
func saveGorm(t *testing.T, db *gorm.DB, row gormRow) {
	t.Helper()
	result := db.Model(&row).Select("*").UpdateColumns(&row)
	must(t, result.Error)
	if result.RowsAffected != 1 {
		t.Fatalf("saved %d rows, want 1", result.RowsAffected)
	}
}
