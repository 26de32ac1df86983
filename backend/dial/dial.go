// Package dial opens a backend from a URL, so that configuration can choose the server.
//
//	redis://[user:password@]host[:port][/db]   rediss:// for TLS
//	redis://host:port?cluster=true             Cluster
//	redis://sentinel:port?master_name=NAME     Sentinel
//	unix://[user:password@]/path[?db=N]        Redis on a socket
//	memcached://[user:password@]host[:port]    ?tls=true for TLS
//	memory:
//
// Add addr=host:port to the query for each further server. If the URL has no
// password, the one in $BESTBY_PASSWORD is used.
//
// A Redis URL can start with valkey:// or valkeys://, and takes the options of
// [redis.ParseURL], [redis.ParseClusterURL] or [redis.ParseFailoverURL].
package dial

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/internal/endpoint"
)

// Backend is a backend that owns its client. It also has the optional interfaces
// of its driver, such as [backend.Watcher], and no others.
type Backend interface {
	backend.Backend

	// Close closes the backend and then its client. A second call does no harm.
	Close() error
}

// Open returns a backend for url. It does not wait for a connection, and so
// succeeds while the server is down. Its errors never quote the URL.
func Open(url string) (Backend, error) {
	b, err := open(url)
	if err != nil {
		return nil, fmt.Errorf("dial: %w", err)
	}
	return b, nil
}

func open(url string) (Backend, error) {
	e, err := endpoint.Parse(url)
	if err != nil {
		return nil, err
	}
	switch e.Kind {
	case endpoint.Redis:
		return openRedis(&e)
	case endpoint.Memcached:
		return openMemcached(&e)
	default:
		return memory.New()
	}
}

// The wrappers embed the concrete drivers, which keeps their optional interfaces.
type (
	redisBackend struct {
		*goredis.Backend
		client io.Closer
		redact func(error) error // hides the password; every error of the driver passes through it
	}
	memcachedBackend struct {
		*memcached.Backend
		client io.Closer
	}
)

func openRedis(e *endpoint.Endpoint) (Backend, error) {
	client := e.NewRedisClient()
	b, err := goredis.New(client)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	owner := &redisBackend{Backend: b, client: client, redact: e.Redact}
	backend.Expose(owner) // in place of the driver, whose errors are not redacted
	return owner, nil
}

func (b *redisBackend) Get(ctx context.Context, keys []string, results []backend.Result) {
	b.Backend.Get(ctx, keys, results)
	for i := range keys {
		results[i].Err = b.redact(results[i].Err)
	}
}

func (b *redisBackend) Apply(ctx context.Context, ops []backend.Op) []error {
	errs := b.Backend.Apply(ctx, ops)
	for i, err := range errs {
		if late, ok := errors.AsType[*backend.LateError](err); ok {
			errs[i] = b.redactLate(late)
		} else {
			errs[i] = b.redact(err)
		}
	}
	return errs
}

func (b *redisBackend) redactLate(late *backend.LateError) error {
	return &backend.LateError{
		Err:     b.redact(late.Err),
		Outcome: func(ctx context.Context) error { return b.redact(late.Outcome(ctx)) },
	}
}

func (b *redisBackend) Watch(ctx context.Context, topics []string, l backend.Listener) error {
	return b.redact(b.Backend.Watch(ctx, topics, l))
}

func (b *redisBackend) Close() error {
	err := b.Backend.Close()
	if errClient := b.client.Close(); !errors.Is(errClient, redis.ErrClosed) {
		return errors.Join(err, errClient)
	}
	return err
}

func openMemcached(e *endpoint.Endpoint) (Backend, error) {
	client, err := memcached.NewClient(e.Addrs...)
	if err != nil {
		return nil, err
	}
	client.DialContext = e.DialMemcached
	b, err := memcached.New(client)
	if err != nil {
		return nil, err
	}
	return &memcachedBackend{Backend: b, client: client}, nil
}

func (b *memcachedBackend) Close() error { return errors.Join(b.Backend.Close(), b.client.Close()) }
