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
	err := s.fetch(ctx, keys, results)
	if err != nil && ctx.Err() == nil {
		err = s.fetch(ctx, keys, results)
	}
	for i := 0; err != nil && i < len(results); i++ {
		results[i] = backend.Result{Err: err}
	}
}

func (s *standalone) fetch(ctx context.Context, keys []string, results []backend.Result) error {
	if len(keys) > 1 {
		return s.mget(ctx, keys, results)
	}
	get := redis.NewStringCmd(ctx, "get", &keys[0]) // a large value travels alone, and mget would copy it
	execChecked(ctx, s.client(), get)
	results[0] = resultOf(get.Bytes())
	return results[0].Err
}

func (s *standalone) Write(ctx context.Context, ops []backend.Op, errs []error) {
	cmd := redis.NewCmd(ctx, applyArgs("evalsha", applyHash, ops)...)
	if execChecked(ctx, s.client(), cmd); redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
		cmd = redis.NewCmd(ctx, applyArgs("eval", applySource, ops)...)
		execChecked(ctx, s.client(), cmd)
	}
	readOutcomes(cmd, errs)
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
