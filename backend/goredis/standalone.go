package goredis

import (
	"context"
	"errors"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
)

// standalone is a server that holds every key, so a batch is one command.
type standalone struct {
	client  func() *redis.Client
	scratch sync.Pool
}

func (s *standalone) Read(ctx context.Context, keys []string, results []backend.Result) {
	ctx = redis.WithoutCache(ctx)
	if len(keys) == 1 {
		results[0] = resultOf(s.client().Get(ctx, keys[0]).Bytes())
		return
	}
	err := s.mget(ctx, keys, results)
	if err != nil && ctx.Err() == nil {
		err = s.mget(ctx, keys, results) // the client does not retry a raw command
	}
	for i := 0; err != nil && i < len(results); i++ {
		results[i] = backend.Result{Err: err}
	}
}

func (s *standalone) Write(ctx context.Context, ops []backend.Op, errs []error) {
	cmd := applyByHash(ctx, ops)
	if redis.HasErrorPrefix(s.client().Process(ctx, cmd), "NOSCRIPT") {
		cmd = applyBySource(ctx, ops)
		_ = s.client().Process(ctx, cmd) // cmd keeps the error
	}
	cmd.outcomes(errs)
}

// resultOf interprets the reply to a GET. As with MGET, a key that holds no
// string is missing.
func resultOf(value []byte, err error) backend.Result {
	switch {
	case err == nil:
		return backend.Result{Value: value, Found: true}
	case errors.Is(err, redis.Nil), redis.HasErrorPrefix(err, "WRONGTYPE"):
		return backend.Result{}
	default:
		return backend.Result{Err: err}
	}
}
