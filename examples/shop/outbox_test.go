package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/bestby-go/bestby/examples/internal/programtest"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// A servingShop is the whole program, as -serve runs it.
type servingShop struct {
	t     *testing.T
	url   string
	lines chan string // what it prints
}

func serveShop(t *testing.T, site *backends.Site, s settings) servingShop {
	s.serve, s.products, s.requests = "127.0.0.1:0", 30, 1
	env, lines := programtest.Env(t, site), make(chan string, 100)
	printed, out := io.Pipe()
	env.Out = out
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(printed); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	t.Cleanup(inBackground(context.WithoutCancel(t.Context()), "shop", func(ctx context.Context) error {
		defer out.Close()
		if err := run(ctx, env, s); err != nil {
			t.Error(err)
		}
		return nil
	}))
	url, serves := strings.CutPrefix(<-lines, "serving on ")
	if !serves {
		t.Fatal("the shop did not start")
	}
	return servingShop{t, url, lines}
}

func (s servingShop) await(path, text string) {
	s.t.Helper()
	testserver.Eventually(s.t, path+" shows "+text, func() bool { return strings.Contains(s.get(path), text) })
}

func (s servingShop) get(path string) string {
	response, err := http.Get(s.url + path)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func changePriceByHand(t *testing.T, where string) {
	db := backends.Owned(openDatabase(t.Context(), where, 30))(t)
	if _, err := db.ExecContext(t.Context(), "UPDATE products SET cents = 7777 WHERE id = 1"); err != nil {
		t.Fatal(err)
	}
}

func TestAPriceChangedByPlainSQLIsRightAMomentLater(t *testing.T) {
	try := func(t *testing.T, site *backends.Site, where string) {
		shop := serveShop(t, site, settings{database: where, outbox: true}) // and no audit
		paths := []string{"/products/1", "/slugs/product-1", "/categories/aisle-1", "/bestsellers", "/orders/1"}
		for _, path := range paths {
			shop.await(path, `"cents":101`)
		}
		changePriceByHand(t, where)
		for _, path := range paths {
			shop.await(path, `"cents":7777`)
		}
		shop.await("/metrics", `bestby_outbox_lag_seconds{bestby_outbox_name="shop"}`)
		testserver.Eventually(t, "delivered rows are counted", func() bool {
			return regexp.MustCompile(`bestby_outbox_row_delivered_total\S+ [1-9]`).MatchString(shop.get("/metrics"))
		})
	}
	backends.Each(t, func(t *testing.T, site *backends.Site) { try(t, site, filepath.Join(t.TempDir(), "shop.db")) })
	t.Run("PostgreSQL", func(t *testing.T) { try(t, backends.NewSite(t, "redis"), programtest.Postgres(t)) })
}

func TestWithoutTheOutboxTheAuditNamesTheField(t *testing.T) {
	where := filepath.Join(t.TempDir(), "shop.db")
	shop := serveShop(t, backends.NewSite(t, "memory"), settings{database: where, settle: 100 * time.Millisecond})
	shop.await("/products/1", `"cents":101`)
	changePriceByHand(t, where)

	shop.await("/products/1", `"cents":7777`) // the audit deletes what it finds
	const want = "audit: product 1 was cached with an old [Cents]"
	select {
	case got := <-shop.lines:
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	case <-time.After(time.Minute):
		t.Errorf("got no report, want %q", want)
	}
	shop.await("/metrics", `bestby_audit_mismatches_total{bestby_cache_name="product"} 1`)
}
