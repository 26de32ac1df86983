//go:build unix

package proof

import (
	"context"
	"testing"
	"time"

	"github.com/bestby-go/bestby/internal/testkit/scenario"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func TestJoinsDoNotMakeASlowPostgresWorse(t *testing.T) {
	alone(t)
	url, top := testserver.Postgres(t), start(t, "redis")
	open := func(r *scenario.Run, connections int) scenario.Pool {
		pool := openPool(r.T, url, int32(connections))
		return func(ctx context.Context, takes time.Duration) error {
			_, err := pool.Exec(ctx, "SELECT pg_sleep($1)", takes.Seconds())
			return err
		}
	}
	for _, s := range scenario.Strain(open) {
		play(t, "redis", top, s)
	}
}
