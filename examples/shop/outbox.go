package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/outbox"
)

// newOutbox makes the database report every change of a product or a customer.
func newOutbox(ctx context.Context, c *catalog) (*outbox.Outbox, error) {
	box, err := outbox.New(c.db.DB, outbox.Options{Dialect: c.db.dialect},
		outbox.Watch("product", c.byID.Delete, "products", "id"),
		outbox.Watch("slug", c.bySlug.Delete, "products", "slug"),
		outbox.Watch("page", tagged(c.pages.DeleteTag, categoryTag), "products", "category"),
		outbox.Watch("bestsellers", tagged(c.bestsellers.DeleteTag, productTag), "products", "id"),
		outbox.Watch("order", c.orders.Delete, "order_lines", "order_id"),
		outbox.Watch("customer", c.customers.Delete, "customers", "id"),
		outbox.Watch("email", c.byEmail.Delete, "customers", "email"),
	)
	if err != nil {
		return nil, err
	}
	if box.Check(ctx) == nil {
		return box, nil
	}
	for _, statement := range box.SQL() { // a real service does this in a migration
		if _, err := c.db.ExecContext(ctx, statement); err != nil {
			return nil, fmt.Errorf("preparing the outbox: %w", err)
		}
	}
	return box, box.Check(ctx)
}

// tagged turns a column's values into tags.
func tagged[K any](deleteTag func(context.Context, ...string) error, tagOf func(K) string) func(context.Context, ...K) error {
	return func(ctx context.Context, values ...K) error {
		tags := make([]string, len(values))
		for i, value := range values {
			tags[i] = tagOf(value)
		}
		return deleteTag(ctx, tags...)
	}
}

// audit reports cached products that differ from their rows, until ctx ends.
func (c *catalog) audit(ctx context.Context, settle time.Duration, out io.Writer) error {
	return c.byID.Audit(ctx, aside.AuditOptions[int64]{
		Every: settle / 10, Settle: settle,
		OnMismatch: func(id int64, fields []string) {
			fmt.Fprintf(out, "audit: product %d was cached with an old %v\n", id, fields)
		},
	})
}

// inBackground runs a task until stop is called.
func inBackground(ctx context.Context, name string, task func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := task(ctx); err != nil && !errors.Is(err, context.Canceled) {
			slog.Error("a task has stopped", "task", name, "error", err)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
