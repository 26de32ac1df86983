package main

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/bestby-go/bestby/aside"
)

const (
	maxBody = 1 << 20
	maxIDs  = 1000
	maxPage = 1_000_000 // so that the query's offset cannot overflow
)

// reader is the catalog, or the bare database.
type reader interface {
	Product(ctx context.Context, id int64) (Product, error)
	Products(ctx context.Context, ids []int64) (map[int64]Product, error)
	BySlug(ctx context.Context, slug string) (Product, error)
	Page(ctx context.Context, p page) ([]Product, error)
}

func routes(read reader, c *catalog) *http.ServeMux {
	mux := http.NewServeMux()
	handle(mux, "GET /products/{id}", func(r *http.Request) (Product, error) {
		id, err := number(r.PathValue("id"))
		if err != nil {
			return Product{}, err
		}
		return read.Product(r.Context(), id)
	})
	handle(mux, "GET /products", func(r *http.Request) (map[int64]Product, error) {
		ids, err := parseIDs(r.FormValue("ids"))
		if err != nil {
			return nil, err
		}
		return read.Products(r.Context(), ids)
	})
	handle(mux, "GET /slugs/{slug}", func(r *http.Request) (Product, error) {
		return read.BySlug(r.Context(), r.PathValue("slug"))
	})
	handle(mux, "GET /categories/{category}", func(r *http.Request) ([]Product, error) {
		n, err := number(cmp.Or(r.FormValue("page"), "0"))
		if err != nil {
			return nil, err
		}
		products, err := read.Page(r.Context(), page{Category: r.PathValue("category"), Number: int(min(n, maxPage))})
		return append([]Product{}, products...), err // so that an empty page is [] and not null
	})
	handle(mux, "POST /products", func(r *http.Request) (products []*Product, err error) {
		if err := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBody)).Decode(&products); err != nil {
			return nil, fmt.Errorf("%w: the body must be a JSON list of products: %w", errInvalid, err)
		}
		return products, c.Save(r.Context(), products...)
	})
	routeOrders(mux, c)
	return mux
}

func routeOrders(mux *http.ServeMux, c *catalog) {
	handle(mux, "GET /orders/{id}", func(r *http.Request) (Order, error) {
		id, err := number(r.PathValue("id"))
		if err != nil {
			return Order{}, err
		}
		return c.orders.Load(r.Context(), id)
	})
	handle(mux, "GET /bestsellers", func(r *http.Request) ([]Product, error) {
		return c.bestsellers.Load(r.Context(), pageSize)
	})
	handle(mux, "GET /customers", func(r *http.Request) (Customer, error) {
		return c.byEmail.Load(r.Context(), r.FormValue("email"))
	})
	handle(mux, "POST /customers", func(r *http.Request) (customer Customer, err error) {
		if err := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBody)).Decode(&customer); err != nil {
			return Customer{}, fmt.Errorf("%w: the body must be a JSON customer: %w", errInvalid, err)
		}
		return customer, c.SetEmail(r.Context(), customer)
	})
}

func parseIDs(list string) (ids []int64, err error) {
	for text := range strings.SplitSeq(list, ",") {
		if len(ids) == maxIDs {
			return nil, fmt.Errorf("%w: there are more than %d ids", errInvalid, maxIDs)
		}
		id, err := number(text)
		if err != nil {
			return nil, err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func number(text string) (int64, error) {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 63)
	if err != nil {
		return 0, fmt.Errorf("%w: %.40q is not a whole number", errInvalid, text)
	}
	return int64(n), nil
}

func handle[T any](mux *http.ServeMux, pattern string, answer func(*http.Request) (T, error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		switch result, err := answer(r); {
		case errors.Is(err, sql.ErrNoRows):
			http.Error(w, "not found", http.StatusNotFound)
		case errors.Is(err, errInvalid):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case errors.Is(err, aside.ErrOverloaded):
			http.Error(w, "the database is busy", http.StatusServiceUnavailable)
		case err != nil:
			slog.Error("request failed", "route", pattern, "error", err)
			http.Error(w, "the database refused the request", http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(result) // the client may have left
		}
	})
}

// newMeters returns a meter provider, and the handler that serves it to Prometheus.
func newMeters() (*metric.MeterProvider, http.Handler, error) {
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo())
	if err != nil {
		return nil, nil, err
	}
	return metric.NewMeterProvider(metric.WithReader(reader)), promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}
