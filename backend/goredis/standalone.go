package goredis

import (
	"context"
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
	err := s.mget(ctx, keys, results)
	if err != nil && ctx.Err() == nil {
		err = s.mget(ctx, keys, results)
	}
	for i := 0; err != nil && i < len(results); i++ {
		results[i] = backend.Result{Err: err}
	}
}

func (s *standalone) Write(ctx context.Context, ops []backend.Op, errs []error) {
	cmd := redis.NewCmd(ctx, applyArgs("evalsha", applyHash, ops)...)
	if execChecked(ctx, s.client(), cmd); redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
		cmd = redis.NewCmd(ctx, applyArgs("eval", applySource, ops)...)
		execChecked(ctx, s.client(), cmd)
	}
	readOutcomes(cmd, errs)
}
