// Report caches a report until the end of the day in a named zone. Its lifetime
// comes from a presets file.
package main

import (
	"context"
	"flag"
	"fmt"
	"time"
	_ "time/tzdata" // for hosts without a zone database

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/examples/internal/program"
	"github.com/bestby-go/bestby/ttl"
)

func main() {
	path := flag.String("presets", "examples/report/presets.yaml", "the presets `file`")
	program.Main(func(ctx context.Context, env program.Env) error { return run(ctx, env, *path) })
}

func run(ctx context.Context, env program.Env, path string) error {
	presets, err := ttl.Load(path)
	if err != nil {
		return err
	}
	policy, err := presets.Get("daily-report")
	if err != nil {
		return err
	}
	build := func(_ context.Context, name string) (string, error) {
		now := time.Now() // a slow query goes here
		return fmt.Sprintf("%s, built %s, valid until %s", name, now.UTC().Format(time.RFC3339Nano), policy.Deadline(now).Format(time.RFC3339)), nil
	}
	reports, err := aside.NewCache(env.Backend, aside.CacheOptions[string, string]{
		Name: "report", Namespace: env.Namespace, TTL: policy, Loader: build,
	})
	if err != nil {
		return err
	}
	defer reports.Close(ctx)

	report, err := reports.Load(ctx, "sales")
	if err == nil {
		fmt.Fprintln(env.Out, report)
	}
	return err
}
