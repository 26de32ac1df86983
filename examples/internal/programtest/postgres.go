package programtest

import (
	"context"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// Postgres returns the URL of an empty schema, since the server may be shared.
func Postgres(t *testing.T) string {
	where, err := url.Parse(testserver.Postgres(t))
	if err != nil {
		t.Fatal("BESTBY_POSTGRES_URL is not a URL")
	}
	var conn *pgx.Conn
	testserver.Eventually(t, "PostgreSQL is up", func() bool {
		conn, err = pgx.Connect(t.Context(), where.String())
		return err == nil
	})
	schema := strings.ToLower(strings.ReplaceAll(testserver.Namespace(), "-", "_"))
	if _, err := conn.Exec(t.Context(), "CREATE SCHEMA "+schema); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		_, _ = conn.Exec(ctx, "DROP SCHEMA "+schema+" CASCADE")
		_ = conn.Close(ctx)
	})
	query := where.Query()
	query.Set("search_path", schema)
	where.RawQuery = query.Encode()
	return where.String()
}
