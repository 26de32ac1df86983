package cache

import (
	"context"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/task"
)

const (
	retryEvery = 100 * time.Millisecond

	// A backend that never waits needs no breaker, and is probed only so that
	// the end of its outage is logged.
	idleProbeEvery = 10 * time.Second
)

// tripped reports whether reads and fills of key skip the backend.
func (c *Cache) tripped(key string) bool { return c.Down(key) && c.Backend.Timeout() > 0 }

// backendShare leaves half of a short deadline to the database.
func (c *Cache) backendShare(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		if left := time.Until(deadline); left < 2*c.Backend.Timeout() {
			return context.WithTimeout(ctx, left/2)
		}
	}
	return ctx, func() {}
}

// readFailed opens the breaker of key's shard. A caller that gave up early
// proves nothing, so then the probe decides.
func (c *Cache) readFailed(ctx context.Context, key string, err error) {
	if ctx.Err() == nil {
		c.BeginOutage(c.Backend.Shard(key), err)
	}
	c.probe(key)
}

// probe reads key in the background until its shard answers, so that no caller
// pays for finding out.
func (c *Cache) probe(key string) {
	shard := c.Backend.Shard(key)
	if _, running := c.probes.LoadOrStore(shard, nil); running {
		return
	}
	pause := retryEvery
	if c.Backend.Timeout() == 0 {
		pause = idleProbeEvery
	}
	c.Tasks.Go(func() {
		ctx := c.Tasks.Context()
		for result := make([]backend.Result, 1); ; {
			c.Backend.Get(ctx, []string{key}, result)
			// After a failover the key has moved, and says nothing more of this shard.
			if result[0].Err == nil || c.Backend.Shard(key) != shard {
				break
			}
			if ctx.Err() == nil {
				c.BeginOutage(shard, result[0].Err)
			}
			if !task.Sleep(ctx, pause) {
				return
			}
		}
		// In this order, an outage that begins meanwhile is ended or probed.
		c.probes.Delete(shard)
		c.EndOutage(shard)
	})
}
