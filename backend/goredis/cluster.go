package goredis

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

var errOwnSlots = errors.New("goredis: the client's ClusterSlots option spreads keys over several servers, and a subscription may hear only one")

// cluster routes each key to the shard of its primary, by the client's map of hash slots.
type cluster struct {
	backend *Backend
	client  *redis.ClusterClient

	// isSharded is true for a Redis Cluster. It is false if the client makes up its map of
	// hash slots, as a failover client does when it routes by latency or at random.
	isSharded bool

	mapped   atomic.Bool     // the client has its map of hash slots, so routing does no I/O
	unrouted *coalesce.Shard // for keys whose primary is not known

	mu      sync.Mutex // for adding a member
	members sync.Map   // by *redis.Client
}

// A member is a node of a cluster that is or was a primary. It is kept for as long as the
// client has that node, which can become a primary again.
type member struct {
	cluster  *cluster
	node     *node
	shard    *coalesce.Shard
	firstKey string // that was routed to it
}

func newCluster(b *Backend, client *redis.ClusterClient) *cluster {
	c := &cluster{backend: b, client: client, isSharded: client.Options().ClusterSlots == nil}
	c.unrouted = b.addShard("the cluster", c, client.Options().PoolSize)
	// A migration can lead to a node that is no member.
	client.OnNewNode(func(node *redis.Client) { addIdleHook(node) })
	return c
}

// primary does I/O only until the client has its map of hash slots.
func (c *cluster) primary(ctx context.Context, key string) (*member, error) {
	client, err := c.client.MasterForKey(ctx, key)
	if !c.mapped.Load() && (err == nil || errors.Is(err, redis.ErrClusterTopologyUnhealthy)) {
		c.mapped.Store(true)
	}
	if err != nil {
		return nil, err
	}
	m, known := c.members.Load(client)
	if !known {
		c.mu.Lock()
		defer c.mu.Unlock()
		if m, known = c.members.Load(client); !known {
			m = c.newMember(client, key)
			c.members.Store(client, m)
			coalesce.Tasks(c.backend.mux).Go(c.forgetClosedMembers) // so their number cannot keep growing
		}
	}
	return m.(*member), nil
}

func (c *cluster) newMember(client *redis.Client, key string) *member {
	m := &member{cluster: c, node: c.backend.newNode(client), firstKey: key}
	m.node.inCluster = c.isSharded
	m.node.readOnly = c.isSharded && c.client.Options().ReadOnly
	m.node.refusesMGET.Store(c.isSharded)
	m.shard = c.backend.addShard(client.Options().Addr, m, client.Options().PoolSize)
	return m
}

// forgetClosedMembers drops the members whose node the client has closed. It does that a
// minute after a node has left the Cluster, and never routes to it again.
func (c *cluster) forgetClosedMembers() {
	for client, m := range c.members.Range {
		if m := m.(*member); m.isClosed() && c.members.CompareAndDelete(client, m) {
			m.shard.Remove()
		}
	}
}

// isClosed sends nothing: with an ended context, the client only says why it cannot. But the
// application's hooks see a failed PING, so a node that still has its first key is not asked.
func (m *member) isClosed() bool {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if primary, _ := m.cluster.client.MasterForKey(ended, m.firstKey); primary == m.node.client {
		return false
	}
	return errors.Is(m.node.client.Ping(ended).Err(), redis.ErrClosed)
}

// knownPrimary does no I/O, and returns nil if it cannot tell.
func (c *cluster) knownPrimary(key string) *member {
	if !c.mapped.Load() {
		return nil
	}
	m, _ := c.primary(context.Background(), key) // the unrouted shard reports the error
	return m
}

func (c *cluster) route(key string) *coalesce.Shard {
	if m := c.knownPrimary(key); m != nil {
		return m.shard
	}
	return c.unrouted
}

func (c *cluster) life(key string) uint64 {
	if m := c.knownPrimary(key); m != nil {
		return m.node.lives.last()
	}
	return 0
}

func (c *cluster) hasOnePrimary() bool { return !c.isSharded }

// checkOnePrimary fails unless a sample of keys is all on one server. An application can
// make up a map of hash slots too, for servers that do not pass announcements to each other.
func (c *cluster) checkOnePrimary(ctx context.Context) error {
	const sample = 1000
	first, err := c.client.MasterForKey(ctx, "")
	if err != nil {
		return err
	}
	for i := range sample {
		if other, _ := c.client.MasterForKey(ctx, strconv.Itoa(i)); other != first {
			return errOwnSlots
		}
	}
	return nil
}

func (c *cluster) subscribe(ctx context.Context, topics []string) (subscription, error) {
	if !c.isSharded {
		if err := c.checkOnePrimary(ctx); err != nil {
			return subscription{}, err
		}
		return subscribeToPrimary(ctx, topics, func() (*node, error) {
			m, err := c.primary(ctx, "")
			if err != nil {
				return nil, err
			}
			return m.node, nil
		})
	}
	if _, err := c.primary(ctx, ""); !c.mapped.Load() {
		return subscription{}, err
	}
	// With no channel yet the client picks a node at random, which spreads the
	// subscribers and gets past a dead node. Any node hears every announcement.
	pubsub := c.client.Subscribe(ctx)
	if err := pubsub.Ping(ctx); err != nil {
		return subscription{}, errors.Join(err, pubsub.Close())
	}
	_ = pubsub.Subscribe(ctx, topics...) // a failure shows as a missing confirmation
	return subscription{pubsub: pubsub, send: func(context.Context, []redis.Cmder) error { return nil }}, nil
}

func (c *cluster) Read(ctx context.Context, keys []string, results []backend.Result) {
	dispatch(ctx, c, reading{}, keys, results, 0)
}

func (c *cluster) Write(ctx context.Context, ops []backend.Op, errs []error) {
	dispatch(ctx, c, writing{}, ops, errs, 0)
}

func (m *member) Read(ctx context.Context, keys []string, results []backend.Result) {
	deliver(ctx, m, reading{}, keys, results, 0)
}

func (m *member) Write(ctx context.Context, ops []backend.Op, errs []error) {
	deliver(ctx, m, writing{}, ops, errs, 0)
}
