package aside

import (
	"context"
	"log/slog"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/task"
)

const (
	minWarmRetry = 50 * time.Millisecond
	maxWarmPause = 30 * time.Second
)

// KeepWarm loads key now and again at each refresh or expiry, even with no
// traffic. However many processes call it, one loads. A failure is logged and
// retried with backoff, and a deleted key is reloaded within 30 s.
//
// It blocks until ctx ends or the Cache closes, and returns that error.
func (c *Cache[K, V]) KeepWarm(ctx context.Context, key K, load func(context.Context, K) (V, error)) error {
	if load == nil {
		return errNoLoader
	}
	if _, err := c.namer.Name(key); err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(c.core.Tasks.Context(), stop)()

	for retry := minWarmRetry; ; {
		var out [1]outcome[V]
		c.read(running, []K{key}, source[K, V]{one: load, warming: true}, out[:])
		if err := c.core.Usable(ctx); err != nil {
			return err
		}
		pause := (out[0].freshUntil - entry.Now()).Duration()
		if pause > 0 {
			retry = minWarmRetry
		} else { // it failed, was not stored, or is being refreshed
			pause, retry = retry, min(2*retry, maxWarmPause)
		}
		if out[0].err != nil && !out[0].absent {
			c.core.Report.Log(slog.LevelWarn, "KeepWarm could not load a key", "error", out[0].err, "retry", pause)
		}
		task.Sleep(running, min(pause, maxWarmPause))
	}
}
