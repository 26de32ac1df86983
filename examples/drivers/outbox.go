package drivers

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"gorm.io/gorm"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/outbox"
)

func pgxOutbox(pool *pgxpool.Pool, users *cache) (*outbox.Outbox, error) {
	return outbox.New(stdlib.OpenDBFromPool(pool), outbox.Options{Dialect: outbox.Postgres},
		outbox.Watch("user", users.Delete, "users", "id"))
}

func gormOutbox(db *gorm.DB, users *cache) (*outbox.Outbox, error) {
	sqlDB, err := db.DB()
	if err != nil {
		return nil, err
	}
	return outbox.New(sqlDB, outbox.Options{Dialect: outbox.Postgres},
		outbox.Watch("user", users.Delete, "users", "id").OnChangeOf("name"))
}

// gormDeleteOnUpdate adds a hook that runs where AfterUpdate does: before the commit.
func gormDeleteOnUpdate(db *gorm.DB, users *cache) error {
	return db.Callback().Update().After("gorm:after_update").Before("gorm:commit_or_rollback_transaction").
		Register("cache:delete", func(tx *gorm.DB) {
			if u, ok := tx.Statement.Model.(*User); ok {
				_ = tx.AddError(users.Delete(tx.Statement.Context, u.ID))
			}
		})
}

// gormSave passes Write's context to the hooks, so their Deletes last past the commit.
func gormSave(ctx context.Context, db *gorm.DB, u *User) error {
	return aside.Write(ctx, func(ctx context.Context) error {
		return db.WithContext(ctx).Save(u).Error
	})
}
