package main

import (
	"context"
	"database/sql"
)

// Customer is a row. Its address can change.
type Customer struct {
	ID    int64  `json:"id"`
	Email string `json:"email"`
}

// line is one product of an order.
type line struct{ ProductID, Quantity int64 }

// orderSchema gives an empty database two customers and one order.
var orderSchema = []string{
	`CREATE TABLE IF NOT EXISTS customers (id BIGINT PRIMARY KEY, email TEXT NOT NULL UNIQUE)`,
	`INSERT INTO customers VALUES (1, 'customer-1@example.com'), (2, 'customer-2@example.com') ON CONFLICT DO NOTHING`,
	`CREATE TABLE IF NOT EXISTS order_lines (order_id BIGINT, product_id BIGINT, quantity BIGINT NOT NULL,
		PRIMARY KEY (order_id, product_id))`,
	`INSERT INTO order_lines VALUES (1, 1, 2), (1, 2, 1) ON CONFLICT DO NOTHING`,
}

func (db *database) Lines(ctx context.Context, orderID int64) (lines []line, err error) {
	db.queries.Add(1)
	rows, err := db.QueryContext(ctx, "SELECT product_id, quantity FROM order_lines WHERE order_id = $1 ORDER BY product_id", orderID)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var l line
		if err := rows.Scan(&l.ProductID, &l.Quantity); err != nil {
			return nil, err
		}
		lines = append(lines, l)
	}
	if rows.Err() == nil && lines == nil {
		return nil, sql.ErrNoRows
	}
	return lines, rows.Err()
}

// Bestsellers returns the products that were ordered most.
func (db *database) Bestsellers(ctx context.Context, count int) ([]Product, error) {
	return db.selectProducts(ctx, `id IN (SELECT product_id FROM order_lines)
		ORDER BY (SELECT SUM(quantity) FROM order_lines WHERE product_id = id) DESC, id LIMIT $1`, count)
}

func (db *database) Customer(ctx context.Context, id int64) (c Customer, err error) {
	db.queries.Add(1)
	err = db.QueryRowContext(ctx, "SELECT id, email FROM customers WHERE id = $1", id).Scan(&c.ID, &c.Email)
	return c, err
}

func (db *database) CustomerID(ctx context.Context, email string) (id int64, err error) {
	db.queries.Add(1)
	err = db.QueryRowContext(ctx, "SELECT id FROM customers WHERE email = $1", email).Scan(&id)
	return id, err
}

func (db *database) SetEmail(ctx context.Context, c Customer) error {
	return db.QueryRowContext(ctx, "UPDATE customers SET email = $1 WHERE id = $2 RETURNING id", c.Email, c.ID).Scan(&c.ID)
}
