package goredis

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
)

// read tries again after a failure, and after a reply so slow that the server may
// have restarted since it last told its life.
func (n *node) read(ctx context.Context, keys []string, results []backend.Result) {
	ctx = redis.WithoutCache(ctx)
	t, err := n.fetch(ctx, keys, results, false)
	if err != nil && ctx.Err() == nil {
		t, err = n.fetch(ctx, keys, results, false)
	}
	if err == nil && !t.asked && !n.lives.isCurrent(t.life, time.Now()) {
		t, err = n.fetch(ctx, keys, results, true)
	}
	for i := range results {
		switch {
		case err == nil:
			results[i].Life = t.life
		case !isMoved(results[i].Err):
			results[i] = backend.Result{Err: err}
		}
	}
}

func (n *node) fetch(ctx context.Context, keys []string, results []backend.Result, mustAsk bool) (tripLife, error) {
	// One key gets a GET: its value may be large, and mget would copy it.
	if len(keys) > 1 && !n.refusesMGET.Load() {
		if t, err := n.mget(ctx, keys, results, mustAsk); !errors.Is(err, errMGETRefused) {
			return t, err
		}
	}
	cmds := make([]redis.Cmder, len(keys))
	for i := range keys {
		cmds[i] = redis.NewStringCmd(ctx, "get", &keys[i]) // a pointer is boxed without allocating
	}
	t, err := n.roundTrip(ctx, cmds, mustAsk)
	for i, cmd := range cmds {
		results[i] = resultOf(cmd.(*redis.StringCmd).Bytes())
	}
	return t, err
}

// resultOf interprets the reply to a GET. As with MGET, a key of another type
// than string counts as missing.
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
