package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const callers = 16

// request is a GET, or a POST if it has a body.
type request struct{ path, body string }

// madeUpTraffic favours a few products, as shoppers do, and sometimes changes one.
func madeUpTraffic(n, products int) []request {
	random := rand.New(rand.NewPCG(1, 2))
	popular := rand.NewZipf(random, 1.4, 1, uint64(products-1))
	requests := make([]request, n)
	for i := range requests {
		switch id := popular.Uint64() + 1; {
		case i%1000 == 999:
			requests[i] = request{"/products", fmt.Sprintf(`[{"id": %d, "slug": "product-%[1]d", "name": "Product %[1]d", "category": "aisle-%d", "cents": %d}]`,
				id, id%categories, 100+random.IntN(900))}
		case i%10 == 0:
			requests[i].path = fmt.Sprint("/categories/aisle-", id%categories)
		case i%10 == 1:
			requests[i].path = fmt.Sprint("/slugs/product-", id)
		default:
			requests[i].path = fmt.Sprint("/products/", id)
		}
	}
	return requests
}

// readTraffic reads a file with one product number on each line.
func readTraffic(path string) (requests []request, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lines := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	for n := 1; lines.Scan(); n++ {
		if line, _, _ := strings.Cut(lines.Text(), "#"); strings.TrimSpace(line) != "" {
			id, err := number(line)
			if err != nil {
				return nil, fmt.Errorf("%s:%d: %w", path, n, err)
			}
			requests = append(requests, request{path: fmt.Sprint("/products/", id)})
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if requests == nil {
		return nil, fmt.Errorf("%s holds no product numbers", path)
	}
	return requests, nil
}

// drive sends requests to handler over HTTP, and prints one line of results.
func drive(ctx context.Context, out io.Writer, label string, handler http.Handler, db *database, requests []request) error {
	server := httptest.NewServer(handler)
	defer server.Close()
	server.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = callers

	queriesBefore, lookupsBefore := db.queries.Load(), db.lookups.Load()
	latencies := make([]time.Duration, len(requests))
	group, ctx := errgroup.WithContext(ctx)
	for caller := range callers {
		group.Go(func() (err error) {
			for i := caller; i < len(requests) && err == nil; i += callers {
				start := time.Now()
				_, _, err = send(ctx, server, requests[i], http.StatusNotFound)
				latencies[i] = time.Since(start)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	slices.Sort(latencies)
	percentile := func(p int) time.Duration { return latencies[len(latencies)*p/100].Round(10 * time.Microsecond) }
	fmt.Fprintf(out, "%-14s %d requests, %d database queries, %d products looked up by id, latency p50 %v, p99 %v\n",
		label+":", len(requests), db.queries.Load()-queriesBefore, db.lookups.Load()-lookupsBefore, percentile(50), percentile(99))
	return nil
}

// send fails on a status above worst.
func send(ctx context.Context, server *httptest.Server, r request, worst int) (status int, body string, err error) {
	method := http.MethodGet
	if r.body != "" {
		method = http.MethodPost
	}
	outgoing, err := http.NewRequestWithContext(ctx, method, server.URL+r.path, strings.NewReader(r.body))
	if err != nil {
		return 0, "", err
	}
	response, err := server.Client().Do(outgoing)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode > worst {
		err = fmt.Errorf("%s %s: %s", method, r.path, response.Status)
	}
	return response.StatusCode, string(text), err
}
