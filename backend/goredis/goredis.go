// Package goredis is the bestby backend for Redis 6.2 and later and for
// Valkey, over a go-redis client: standalone, Sentinel or Cluster.
//
// It reads from primaries and sends each write once, whatever the client's
// settings. Concurrent requests are coalesced into batches.
package goredis

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

const writeLanes = 8

// Backend implements [backend.Backend] and [backend.Watcher].
type Backend struct {
	*mux
	subscribe func(ctx context.Context, topics ...string) (*redis.PubSub, error)
}

type mux = coalesce.Mux

var (
	_ backend.Backend = (*Backend)(nil)
	_ backend.Watcher = (*Backend)(nil)
)

// Option configures a [Backend].
type Option func(*settings)

type settings struct{ timeout time.Duration }

// WithTimeout sets how long a server may answer nothing before the requests
// that wait for it fail. The default is 250 ms.
func WithTimeout(d time.Duration) Option { return func(s *settings) { s.timeout = d } }

// New returns a backend over client, which stays the application's to close.
// It does no I/O, and so succeeds while the server is down.
func New(client redis.UniversalClient, options ...Option) (*Backend, error) {
	s := settings{timeout: coalesce.DefaultTimeout}
	for _, option := range options {
		option(&s)
	}
	var route func(string) *coalesce.Shard
	m, err := coalesce.New(s.timeout, func(key string) *coalesce.Shard { return route(key) })
	if err != nil {
		return nil, fmt.Errorf("goredis: %w", err)
	}
	b := &Backend{mux: m}

	switch client := client.(type) {
	case *redis.Client:
		if client == nil {
			return nil, errors.New("goredis: the client is nil")
		}
		server := &standalone{client: b.bounded(client)}
		shard := b.addShard(client.Options().Addr, server, client.Options().PoolSize)
		route = func(string) *coalesce.Shard { return shard }
		b.subscribe = func(ctx context.Context, topics ...string) (*redis.PubSub, error) {
			return server.client().Subscribe(ctx, topics...), nil
		}
	case *redis.ClusterClient:
		if client == nil {
			return nil, errors.New("goredis: the client is nil")
		}
		c := newCluster(b, client)
		route, b.subscribe = c.route, c.subscribe
	case *redis.Ring:
		return nil, errors.New("goredis: a Ring is refused: it moves keys to another shard after a fault, so a delete can miss the copy that is read; use a Cluster")
	default:
		return nil, fmt.Errorf("goredis: the client is %T, and must be a *redis.Client or a *redis.ClusterClient", client)
	}
	return b, nil
}

func (b *Backend) addShard(name string, server coalesce.Server, poolSize int) *coalesce.Shard {
	poolSize = max(1, poolSize)
	return coalesce.NewShard(b.mux, name, server, coalesce.Limits{
		ReadLanes:  min(coalesce.ReadLanes, poolSize),
		WriteLanes: min(writeLanes, poolSize),
		WriteBatch: coalesce.MaxBatch,
	})
}

// bounded returns a view of client, on the same pool, that gives up on a dead
// connection soon after the callers have. It is made at first use, so that it
// has the hooks that the application adds while it starts.
func (b *Backend) bounded(client *redis.Client) func() *redis.Client {
	return sync.OnceValue(func() *redis.Client { return client.WithTimeout(max(time.Second, 4*b.Timeout())) })
}

// Close fails the requests that are waiting, and stops the backend's goroutines.
// The client stays open.
func (b *Backend) Close() error { return b.mux.Close() }
