package drivers

import (
	"errors"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/examples/internal/programtest"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// openDatabase returns two clients of one empty table of users.
func openDatabase(t *testing.T) (*pgxpool.Pool, *gorm.DB) {
	url := programtest.Postgres(t)
	pool, errPool := pgxpool.New(t.Context(), url)
	db, errGorm := gorm.Open(postgres.Open(url), &gorm.Config{Logger: logger.Discard})
	must(t, errPool, errGorm)
	t.Cleanup(pool.Close)
	must(t, db.AutoMigrate(&User{}))
	return pool, db
}

func openCache(t *testing.T, o aside.CacheOptions[int64, User]) *cache {
	users, err := aside.NewCache(backends.NewSite(t, "memory").Open(), o)
	must(t, err)
	t.Cleanup(func() { _ = users.Close(t.Context()) })
	return users
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestAnAbsenceIsRememberedUntilAnInsert(t *testing.T) {
	ctx := t.Context()
	pool, db := openDatabase(t)
	try := func(users *cache, sentinel error, want User, add func(*cache, User) error) {
		for range 2 {
			if _, err := users.Load(ctx, want.ID); !errors.Is(err, sentinel) || users.Stats().Loads != 1 {
				t.Errorf("%s: got %v after %d loads, want %v after 1", want.Name, err, users.Stats().Loads, sentinel)
			}
		}
		must(t, add(users, want))
		if got, err := users.Load(ctx, want.ID); got != want {
			t.Errorf("got %v, %v, want %v", got, err, want)
		}
	}
	try(openCache(t, pgxOptions(pool)), pgx.ErrNoRows, User{1, "pgx"}, func(c *cache, u User) error { return pgxAdd(ctx, pool, c, u) })
	try(openCache(t, gormOptions(db)), gorm.ErrRecordNotFound, User{2, "gorm"}, func(c *cache, u User) error { return gormAdd(ctx, db, c, u) })
}

func TestLoadHitsWhatGetLoadedOnTheRequestsConnection(t *testing.T) {
	ctx, want := t.Context(), User{1, "first"}
	pool, _ := openDatabase(t)
	users := openCache(t, pgxOptions(pool))
	conn, err := pool.Acquire(ctx)
	must(t, err)
	defer conn.Release()
	must(t, pgxAdd(ctx, pool, users, want))

	fromGet, errGet := pgxUserOn(ctx, conn.Conn(), users, 1)
	fromLoad, errLoad := users.Load(ctx, 1)
	must(t, errGet, errLoad)
	if loads := users.Stats().Loads; fromGet != want || fromLoad != want || loads != 1 {
		t.Errorf("got %v and %v from %d loads, want %v twice from 1", fromGet, fromLoad, loads, want)
	}
}

func TestASnapshotsOldRowIsNotCached(t *testing.T) {
	ctx := t.Context()
	pool, _ := openDatabase(t)
	users := openCache(t, pgxOptions(pool))
	before := []User{{1, "first"}, {2, "old"}}
	must(t, pgxAdd(ctx, pool, users, before[0]), pgxAdd(ctx, pool, users, before[1]))

	var seen []User
	must(t, pgxReport(ctx, pool, users, []int64{1, 2}, func(u User) {
		seen = append(seen, u)
		if u.ID == 1 { // the snapshot is taken, and user 2 is not read yet
			_, err := pool.Exec(ctx, "UPDATE users SET name = 'new' WHERE id = 2")
			must(t, err, users.Delete(ctx, 2))
		}
	}))
	if !slices.Equal(seen, before) {
		t.Errorf("the report saw %v, want %v", seen, before)
	}
	if got, err := users.Load(ctx, 2); got.Name != "new" {
		t.Errorf("after the report got %v, %v, want the new name", got, err)
	}
}
