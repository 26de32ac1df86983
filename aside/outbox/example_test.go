package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/bestby-go/bestby/aside/outbox"
)

// This writes a migration for goose. For golang-migrate, leave out the first line,
// and end the file's name in .up.sql.
func ExampleOutbox_SQL() {
	dir, err := os.MkdirTemp("", "migrations")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	invalidate := func(context.Context, ...int64) error { return nil } // a Cache's Delete
	box, err := outbox.New(new(sql.DB), outbox.Options{Dialect: outbox.Postgres}, outbox.Watch("user", invalidate, "users", "id"))
	if err != nil {
		fmt.Println(err)
		return
	}

	migration := "-- +goose Up\n" + strings.Join(box.SQL(), ";\n") + ";\n"
	err = os.WriteFile(filepath.Join(dir, "00002_outbox.sql"), []byte(migration), 0o600)

	fmt.Println(err)
	// Output: <nil>
}
