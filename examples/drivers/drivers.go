// Package drivers shows the set-up for pgx and for gorm.
package drivers

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/gorm"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/negative"
	"github.com/bestby-go/bestby/ttl"
)

// User is a row of the table users.
type User struct {
	ID   int64
	Name string
}

type cache = aside.Cache[int64, User]

func pgxOptions() aside.CacheOptions[int64, User] {
	return aside.CacheOptions[int64, User]{Name: "user", TTL: ttl.Hot(), Negative: negative.Policy{Errors: []error{pgx.ErrNoRows}}}
}

func pgxUser(ctx context.Context, pool *pgxpool.Pool, users *cache, id int64) (User, error) {
	return users.Get(ctx, id, func(ctx context.Context, id int64) (u User, err error) {
		err = pool.QueryRow(ctx, "SELECT id, name FROM users WHERE id = $1", id).Scan(&u.ID, &u.Name)
		return u, err
	})
}

func pgxAdd(ctx context.Context, pool *pgxpool.Pool, users *cache, u User) error {
	return aside.Write(ctx, func(ctx context.Context) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, "INSERT INTO users VALUES ($1, $2)", u.ID, u.Name); err != nil {
				return err
			}
			return users.Delete(ctx, u.ID)
		})
	})
}

func gormOptions() aside.CacheOptions[int64, User] {
	return aside.CacheOptions[int64, User]{Name: "user", TTL: ttl.Hot(), Negative: negative.Policy{Errors: []error{gorm.ErrRecordNotFound}}}
}

func gormUser(ctx context.Context, db *gorm.DB, users *cache, id int64) (User, error) {
	return users.Get(ctx, id, func(ctx context.Context, id int64) (User, error) {
		return gorm.G[User](db).Where("id = ?", id).First(ctx)
	})
}

func gormAdd(ctx context.Context, db *gorm.DB, users *cache, u User) error {
	return aside.Write(ctx, func(ctx context.Context) error {
		return db.Transaction(func(tx *gorm.DB) error {
			if err := gorm.G[User](tx).Create(ctx, &u); err != nil {
				return err
			}
			return users.Delete(ctx, u.ID)
		})
	})
}
