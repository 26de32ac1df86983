package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/examples/internal/program"
	"github.com/bestby-go/bestby/ttl"
)

var errInvalid = errors.New("invalid request")

// catalog is the database behind its caches.
type catalog struct {
	db     *database
	byID   *aside.Cache[int64, Product]
	bySlug *aside.Cache[string, Product]
	pages  *aside.Cache[page, []Product]

	orders      *aside.Cache[int64, Order]
	bestsellers *aside.Cache[int, []Product] // by the length of the list
	customers   *aside.Cache[int64, Customer]
	byEmail     *aside.Cache[string, Customer]
}

func newCatalog(env program.Env, db *database, observer aside.Observer) (*catalog, error) {
	byID, errID := aside.NewCache(env.Backend, aside.CacheOptions[int64, Product]{
		Name: "product", Namespace: env.Namespace, TTL: ttl.Hot(), Observer: observer,
		BatchLoader: db.Products, // concurrent misses share one query
	})
	bySlug, errSlug := aside.NewCache(env.Backend, aside.CacheOptions[string, Product]{
		Name: "slug", Namespace: env.Namespace, TTL: ttl.Hot(), Observer: observer,
		Loader: db.BySlug,
	})
	pages, errPages := aside.NewCache(env.Backend, aside.CacheOptions[page, []Product]{
		Name: "page", Namespace: env.Namespace, TTL: ttl.Hot(), Observer: observer,
		Loader: db.Page,
		Tags:   func(p page) []string { return []string{categoryTag(p.Category)} },
	})
	c := &catalog{db: db, byID: byID, bySlug: bySlug, pages: pages}

	var errOrders, errBestsellers, errCustomers, errEmail error
	c.orders, errOrders = aside.NewCache(env.Backend, aside.CacheOptions[int64, Order]{
		Name: "order", Namespace: env.Namespace, TTL: ttl.Hot(), Observer: observer,
		Loader: c.loadOrder,
	})
	c.bestsellers, errBestsellers = aside.NewCache(env.Backend, aside.CacheOptions[int, []Product]{
		Name: "bestsellers", Namespace: env.Namespace, TTL: ttl.Hot(), Observer: observer,
		Loader:  db.Bestsellers,
		TagsFor: tagsOfRows,
	})
	c.customers, errCustomers = aside.NewCache(env.Backend, aside.CacheOptions[int64, Customer]{
		Name: "customer", Namespace: env.Namespace, TTL: ttl.Hot(), Observer: observer,
		Loader: db.Customer,
	})
	c.byEmail, errEmail = aside.NewCache(env.Backend, aside.CacheOptions[string, Customer]{
		Name: "email", Namespace: env.Namespace, TTL: ttl.Hot(), Observer: observer,
		Loader: c.loadByEmail,
	})
	return c, errors.Join(errID, errSlug, errPages, errOrders, errBestsellers, errCustomers, errEmail)
}

func categoryTag(category string) string { return "category:" + category }

func (c *catalog) Product(ctx context.Context, id int64) (Product, error) {
	return c.byID.Load(ctx, id)
}

func (c *catalog) Products(ctx context.Context, ids []int64) (map[int64]Product, error) {
	return c.byID.LoadMany(ctx, ids)
}

func (c *catalog) BySlug(ctx context.Context, slug string) (Product, error) {
	return c.bySlug.Load(ctx, slug)
}

func (c *catalog) Page(ctx context.Context, p page) ([]Product, error) {
	return c.pages.Load(ctx, p)
}

// Save stores all the products or none.
func (c *catalog) Save(ctx context.Context, products ...*Product) error {
	return aside.Write(ctx, func(ctx context.Context) error {
		tx, err := c.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		for _, p := range products {
			if err := c.saveOne(ctx, tx, p); err != nil {
				return aside.RolledBack(err) // no commit was sent
			}
		}
		return tx.Commit() // if this fails, the commit may still have happened
	})
}

// saveOne stores a product, and invalidates every entry that shows it.
func (c *catalog) saveOne(ctx context.Context, tx *sql.Tx, p *Product) error {
	if p == nil || p.Slug == "" || p.Cents < 0 {
		return fmt.Errorf("%w: a product needs a slug, and a price that is not negative", errInvalid)
	}
	old, err := save(ctx, tx, p)
	if err != nil {
		return err
	}
	// An insert invalidates too: its id and slug may be cached as absent.
	// Orders need nothing, because they read their products through byID.
	return errors.Join(
		c.byID.Delete(ctx, p.ID),
		c.bySlug.Delete(ctx, old.Slug, p.Slug),
		c.pages.DeleteTag(ctx, categoryTag(old.Category), categoryTag(p.Category)),
		c.bestsellers.DeleteTag(ctx, productTag(p.ID)),
	)
}

// Close waits a few seconds for invalidations that have not reached the backend yet.
func (c *catalog) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return errors.Join(
		c.orders.Close(ctx), c.byEmail.Close(ctx), // before the Caches that their loaders read
		c.byID.Close(ctx), c.bySlug.Close(ctx), c.pages.Close(ctx), c.bestsellers.Close(ctx), c.customers.Close(ctx),
	)
}
