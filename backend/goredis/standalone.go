package goredis

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
)

// standalone is a server that holds every key, so a batch is one command.
type standalone struct{ client func() *redis.Client }

func (s standalone) Read(ctx context.Context, keys []string, results []backend.Result) {
	ctx = redis.WithoutCache(ctx)
	if len(keys) == 1 {
		results[0] = resultOf(s.client().Get(ctx, keys[0]).Bytes())
		return
	}

	args := make([]any, 1, 1+len(keys))
	args[0] = "mget"
	for i := range keys {
		args = append(args, &keys[i]) // a pointer is boxed without allocating
	}
	cmd := redis.NewSliceCmd(ctx, args...)
	err := s.client().Process(ctx, cmd)
	values := cmd.Val()
	if err == nil && len(values) != len(keys) {
		err = fmt.Errorf("MGET of %d keys gave %d values", len(keys), len(values))
	}
	if err != nil {
		for i := range results {
			results[i].Err = err
		}
		return
	}

	size := 0
	for _, value := range values {
		text, _ := value.(string)
		size += len(text)
	}
	buffer := make([]byte, 0, size)
	for i, value := range values {
		if text, found := value.(string); found {
			start := len(buffer)
			buffer = append(buffer, text...)
			results[i] = backend.Result{Value: buffer[start:len(buffer):len(buffer)], Found: true}
		}
	}
}

func (s standalone) Write(ctx context.Context, ops []backend.Op, errs []error) {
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
