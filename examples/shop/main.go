// Shop is an HTTP product service that reads SQLite or PostgreSQL through bestby.
// With no flags it drives its own traffic, with and without the cache, shows
// that a price change is seen at once, and exits.
//
//	GET  /products/42
//	GET  /products?ids=1,2,3
//	GET  /slugs/product-42
//	GET  /categories/aisle-2?page=0
//	POST /products     a JSON list, saved in one transaction; a product with no id is new
//	GET  /orders/1     built from cached products
//	GET  /bestsellers  tagged with the products that it found; new orders show when it is reloaded
//	GET  /customers?email=customer-1@example.com
//	POST /customers    a JSON customer, with its new address
//	GET  /metrics
//
// While it serves, an outbox invalidates the rows that plain SQL changes. With
// -outbox=false, the audit finds such a product, and names the field.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.opentelemetry.io/otel/trace/noop"

	"github.com/bestby-go/bestby/aside/asideotel"
	"github.com/bestby-go/bestby/examples/internal/program"
)

type settings struct {
	database, serve, replay string
	products, requests      int
	outbox                  bool
	settle                  time.Duration // how long a product must stay wrong before the audit reports it; 0 is no audit
}

func main() {
	var s settings
	flag.StringVar(&s.database, "db", "", "a SQLite `file` or a postgres:// URL; the default is a temporary file")
	flag.StringVar(&s.serve, "serve", "", "keep serving on `host:port`")
	flag.StringVar(&s.replay, "replay", "", "request the product numbers in `file`, one on each line")
	flag.IntVar(&s.products, "products", 25_000, "how many products an empty database is given")
	flag.IntVar(&s.requests, "requests", 10_000, "how many requests to make up")
	flag.BoolVar(&s.outbox, "outbox", true, "with -serve, invalidate what plain SQL changes")
	flag.DurationVar(&s.settle, "audit", 10*time.Second, "with -serve, report a product that stays wrong for this `long`; 0 is never")
	program.Main(func(ctx context.Context, env program.Env) error { return run(ctx, env, s) })
}

func run(ctx context.Context, env program.Env, s settings) (err error) {
	if s.products < 1 || s.requests < 1 {
		return errors.New("-products and -requests must be positive")
	}
	if s.serve != "" && s.replay != "" {
		return errors.New("give -serve or -replay, not both")
	}
	if s.database == "" {
		dir, err := os.MkdirTemp("", "shop-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		// An earlier run's entries are not this database's, so it gets a namespace of its own.
		s.database, env.Namespace = filepath.Join(dir, "shop.db"), env.Namespace+"-"+filepath.Base(dir)
	}
	if s.serve == "" {
		fmt.Fprintf(env.Out, "Opening the database. An empty one is given %d products.\n", s.products)
	}
	db, err := openDatabase(ctx, s.database, s.products)
	if err != nil {
		return err
	}
	defer db.Close()
	meters, metrics, err := newMeters()
	if err != nil {
		return err
	}
	observer, err := asideotel.New(meters, noop.NewTracerProvider())
	if err != nil {
		return err
	}
	c, err := newCatalog(env, db, observer)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()

	handler := routes(c, c)
	handler.Handle("GET /metrics", metrics)
	switch {
	case s.serve != "":
		if s.outbox {
			box, err := newOutbox(ctx, c)
			if err != nil {
				return err
			}
			if _, err := asideotel.ObserveOutbox(meters, "shop", box); err != nil {
				return err
			}
			defer inBackground(ctx, "outbox", box.Run)()
		}
		if s.settle != 0 {
			defer inBackground(ctx, "audit", func(ctx context.Context) error { return c.audit(ctx, s.settle, env.Out) })()
		}
		return env.Serve(ctx, s.serve, handler)
	case s.replay != "":
		requests, err := readTraffic(s.replay)
		if err != nil {
			return err
		}
		return drive(ctx, env.Out, "replay", handler, db, requests)
	}
	return demonstrate(ctx, env.Out, c, madeUpTraffic(s.requests, s.products))
}
