package drivers

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/examples/internal/programtest"
	"github.com/bestby-go/bestby/internal/testserver/backends"
)

func TestAbsenceAndThenAnInsert(t *testing.T) {
	ctx, url := t.Context(), programtest.Postgres(t)
	pool, errPool := pgxpool.New(ctx, url)
	db, err := gorm.Open(postgres.Open(url), &gorm.Config{Logger: logger.Discard})
	if err = errors.Join(errPool, err); err != nil || db.AutoMigrate(&User{}) != nil {
		t.Fatal(err)
	}
	defer pool.Close()

	try := func(o aside.CacheOptions[int64, User], sentinel error, want User, get func(*cache) (User, error), add func(*cache, User) error) {
		users, _ := aside.NewCache(backends.NewSite(t, "memory").Open(), o)
		defer users.Close(ctx)
		for range 2 {
			if _, err := get(users); !errors.Is(err, sentinel) || users.Stats().Loads != 1 {
				t.Errorf("%s: %v after %d loads", want.Name, err, users.Stats().Loads)
			}
		}
		errAdd := add(users, want)
		if got, err := get(users); got != want {
			t.Errorf("got %v, %v, %v", got, errAdd, err)
		}
	}
	try(pgxOptions(), pgx.ErrNoRows, User{1, "pgx"},
		func(c *cache) (User, error) { return pgxUser(ctx, pool, c, 1) }, func(c *cache, u User) error { return pgxAdd(ctx, pool, c, u) })
	try(gormOptions(), gorm.ErrRecordNotFound, User{2, "gorm"},
		func(c *cache) (User, error) { return gormUser(ctx, db, c, 2) }, func(c *cache, u User) error { return gormAdd(ctx, db, c, u) })
}
