package cache

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/invalidate"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/task"
)

// Clear is aside.Cache.Clear.
func (c *Cache) Clear(ctx context.Context) error {
	if c.closed.Load() {
		return keyspace.ErrClosed
	}
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // the rows have changed all the same
	}
	err := c.raiseMarker(ctx)
	if invalidate.AtEndOfWrite(ctx, func(ctx context.Context) { _ = c.Clear(ctx) }) {
		return nil
	}
	if err == nil && !task.Sleep(ctx, clearWait) {
		err = fmt.Errorf("%w to every process yet: %w", invalidate.ErrPending, ctx.Err())
	}
	return err
}

// clearSoon is Clear without the wait: it holds in this process at once, and is
// delivered in the background.
func (c *Cache) clearSoon() {
	c.learnMarker(c.markers.key, c.markers.next())
	c.restoreMarker()
}

// next is at least the time, so that a marker grows even where the last one was lost.
func (m *markers) next() uint64 { return max(m.own.Load()+1, uint64(entry.NowMicros())) }

// raiseMarker takes effect in this process whatever becomes of its write.
func (c *Cache) raiseMarker(ctx context.Context) error {
	m := &c.markers
	version := m.next()
	c.learnMarker(m.key, version)
	err := keyspace.ErrUnavailable
	if !c.keyspace.SkipsWrites(m.key) {
		err = c.keyspace.Swap(ctx, []string{m.key}, nil, func(_ int, cell *keyspace.Cell) (*backend.Op, error) {
			version = max(version, cell.MarkerVersion()+1)
			return cell.Replace(m.key, entry.NewMarker(version))
		})[0]
	}
	c.learnMarker(m.key, version)
	if err != nil {
		c.restoreMarker()
		return fmt.Errorf("%w: %w", invalidate.ErrPending, err)
	}
	return nil
}

// restoreMarker writes the greatest marker that this process knows, until that lands.
func (c *Cache) restoreMarker() {
	m := &c.markers
	if m.restoring.Swap(true) {
		return
	}
	started := c.tasks.Go(func() {
		version, landed := c.writeMarker(c.tasks.Context())
		m.abandoned.Store(!landed)
		m.restoring.Store(false)
		if landed && m.own.Load() > version {
			c.restoreMarker()
		}
	})
	if !started {
		m.abandoned.Store(true)
		m.restoring.Store(false)
	}
}

// writeMarker gives up only when the Cache or its backend closes.
func (c *Cache) writeMarker(ctx context.Context) (version uint64, landed bool) {
	for m := &c.markers; ; {
		version = m.own.Load()
		err := c.keyspace.Swap(ctx, []string{m.key}, nil, func(_ int, cell *keyspace.Cell) (*backend.Op, error) {
			if cell.MarkerVersion() >= version {
				return nil, nil
			}
			return cell.Replace(m.key, entry.NewMarker(version))
		})[0]
		if err == nil || errors.Is(err, backend.ErrClosed) || !task.Sleep(ctx, keyspace.RetryEvery) {
			return version, err == nil
		}
	}
}

// awaitMarker waits for restoreMarker, and then for other processes to notice.
func (c *Cache) awaitMarker(ctx context.Context) error {
	waited := false
	for ; c.markers.restoring.Load(); waited = true {
		if !task.Sleep(ctx, keyspace.RetryEvery) {
			return fmt.Errorf("%w (a Clear): %w", invalidate.ErrPending, ctx.Err())
		}
	}
	if c.markers.abandoned.Swap(false) {
		return fmt.Errorf("%w (a Clear): %w", invalidate.ErrLost, invalidate.ErrPending)
	}
	if waited {
		task.Sleep(ctx, clearWait) // it has landed, so there is nothing to report
	}
	return nil
}

// lagsBehindClear reports whether a load that began then may have read a replica that
// lacks the writes before the last Clear.
func (c *Cache) lagsBehindClear(j *job) bool {
	return c.config.ReplicaLag > 0 && j.began.Before(time.UnixMicro(int64(j.cleared)).Add(c.config.ReplicaLag))
}
