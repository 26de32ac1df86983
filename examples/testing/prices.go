// Package prices is a small application whose tests show how to test one that
// uses a cache.
package prices

import (
	"context"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/ttl"
)

// Query reads an item's price from the database.
type Query func(ctx context.Context, item string) (int, error)

// New takes its backend and namespace from the caller, so that a test can choose them.
func New(b backend.Backend, namespace string, query Query) (*aside.Cache[string, int], error) {
	return aside.NewCache(b, aside.CacheOptions[string, int]{
		Name: "price", Namespace: namespace, TTL: ttl.For(time.Hour), Loader: query,
	})
}
