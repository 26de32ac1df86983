package drivers

import (
	"testing"

	"gorm.io/gorm"

	"github.com/bestby-go/bestby/aside/outbox"
)

func wantName(t *testing.T, users *cache, when, want string) {
	t.Helper()
	if got, err := users.Load(t.Context(), 1); got.Name != want {
		t.Errorf("%s: got %q, %v, want %q", when, got.Name, err, want)
	}
}

func migrate(t *testing.T, db *gorm.DB, box *outbox.Outbox) {
	for _, statement := range box.SQL() {
		must(t, db.Exec(statement).Error)
	}
	must(t, box.Check(t.Context()))
}

func TestTheOutboxOnAPgxPoolInvalidatesAfterPlainSQL(t *testing.T) {
	ctx := t.Context()
	pool, db := openDatabase(t)
	users := openCache(t, pgxOptions(pool))
	must(t, pgxAdd(ctx, pool, users, User{1, "old"}))
	box, err := pgxOutbox(pool, users)
	must(t, err)
	migrate(t, db, box)

	wantName(t, users, "at first", "old")
	_, err = pool.Exec(ctx, "UPDATE users SET name = 'new'")
	must(t, err)
	wantName(t, users, "before the pass", "old")
	must(t, box.Drain(ctx))
	wantName(t, users, "after the pass", "new")
}

func TestAGormHookNeedsWriteOrTheOutbox(t *testing.T) {
	ctx := t.Context()
	_, db := openDatabase(t)
	users := openCache(t, gormOptions(db))
	must(t, gormAdd(ctx, db, users, User{1, "first"}), gormDeleteOnUpdate(db, users))
	box, err := gormOutbox(db, users)
	must(t, err)
	migrate(t, db, box)
	// Another request reads between the hook and the commit.
	must(t, db.Callback().Update().After("cache:delete").Before("gorm:commit_or_rollback_transaction").
		Register("reader", func(*gorm.DB) {
			_, err := users.Load(ctx, 1)
			must(t, err)
		}))

	must(t, db.Save(&User{1, "second"}).Error)
	wantName(t, users, "with the hook alone", "first")
	must(t, box.Drain(ctx))
	wantName(t, users, "after the outbox's pass", "second")
	must(t, gormSave(ctx, db, &User{1, "third"}))
	wantName(t, users, "with the hook inside Write", "third")
}
