package cache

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

// KeepWarm is aside.Cache.KeepWarm. It reads past the local tier.
func (c *Cache) KeepWarm(ctx context.Context, mode Mode, loader Loader, query func() Query) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(c.Lifetime(), stop)()

	for retry := minWarmRetry; ; {
		r := Read{Items: []Item{{Query: query()}}}
		var err error
		if r.call, err = c.Begin(ctx, mode, loader); err != nil {
			return err
		}
		c.Read(running, &r)
		a := &r.Items[0].Answer
		pause := (a.FreshUntil - entry.Now()).Duration()
		if pause > 0 {
			retry = minWarmRetry
		} else { // it failed, was not stored, or is being refreshed
			pause, retry = retry, min(2*retry, maxWarmPause)
		}
		if a.Err != nil && c.Usable(ctx) == nil {
			c.report.Log(slog.LevelWarn, "KeepWarm could not load a key", "error", a.Err, "retry", pause)
		}
		task.Sleep(running, min(pause, maxWarmPause))
	}
}
