package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bestby-go/bestby/examples/internal/programtest"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// countsIn returns the number before each label in output.
func countsIn(output, label string) (counts []int) {
	for _, match := range regexp.MustCompile(`(\d+) `+label).FindAllStringSubmatch(output, -1) {
		n, _ := strconv.Atoi(match[1])
		counts = append(counts, n)
	}
	return counts
}

func TestTheDemonstrationSparesTheDatabaseAndShowsANewPriceAtOnce(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		var out bytes.Buffer
		env := programtest.Env(t, site)
		env.Out = &out
		err := run(t.Context(), env, settings{products: 30, requests: 1000})
		if counts := countsIn(out.String(), "database queries"); err != nil || len(counts) != 2 || counts[0] != 999 || counts[1] > 150 {
			t.Errorf("got the error %v, and\n%s", err, &out)
		}
		ending := regexp.MustCompile(`(\d+) cents, from the cache\n.* now (\d+) cents\n.* (\d+) cents, from the database\n.*new price.\n$`)
		if prices := ending.FindStringSubmatch(out.String()); prices == nil || prices[1] == prices[2] || prices[2] != prices[3] {
			t.Errorf("want a cached price, a change, and then the new price; got\n%s", &out)
		}
	})
}

func TestFourShopsThatReplayOneFileLoadEachProductOnce(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		dir, lines := t.TempDir(), "\ufeff# saved on Windows\r\n\r\n"
		for i := range 200 {
			lines += fmt.Sprintf(" %d\r\n", i*7%60)
		}
		s := settings{database: filepath.Join(dir, "a shop?.db"), replay: filepath.Join(dir, "trace"), products: 50, requests: 1}
		if err := os.WriteFile(s.replay, []byte(lines), 0o600); err != nil {
			t.Fatal(err)
		}
		var shops sync.WaitGroup
		var total atomic.Int64
		for range 4 {
			var out bytes.Buffer
			env := programtest.Env(t, site)
			env.Out = &out
			shops.Go(func() {
				if err := run(t.Context(), env, s); err != nil {
					t.Error(err)
					return
				}
				total.Add(int64(countsIn(out.String(), "products looked up")[0]))
			})
		}
		if shops.Wait(); total.Load() != 60 {
			t.Errorf("got %d lookups, want one for each of 60 products", total.Load())
		}
	})
}

func TestWritesShowInAnotherShopAtOnce(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) { testWrites(t, site, filepath.Join(t.TempDir(), "shop.db")) })
}

func TestWritesOnPostgreSQL(t *testing.T) {
	t.Parallel()
	testWrites(t, backends.NewSite(t, "redis"), programtest.Postgres(t))
}

func testWrites(t *testing.T, site *backends.Site, where string) {
	reader, writer := openShop(t, site, where), openShop(t, site, where)
	db := reader.db
	read := func(path string, status int, text string) {
		t.Helper()
		reader.want(request{path: path}, status, text)
	}

	for range 2 {
		read("/products/1", 200, `"cents":101`)
		read("/products?ids=1,2,31", 200, `"2":{"id":2`)
		read("/slugs/product-1", 200, `"id":1,`)
		read("/slugs/teapot", 404, "")
		read("/categories/aisle-1", 200, `[{"id":1,`)
		read("/categories/kitchen", 200, `[]`)
	}
	if got := db.queries.Load(); got != 6 {
		t.Errorf("%d queries, want 6", got)
	}

	writer.want(request{"/products", `[{"id": 1, "slug": "kettle", "category": "kitchen", "cents": 5}, {"slug": "teapot", "category": "kitchen", "cents": 9}]`}, 200, `"id":31`)
	read("/products/1", 200, `"cents":5`)
	read("/products/31", 200, "teapot")
	read("/slugs/product-1", 404, "")
	read("/slugs/teapot", 200, `"id":31`)
	read("/categories/aisle-1", 200, `[{"id":11,`)
	read("/categories/kitchen", 200, `"cents":5},{"id":31`)

	writer.want(request{"/products", `[{"id": 1, "slug": "kettle", "cents": 777}, {"slug": "", "cents": 1}]`}, 400, "needs a slug")
	before := db.queries.Load()
	read("/products/1", 200, `"cents":5`)
	read("/products/1", 200, `"cents":5`)
	if got := db.queries.Load() - before; got != 1 {
		t.Errorf("got %d queries for two reads after a rollback, want 1", got)
	}
	read("/products/x", 400, "not a whole number")
}

func TestAServingShopHasMetricsWithoutKeys(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	env, done := programtest.Env(t, backends.NewSite(t, "memory")), make(chan error)
	announcement, out := io.Pipe()
	env.Out = out
	go func() {
		err := run(ctx, env, settings{serve: "127.0.0.1:0", products: 5, requests: 1})
		_ = out.Close()
		done <- err
	}()
	line, _ := bufio.NewReader(announcement).ReadString('\n')
	var body []byte
	for _, path := range []string{"/slugs/product-3", "/slugs/product-3", "/metrics"} {
		response, err := http.Get(strings.TrimSpace(strings.TrimPrefix(line, "serving on ")) + path)
		if err != nil {
			t.Fatal(err)
		}
		body, _ = io.ReadAll(response.Body)
		_ = response.Body.Close()
	}
	if !bytes.Contains(body, []byte(`bestby_hits_total{bestby_cache_name="slug",bestby_cache_tier="backend"} 1`)) || bytes.Contains(body, []byte("product-3")) {
		t.Errorf("the metrics are\n%s", body)
	}
	if stop(); <-done != nil {
		t.Error("the shop did not stop cleanly")
	}
}
