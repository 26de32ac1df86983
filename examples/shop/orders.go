package main

import (
	"context"
	"fmt"
)

// Order is a page that shows an order at today's prices.
type Order struct {
	Products []Product `json:"products"`
	Total    int64     `json:"total"`
}

// loadOrder reads its products through their Cache, so a change to one of them needs
// no Delete for the order. A change to the order's own lines would.
func (c *catalog) loadOrder(ctx context.Context, id int64) (order Order, err error) {
	lines, err := c.db.Lines(ctx, id)
	if err != nil {
		return Order{}, err
	}
	ids := make([]int64, len(lines))
	for i, l := range lines {
		ids[i] = l.ProductID
	}
	products, err := c.byID.LoadMany(ctx, ids) // the order now depends on these entries
	if err != nil {
		return Order{}, err
	}
	for _, l := range lines {
		if p, found := products[l.ProductID]; found {
			order.Products = append(order.Products, p)
			order.Total += l.Quantity * p.Cents
		}
	}
	return order, nil
}

func productTag(id int64) string { return fmt.Sprint("product:", id) }

// tagsOfRows names the products that a list found.
func tagsOfRows(_ int, products []Product) (tags []string) {
	for _, p := range products {
		tags = append(tags, productTag(p.ID))
	}
	return tags
}
