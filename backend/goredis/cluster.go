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
	script := withReceipt("return redis.call('MGET', KEYS[1])[1]")
	for i, cmd := range c.run(ctx, len(keys), func(i int) []any { return []any{"eval", script, 1, keys[i]} }) {
		text, found := cmd.Val().(string)
		results[i] = backend.Result{Value: []byte(text), Found: found, Err: cmd.Err()}
	}
}

func (c *cluster) Write(ctx context.Context, ops []backend.Op, errs []error) {
	script := withReceipt(applySource)
	for i, cmd := range c.run(ctx, len(ops), func(i int) []any { return applyArgs("eval", script, ops[i:i+1]) }) {
		readOutcomes(cmd, errs[i:i+1])
	}
}

// once is a command that the client does not send again after a lost reply.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// run leaves the routing of n scripts, each on one key, to the client.
func (c *cluster) run(ctx context.Context, n int, argsOf func(int) []any) []*redis.Cmd {
	cmds, pipe, err := make([]*redis.Cmd, n), c.client.Pipeline(), c.loadMap(ctx)
	for i := range cmds {
		cmds[i] = redis.NewCmd(ctx, append(argsOf(i), newReceipt())...)
		cmds[i].SetFirstKeyPos(3)
		if cmds[i].SetErr(err); err == nil {
			_ = pipe.Process(ctx, once{cmds[i]}) // it only queues
		}
	}
	_, err = pipe.Exec(ctx)
	for _, cmd := range cmds {
		if cmd.Err() == nil && cmd.Val() == nil {
			cmd.SetErr(err) // a hook may fail and tell no command
		}
		checkReceipt(cmd)
	}
	return cmds
}
