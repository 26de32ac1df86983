package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/bestby-go/bestby/aside"
)

// loadByEmail takes the row from the Cache by id, so the entry goes when that row does.
func (c *catalog) loadByEmail(ctx context.Context, email string) (Customer, error) {
	id, err := c.db.CustomerID(ctx, email)
	if err != nil {
		return Customer{}, err
	}
	customer, err := c.customers.Load(ctx, id)
	if err == nil && customer.Email != email { // it changed between the two reads
		return Customer{}, sql.ErrNoRows
	}
	return customer, err
}

// SetEmail need not know the old address.
func (c *catalog) SetEmail(ctx context.Context, customer Customer) error {
	if !strings.Contains(customer.Email, "@") {
		return fmt.Errorf("%w: a customer needs an e-mail address", errInvalid)
	}
	return aside.Write(ctx, func(ctx context.Context) error {
		err := errors.Join(
			c.customers.Delete(ctx, customer.ID),  // this ends the old address's entry too
			c.byEmail.Delete(ctx, customer.Email), // the new address may be cached as absent
		)
		if err != nil {
			return aside.RolledBack(err)
		}
		return c.db.SetEmail(ctx, customer)
	})
}
