package main

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/bestby-go/bestby/aside/outbox"
)

const (
	pageSize   = 20
	categories = 10
)

// Product is a row.
type Product struct {
	ID       int64  `json:"id"`
	Slug     string `json:"slug"`
	Name     string `json:"name"`
	Category string `json:"category"`
	Cents    int64  `json:"cents"`
}

// page is one page of a category, cheapest first.
type page struct {
	Category string
	Number   int
}

// database knows nothing of the cache. It counts its reads.
type database struct {
	*sql.DB
	dialect outbox.Dialect
	queries atomic.Int64
	lookups atomic.Int64 // ids asked for; one query can ask for many
}

// openDatabase opens a SQLite file or a PostgreSQL URL. If it has no products yet, it
// gets the given number of them.
func openDatabase(ctx context.Context, where string, products int) (*database, error) {
	driver, dialect, id := "pgx", outbox.Postgres, "BIGSERIAL"
	if !strings.HasPrefix(where, "postgres://") && !strings.HasPrefix(where, "postgresql://") {
		driver, dialect, id = "sqlite", outbox.SQLite, "INTEGER"
		where = "file:" + url.PathEscape(filepath.ToSlash(where)) + "?_pragma=busy_timeout(30000)&_pragma=synchronous(off)&_txlock=immediate" +
			"&_pragma=recursive_triggers(on)" // or the outbox would miss rows that REPLACE removes
	}
	db, err := sql.Open(driver, where)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(16)
	db.SetMaxIdleConns(16)
	for _, statement := range append([]string{
		`CREATE TABLE IF NOT EXISTS products (id ` + id + ` PRIMARY KEY, slug TEXT NOT NULL UNIQUE,
			name TEXT NOT NULL, category TEXT NOT NULL, cents BIGINT NOT NULL)`,
		fmt.Sprintf(`WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %d)
			INSERT INTO products (slug, name, category, cents)
			SELECT 'product-' || n, 'Product ' || n, 'aisle-' || (n %% %d), 100 + n %% 997 FROM numbers
			WHERE NOT EXISTS (SELECT 1 FROM products) ORDER BY n`, products, categories),
	}, orderSchema...) {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			_ = db.Close()
			return nil, fmt.Errorf("preparing the database: %w", err)
		}
	}
	return &database{DB: db, dialect: dialect}, nil
}

func (db *database) selectProducts(ctx context.Context, where string, args ...any) (products []Product, err error) {
	db.queries.Add(1)
	rows, err := db.QueryContext(ctx, "SELECT id, slug, name, category, cents FROM products WHERE "+where, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var p Product
		if err := rows.Scan(&p.ID, &p.Slug, &p.Name, &p.Category, &p.Cents); err != nil {
			return nil, err
		}
		products = append(products, p)
	}
	return products, rows.Err()
}

func first(products []Product, err error) (Product, error) {
	if err != nil {
		return Product{}, err
	}
	if len(products) == 0 {
		return Product{}, sql.ErrNoRows
	}
	return products[0], nil
}

func (db *database) Product(ctx context.Context, id int64) (Product, error) {
	db.lookups.Add(1)
	return first(db.selectProducts(ctx, "id = $1", id))
}

func (db *database) BySlug(ctx context.Context, slug string) (Product, error) {
	return first(db.selectProducts(ctx, "slug = $1", slug))
}

func (db *database) Page(ctx context.Context, p page) ([]Product, error) {
	return db.selectProducts(ctx, "category = $1 ORDER BY cents, id LIMIT $2 OFFSET $3", p.Category, pageSize, p.Number*pageSize)
}

func (db *database) Products(ctx context.Context, ids []int64) (map[int64]Product, error) {
	db.lookups.Add(int64(len(ids)))
	marks, args := make([]string, len(ids)), make([]any, len(ids))
	for i, id := range ids {
		marks[i], args[i] = fmt.Sprint("$", i+1), id
	}
	products, err := db.selectProducts(ctx, "id IN ("+strings.Join(marks, ",")+")", args...)
	byID := make(map[int64]Product, len(products))
	for _, p := range products {
		byID[p.ID] = p
	}
	return byID, err
}

// save inserts a product that has no id, and else updates it. It returns the row
// as it was.
func save(ctx context.Context, tx *sql.Tx, p *Product) (old Product, err error) {
	if p.ID == 0 {
		old = *p
		return old, tx.QueryRowContext(ctx, "INSERT INTO products (slug, name, category, cents) VALUES ($1, $2, $3, $4) RETURNING id",
			p.Slug, p.Name, p.Category, p.Cents).Scan(&p.ID)
	}
	// An update that changes nothing locks the row in both databases.
	err = tx.QueryRowContext(ctx, "UPDATE products SET cents = cents WHERE id = $1 RETURNING slug, category", p.ID).Scan(&old.Slug, &old.Category)
	if err == nil {
		_, err = tx.ExecContext(ctx, "UPDATE products SET slug = $1, name = $2, category = $3, cents = $4 WHERE id = $5",
			p.Slug, p.Name, p.Category, p.Cents, p.ID)
	}
	return old, err
}
