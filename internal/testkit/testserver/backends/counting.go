package backends

import (
	"context"
	"sync/atomic"

	"github.com/bestby-go/bestby/backend"
)

// Counting counts the keys that are read from a backend or written to it.
type Counting struct {
	backend.Backend
	Keys atomic.Int64
}

// Get implements [backend.Backend].
func (c *Counting) Get(ctx context.Context, keys []string, results []backend.Result) {
	c.Keys.Add(int64(len(keys)))
	c.Backend.Get(ctx, keys, results)
}

// Apply implements [backend.Backend].
func (c *Counting) Apply(ctx context.Context, ops []backend.Op) []error {
	c.Keys.Add(int64(len(ops)))
	return c.Backend.Apply(ctx, ops)
}
