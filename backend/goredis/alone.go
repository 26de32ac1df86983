package goredis

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
)

// tryLoneRead reports false after a redirection or any other error, and a lane then reads
// the key. The deadline bounds a dial too, since the client dials on another goroutine.
func (n *node) tryLoneRead(ctx context.Context, key string) (backend.Result, bool) {
	if callsOutOnConnect(n.client.Options()) {
		return backend.Result{}, false
	}
	var results [1]backend.Result
	n.read(ctx, []string{key}, results[:])
	return results[0], results[0].Err == nil
}

// callsOutOnConnect reports whether a new connection runs the application's code, which
// no deadline can interrupt.
func callsOutOnConnect(o *redis.Options) bool {
	return o.OnConnect != nil || o.CredentialsProvider != nil || o.CredentialsProviderContext != nil || o.StreamingCredentialsProvider != nil
}

func (s *standalone) ReadAlone(ctx context.Context, key string) (backend.Result, bool) {
	return s.node.tryLoneRead(ctx, key)
}

func (m *member) ReadAlone(ctx context.Context, key string) (backend.Result, bool) {
	return m.node.tryLoneRead(ctx, key)
}
