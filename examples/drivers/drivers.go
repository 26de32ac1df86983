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

// querier is a pool, a connection or a transaction.
type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

func pgxLoader(db querier) func(context.Context, int64) (User, error) {
	return func(ctx context.Context, id int64) (u User, err error) {
		err = db.QueryRow(ctx, "SELECT id, name FROM users WHERE id = $1", id).Scan(&u.ID, &u.Name)
		return u, err
	}
}

func pgxOptions(pool *pgxpool.Pool) aside.CacheOptions[int64, User] {
	return aside.CacheOptions[int64, User]{Name: "user", TTL: ttl.Hot(), Loader: pgxLoader(pool)}
}

// pgxUserOn loads on a connection that belongs to the request.
func pgxUserOn(ctx context.Context, conn *pgx.Conn, users *cache, id int64) (User, error) {
	return users.Get(ctx, id, pgxLoader(conn))
}

// pgxReport visits users as they all were at one moment. That snapshot can be
// older than an invalidation, so Write keeps its rows out of the cache.
func pgxReport(ctx context.Context, pool *pgxpool.Pool, users *cache, ids []int64, visit func(User)) error {
	snapshot := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	return aside.Write(ctx, func(ctx context.Context) error {
		return pgx.BeginTxFunc(ctx, pool, snapshot, func(tx pgx.Tx) error {
			for _, id := range ids {
				u, err := users.Get(ctx, id, pgxLoader(tx))
				if err != nil {
					return err
				}
				visit(u)
			}
			return nil
		})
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

func gormOptions(db *gorm.DB) aside.CacheOptions[int64, User] {
	return aside.CacheOptions[int64, User]{
		Name: "user",
		TTL:  ttl.Hot(),
		Loader: func(ctx context.Context, id int64) (User, error) {
			return gorm.G[User](db).Where("id = ?", id).First(ctx)
		},
		Negative: negative.Policy{Errors: []error{gorm.ErrRecordNotFound}},
	}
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
