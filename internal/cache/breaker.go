package cache

import (
	"context"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/task"
)

const (
	retryEvery    = 100 * time.Millisecond
	maxProbeTries = 10_000

	// minLeaseShare keeps a very hasty caller from making its load unstorable.
	minLeaseShare = 25 * time.Millisecond
)

// tripped reports whether reads and fills of key skip the backend. One that
// never waits needs no breaker.
func (c *Cache) tripped(key string) bool { return c.Down(key) && c.Backend.Timeout() > 0 }

// backendShare limits ctx so that the database gets half of a caller's short
// deadline.
func (c *Cache) backendShare(ctx, caller context.Context, least time.Duration) (context.Context, context.CancelFunc) {
	if deadline, ok := caller.Deadline(); ok {
		if share := max(least, time.Until(deadline)/2); share < c.Backend.Timeout() {
			return context.WithTimeout(ctx, share)
		}
	}
	return ctx, func() {}
}

// noteRead opens the breaker of key's shard after a failure. A caller that gave
// up early proves nothing, so then the probe decides.
func (c *Cache) noteRead(ctx context.Context, key string, err error) {
	if err != nil {
		shard := c.Backend.Shard(key)
		if ctx.Err() == nil {
			c.BeginOutage(shard, err)
		}
		c.probe(shard, key)
	} else if c.Down(key) && c.Backend.Timeout() == 0 {
		c.EndOutage(c.Backend.Shard(key))
	}
}

// probe asks key's shard in the background until it answers, so that no caller
// pays for finding out.
func (c *Cache) probe(shard, key string) {
	if c.Backend.Timeout() == 0 {
		return
	}
	if _, running := c.probes.LoadOrStore(shard, nil); running {
		return
	}
	c.Tasks.Go(func() {
		ctx, key := c.Tasks.Context(), c.emptyKeyOn(shard, key)
		for result := make([]backend.Result, 1); ; {
			c.Backend.Get(ctx, []string{key}, result)
			// After a failover the key has moved, and says nothing more of this shard.
			if result[0].Err == nil || c.Backend.Shard(key) != shard {
				break
			}
			if ctx.Err() == nil {
				c.BeginOutage(shard, result[0].Err)
			}
			if !task.Sleep(ctx, retryEvery) {
				return
			}
		}
		// In this order, an outage that begins meanwhile is ended or probed.
		c.probes.Delete(shard)
		c.EndOutage(shard)
	})
}

// emptyKeyOn finds a key to probe with. The one that failed might hold a value so
// large that it never arrives in time.
func (c *Cache) emptyKeyOn(shard, otherwise string) string {
	for n := range maxProbeTries {
		if key := c.Space.Probe(n); c.Backend.Shard(key) == shard {
			return key
		}
	}
	return otherwise
}
