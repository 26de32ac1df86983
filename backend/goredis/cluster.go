package goredis

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

// cluster routes each key to the shard of its primary. It is also the slow
// path: a server that leaves routing and redirection to the client.
type cluster struct {
	backend *Backend
	client  *redis.ClusterClient

	mapped   atomic.Bool // the client has a slot map, so that routing does no I/O
	unrouted *coalesce.Shard

	mu     sync.Mutex
	shards sync.Map // by *redis.Client
}

func newCluster(b *Backend, client *redis.ClusterClient) *cluster {
	c := &cluster{backend: b, client: client}
	c.unrouted = b.addShard("the cluster", c, client.Options().PoolSize)
	return c
}

func (c *cluster) route(key string) *coalesce.Shard {
	if !c.mapped.Load() {
		return c.unrouted
	}
	primary, err := c.client.MasterForKey(context.Background(), key)
	if err != nil {
		return c.unrouted
	}
	shard, known := c.shards.Load(primary)
	if !known {
		c.mu.Lock()
		defer c.mu.Unlock()
		if shard, known = c.shards.Load(primary); !known {
			shard = c.backend.addShard(primary.Options().Addr, node{c, c.backend.bounded(primary)}, primary.Options().PoolSize)
			c.shards.Store(primary, shard)
		}
	}
	return shard.(*coalesce.Shard)
}

func (c *cluster) loadMap(ctx context.Context) error {
	_, err := c.client.MasterForKey(ctx, "")
	if err == nil {
		c.mapped.Store(true)
	}
	return err
}

func (c *cluster) subscribe(ctx context.Context, topics ...string) (*redis.PubSub, error) {
	if err := c.loadMap(ctx); err != nil {
		return nil, err
	}
	// With no channel yet the client picks a node at random, which spreads the
	// subscribers and gets past a dead node. Any node hears every announcement.
	subscription := c.client.Subscribe(ctx)
	if err := subscription.Ping(ctx); err != nil {
		return nil, errors.Join(err, subscription.Close())
	}
	_ = subscription.Subscribe(ctx, topics...) // a failure shows as a missing confirmation
	return subscription, nil
}

// Read uses a script, which the client never sends to a replica.
func (c *cluster) Read(ctx context.Context, keys []string, results []backend.Result) {
	cmds := make([]*redis.Cmd, len(keys))
	for i, key := range keys {
		cmds[i] = redis.NewCmd(ctx, "eval", "return redis.call('MGET', KEYS[1])[1]", 1, key)
		cmds[i].SetFirstKeyPos(3)
	}
	pipelined(ctx, c, cmds)
	for i, cmd := range cmds {
		text, err := cmd.Text()
		results[i] = resultOf([]byte(text), err)
	}
}

func (c *cluster) Write(ctx context.Context, ops []backend.Op, errs []error) {
	cmds := make([]applyCmd, len(ops))
	for i := range ops {
		cmds[i] = applyBySource(ctx, ops[i:i+1])
	}
	pipelined(ctx, c, cmds)
	for i, cmd := range cmds {
		cmd.outcomes(errs[i : i+1])
	}
}

func pipelined[C redis.Cmder](ctx context.Context, c *cluster, cmds []C) {
	if err := c.loadMap(ctx); err != nil {
		for _, cmd := range cmds {
			cmd.SetErr(err)
		}
		return
	}
	pipe := c.client.Pipeline()
	for _, cmd := range cmds {
		_ = pipe.Process(ctx, cmd) // it only queues
	}
	_, _ = pipe.Exec(ctx) // each command keeps its error
}

// node is one primary. A Cluster refuses commands across slots, so a batch is
// a pipeline.
type node struct {
	cluster *cluster
	client  func() *redis.Client
}

func (n node) Read(ctx context.Context, keys []string, results []backend.Result) {
	ctx = redis.WithoutCache(ctx)
	pipe := n.client().Pipeline()
	// This node may have become a replica, and would then answer such a client.
	readsReplicas := n.cluster.client.Options().ReadOnly
	if readsReplicas {
		pipe.ReadWrite(ctx)
	}
	cmds := make([]*redis.StringCmd, len(keys))
	for i, key := range keys {
		cmds[i] = pipe.Get(ctx, key)
	}
	if readsReplicas {
		pipe.ReadOnly(ctx)
	}
	_, _ = pipe.Exec(ctx) // each command keeps its error
	for i, cmd := range cmds {
		results[i] = resultOf(cmd.Bytes())
	}
	redirect(ctx, n.cluster, keys, results, func(r backend.Result) error { return r.Err }, n.cluster.Read)
}

func (n node) Write(ctx context.Context, ops []backend.Op, errs []error) {
	pipe := n.client().Pipeline()
	cmds := make([]applyCmd, len(ops))
	for i := range ops {
		cmds[i] = applyByHash(ctx, ops[i:i+1])
		_ = pipe.Process(ctx, cmds[i]) // it only queues
	}
	_, _ = pipe.Exec(ctx) // each command keeps its error
	for i, cmd := range cmds {
		cmd.outcomes(errs[i : i+1])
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
