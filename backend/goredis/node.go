package goredis

import (
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
)

// node is one primary. A Cluster refuses commands across slots, so a batch is
// a pipeline.
type node struct {
	cluster *cluster
	client  func() *redis.Client
}

func (n node) Read(ctx context.Context, keys []string, results []backend.Result) {
	ctx = redis.WithoutCache(ctx)
	gets, cmds := make([]*redis.StringCmd, len(keys)), make([]redis.Cmder, len(keys), len(keys)+1)
	for i := range keys {
		gets[i] = redis.NewStringCmd(ctx, "get", &keys[i])
		cmds[i] = gets[i]
	}
	// This node may have become a replica, and would then answer such a client.
	if n.cluster.client.Options().ReadOnly {
		cmds = append(slices.Insert(cmds, 0, redis.Cmder(redis.NewCmd(ctx, "readwrite"))), redis.NewCmd(ctx, "readonly"))
	}
	execChecked(ctx, n.client(), cmds...)
	for i, get := range gets {
		results[i] = resultOf(get.Bytes())
	}
	redirect(ctx, n.cluster, keys, results, func(r backend.Result) error { return r.Err }, n.cluster.Read)
}

func (n node) Write(ctx context.Context, ops []backend.Op, errs []error) {
	scripts, cmds := make([]*redis.Cmd, len(ops)), make([]redis.Cmder, len(ops), len(ops)+1)
	for i := range ops {
		scripts[i] = redis.NewCmd(ctx, applyArgs("evalsha", applyHash, ops[i:i+1])...)
		cmds[i] = scripts[i]
	}
	execChecked(ctx, n.client(), cmds...)
	for i, script := range scripts {
		readOutcomes(script, errs[i:i+1])
	}
	redirect(ctx, n.cluster, ops, errs, func(err error) error { return err }, n.cluster.Write)
}

// redirect sends on the slow path the requests that a node refused to run.
// After a failure the slot map may be out of date, so it is reloaded.
func redirect[In, Out any](ctx context.Context, c *cluster, in []In, out []Out, errOf func(Out) error, slow func(context.Context, []In, []Out)) {
	var again []In
	var places []int
	for i := range in {
		err := errOf(out[i])
		if err == nil || errors.Is(err, backend.ErrConflict) || errors.Is(err, backend.ErrFull) {
			continue
		}
		_, moved := redis.IsMovedError(err)
		_, asked := redis.IsAskError(err)
		if moved || asked || redis.IsTryAgainError(err) || redis.HasErrorPrefix(err, "NOSCRIPT") {
			again, places = append(again, in[i]), append(places, i)
		} else {
			c.client.ReloadState(ctx)
		}
	}
	if len(again) > 0 {
		replies := make([]Out, len(again))
		slow(ctx, again, replies)
		for i, place := range places {
			out[place] = replies[i]
		}
	}
}
