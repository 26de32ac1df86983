package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
)

// demonstrate sends the same traffic without and with the cache, and then changes
// a price. It announces each step.
func demonstrate(ctx context.Context, out io.Writer, c *catalog, requests []request) error {
	fmt.Fprintf(out, "\nSending HTTP requests from %d callers straight to the database. This is the slow part.\n", callers)
	if err := drive(ctx, out, "without cache", routes(c.db, c), c.db, requests); err != nil {
		return err
	}
	fmt.Fprintln(out, "\nSending the same requests through the cache.")
	cached := routes(c, c)
	if err := drive(ctx, out, "with cache", cached, c.db, requests); err != nil {
		return err
	}
	fmt.Fprintln(out, "\nChanging the price of a cached product.")
	return changePrice(ctx, out, cached, c.db)
}

// changePrice fails unless the first read after a write has the new price.
func changePrice(ctx context.Context, out io.Writer, handler http.Handler, db *database) error {
	server := httptest.NewServer(handler)
	defer server.Close()

	const path = "/products/1"
	if _, _, err := send(ctx, server, request{path: path}, http.StatusOK); err != nil { // so that it is cached
		return err
	}
	product, err := showProduct(ctx, out, server, db, path)
	if err != nil {
		return err
	}

	product.Cents += 50
	body, err := json.Marshal([]Product{product})
	if err != nil {
		return err
	}
	if _, _, err := send(ctx, server, request{path: "/products", body: string(body)}, http.StatusOK); err != nil {
		return err
	}
	fmt.Fprintf(out, "POST /products:  the price is now %d cents\n", product.Cents)

	seen, err := showProduct(ctx, out, server, db, path)
	if err != nil {
		return err
	}
	if seen.Cents != product.Cents {
		return fmt.Errorf("read %d cents after the price became %d", seen.Cents, product.Cents)
	}
	fmt.Fprintln(out, "The very next read saw the new price.")
	return nil
}

// showProduct reads a product, and prints its price and where that came from.
func showProduct(ctx context.Context, out io.Writer, server *httptest.Server, db *database, path string) (product Product, err error) {
	queriesBefore := db.queries.Load()
	_, body, err := send(ctx, server, request{path: path}, http.StatusOK)
	if err != nil {
		return Product{}, err
	}
	if err := json.Unmarshal([]byte(body), &product); err != nil {
		return Product{}, err
	}
	source := "cache"
	if db.queries.Load() > queriesBefore {
		source = "database"
	}
	fmt.Fprintf(out, "GET %s: %d cents, from the %s\n", path, product.Cents, source)
	return product, nil
}
