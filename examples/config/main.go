// Config serves a configuration row from inside the process, keeps it warm, and
// goes on serving it while the database is down.
package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/examples/internal/program"
	"github.com/bestby-go/bestby/ttl"
)

// lifetime is short so that the example can outlast it. A service would use
// ttl.Config().
const lifetime = 500 * time.Millisecond

type settings struct{ Banner string }

func main() { program.Main(run) }

func run(ctx context.Context, env program.Env) error {
	var row atomic.Pointer[settings] // the database; nil while it is down
	query := func(context.Context, string) (settings, error) {
		if s := row.Load(); s != nil {
			return *s, nil
		}
		return settings{}, errors.New("the database is down")
	}
	row.Store(&settings{"welcome"})

	config, err := aside.NewCache(env.Backend, aside.CacheOptions[string, settings]{
		Name:      "config",
		Namespace: env.Namespace,
		TTL:       ttl.For(lifetime).WithRefreshAhead(0.2).WithStaleIfError(time.Hour),
		Loader:    query,
		Local:     aside.LocalOptions{Size: 100, MaxAge: 5 * time.Second},
	})
	if err != nil {
		return err
	}
	defer config.Close(ctx)
	go func() { _ = config.KeepWarm(ctx, "site", nil) }() // with the Cache's Loader, until Close

	show := func(when string) {
		ctx, stale := aside.TrackStale(ctx)
		s, err := config.Load(ctx, "site")
		fmt.Fprintf(env.Out, "%s: %q, stale: %v, error: %v\n", when, s.Banner, stale(), err)
	}
	show("at first")

	row.Store(&settings{"sale"})
	if err := config.Delete(ctx, "site"); err != nil {
		return err
	}
	show("after a change")

	row.Store(nil)
	time.Sleep(2 * lifetime)
	show("with the database down")
	return config.Delete(ctx, "site")
}
