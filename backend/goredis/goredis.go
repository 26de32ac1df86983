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
	"log/slog"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

const writeLanes = 8

// Backend implements [backend.Backend], [backend.Watcher], [backend.Mortal] and [backend.Warm].
type Backend struct {
	*mux
	settings                                       settings
	topology                                       topology
	warnedOfLives, warnedOfRounds, warnedOfPublish sync.Once
}

// topology knows which server has a key.
type topology interface {
	route(key string) *coalesce.Shard
	life(key string) uint64
	hasOnePrimary() bool
	subscribe(ctx context.Context, topics []string) (subscription, error)
}

// mux lets Backend embed a Mux without exporting the field.
type mux = coalesce.Mux

var (
	_ backend.Backend = (*Backend)(nil)
	_ backend.Watcher = (*Backend)(nil)
	_ backend.Mortal  = (*Backend)(nil)
	_ backend.Warm    = (*Backend)(nil)
)

// Option configures a [Backend].
type Option func(*settings)

type settings struct {
	timeout  time.Duration
	logger   *slog.Logger
	keepWarm bool
}

// WithTimeout sets how long a server may answer nothing before the requests
// that wait for it fail. The default is 250 ms.
func WithTimeout(d time.Duration) Option { return func(s *settings) { s.timeout = d } }

// WithLogger sets where the backend reports, once, a server on which it cannot keep
// a promise, and each restart or failover that it notices. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(s *settings) { s.logger = logger } }

// WithWarmFailover keeps Cache entries across a restart or a failover of Redis. That
// spares the database, but an entry whose invalidation the server lost can be served
// until it expires. A Store's revocations are repeated all the same.
func WithWarmFailover() Option { return func(s *settings) { s.keepWarm = true } }

// New returns a backend over client, which stays the application's to close.
// It does no I/O, and so succeeds while the server is down. It adds a hook to client,
// which checks TLS connections that have been idle.
func New(client redis.UniversalClient, options ...Option) (*Backend, error) {
	s := settings{timeout: coalesce.DefaultTimeout}
	for _, option := range options {
		option(&s)
	}
	if s.logger == nil {
		s.logger = slog.Default()
	}
	b := &Backend{settings: s}
	m, err := coalesce.New(s.timeout, func(key string) *coalesce.Shard { return b.topology.route(key) })
	if err != nil {
		return nil, fmt.Errorf("goredis: %w", err)
	}
	b.mux = m

	switch client := client.(type) {
	case *redis.Client:
		if client == nil {
			return nil, errors.New("goredis: the client is nil")
		}
		b.topology = newStandalone(b, b.newNode(client))
	case *redis.ClusterClient:
		if client == nil {
			return nil, errors.New("goredis: the client is nil")
		}
		b.topology = newCluster(b, client)
	case *redis.Ring:
		return nil, errors.New("goredis: a Ring is refused: it moves keys to another shard after a fault, so a delete can miss the copy that is read; use a Cluster")
	default:
		return nil, fmt.Errorf("goredis: the client is %T, and must be a *redis.Client or a *redis.ClusterClient", client)
	}
	backend.Expose(b)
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

// Life implements [backend.Mortal]. A life is a hash of the primary's master_replid.
func (b *Backend) Life(key string) uint64 { return b.topology.life(key) }

// KeepsWarm implements [backend.Warm]. It reports whether [WithWarmFailover] was given.
func (b *Backend) KeepsWarm() bool { return b.settings.keepWarm }

// Close fails the requests that are waiting, and stops the backend's goroutines.
// The client stays open.
func (b *Backend) Close() error { return b.mux.Close() }
