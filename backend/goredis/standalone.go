package goredis

import (
	"context"
	"errors"
	"sync"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

var errClusterNode = errors.New("goredis: the server is a node of a Cluster and holds only some keys; use redis.NewClusterClient")

// standalone is one address for every key: a server, a Sentinel's primary or a proxy.
type standalone struct {
	node          *node
	shard         *coalesce.Shard
	warnOfCluster func()
}

func newStandalone(b *Backend, n *node) *standalone {
	s := &standalone{node: n}
	s.shard = b.addShard(n.client.Options().Addr, s, n.client.Options().PoolSize)
	s.warnOfCluster = sync.OnceFunc(func() {
		b.settings.logger.Error(errClusterNode.Error(), "server", n.client.Options().Addr)
	})
	return s
}

func (s *standalone) route(string) *coalesce.Shard { return s.shard }

func (s *standalone) life(string) uint64 { return s.node.lives.last() }

func (*standalone) hasOnePrimary() bool { return true }

func (s *standalone) subscribe(ctx context.Context, topics []string) (subscription, error) {
	return subscribeToPrimary(ctx, topics, func() (*node, error) { return s.node, nil })
}

func (s *standalone) Read(ctx context.Context, keys []string, results []backend.Result) {
	s.node.read(ctx, keys, results)
	for i := range results {
		results[i].Err = s.explain(results[i].Err)
	}
}

func (s *standalone) Write(ctx context.Context, ops []backend.Op, errs []error) {
	s.node.write(ctx, ops, errs)
	for i := range errs {
		errs[i] = s.explain(errs[i])
	}
}

func (s *standalone) explain(err error) error {
	if !isMoved(err) {
		return err
	}
	s.warnOfCluster()
	return errClusterNode
}
