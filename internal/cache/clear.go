package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/invalidate"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/task"
)

// A Cache's marker is a number that each Clear raises. An entry records the one that
// was known before its load, and is a miss once a greater one is known.
//
// Nobody serves an entry unless the markers were read within markerTrust, and Clear
// waits that time out. So it need not reach any process, or know any key.
const (
	clearWait   = time.Second
	markerTrust = clearWait * 9 / 10

	// markerEager is when one caller reads them early, so that not all must later.
	markerEager = clearWait / 2
)

// markers is the greatest versions that a Cache has seen, of its own marker and of
// those of the Caches that its entries were built from.
type markers struct {
	key    string
	own    atomic.Uint64
	shared *sync.Map // the backend's; see sharedMarker

	trustedUntil atomic.Int64 // these two go by the local tier's clock
	eagerAt      atomic.Int64
	restoring    atomic.Bool

	mu       sync.RWMutex
	versions map[string]uint64 // its own too
}

// A sharedMarker names a Cache's own version for the other Caches of the process. So
// a Clear that has not landed, or has not been waited out, holds for them too.
type sharedMarker string

func (m *markers) init(key string, shared *sync.Map) {
	m.shared = shared
	m.key, m.versions = key, map[string]uint64{key: 0}
}

func (m *markers) version(key string) uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if version, ok := m.shared.Load(sharedMarker(key)); ok {
		return max(m.versions[key], version.(uint64))
	}
	return m.versions[key]
}

// follow adds markers to those that are read.
func (m *markers) follow(keys []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range keys {
		if _, known := m.versions[key]; !known {
			m.versions[key] = 0
			m.trustedUntil.Store(0)
		}
	}
}

// recent reports whether nobody need read the markers yet.
func (m *markers) recent(now time.Duration) bool {
	return int64(now) < min(m.eagerAt.Load(), m.trustedUntil.Load())
}

// due reports whether this caller should read the markers.
func (m *markers) due(at time.Duration) bool {
	now, eagerAt := int64(at), m.eagerAt.Load()
	if now >= m.trustedUntil.Load() {
		return true
	}
	return now >= eagerAt && m.eagerAt.CompareAndSwap(eagerAt, now+int64(markerEager))
}

// readWithMarkers reads b, and in the same round trip the markers if they are due.
func (c *Cache) readWithMarkers(ctx context.Context, b *keyspace.Batch) {
	if len(b.Keys) > 0 && c.markers.due(c.local.Now()) {
		c.readMarkers(ctx, b)
	} else {
		c.keyspace.ReadBatch(ctx, b)
	}
}

func (c *Cache) readMarkers(ctx context.Context, b *keyspace.Batch) {
	m, first := &c.markers, len(b.Keys)
	m.mu.RLock()
	for key := range m.versions {
		if !c.keyspace.SkipsReads(key) {
			b.Keys = append(b.Keys, key)
		}
	}
	m.mu.RUnlock()
	sent := c.local.Now()
	c.keyspace.ReadBatch(ctx, b)

	read := 0
	for i := first; i < len(b.Keys); i++ {
		if key, slot := b.Keys[i], &b.Slots[i]; slot.Err == nil {
			read++
			c.learnMarker(key, slot.MarkerVersion())
			if key == m.key && slot.MarkerVersion() < m.own.Load() {
				c.restoreMarker() // the server has lost it
			}
		}
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	if read == len(m.versions) {
		m.trustedUntil.Store(int64(sent + markerTrust))
		m.eagerAt.Store(int64(sent + markerEager))
	}
}

func (c *Cache) learnMarker(key string, version uint64) {
	m := &c.markers
	m.mu.Lock()
	defer m.mu.Unlock()
	if version <= m.versions[key] {
		return
	}
	m.versions[key] = version
	if key == m.key {
		m.own.Store(version)
		m.shared.Store(sharedMarker(key), version)
	}
	c.local.Forget(key) // copies have it for a tag
}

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
		err = c.keyspace.Swap(ctx, []string{m.key}, nil, func(_ int, s *keyspace.Slot) (*backend.Op, error) {
			version = max(version, s.MarkerVersion()+1)
			return s.Replace(m.key, entry.NewMarker(version))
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
	c.tasks.Go(func() {
		for ctx := c.tasks.Context(); ; {
			version := m.own.Load()
			err := c.keyspace.Swap(ctx, []string{m.key}, nil, func(_ int, s *keyspace.Slot) (*backend.Op, error) {
				if s.MarkerVersion() >= version {
					return nil, nil
				}
				return s.Replace(m.key, entry.NewMarker(version))
			})[0]
			if err == nil || errors.Is(err, backend.ErrClosed) {
				m.restoring.Store(false)
				if err == nil && m.own.Load() > version {
					c.restoreMarker()
				}
				return
			}
			if !task.Sleep(ctx, keyspace.RetryEvery) {
				return
			}
		}
	})
}

// awaitMarker waits for restoreMarker, and then for other processes to notice.
func (c *Cache) awaitMarker(ctx context.Context) error {
	if !c.markers.restoring.Load() {
		return nil
	}
	for c.markers.restoring.Load() {
		if !task.Sleep(ctx, keyspace.RetryEvery) {
			return fmt.Errorf("%w (a Clear): %w", invalidate.ErrPending, ctx.Err())
		}
	}
	task.Sleep(ctx, clearWait) // it has landed, so there is nothing to report
	return nil
}

// lagsBehindClear reports whether a load that began then may have read a replica that
// lacks the writes before the last Clear.
func (c *Cache) lagsBehindClear(j *job) bool {
	return c.config.ReplicaLag > 0 && j.began.Before(time.UnixMicro(int64(j.cleared)).Add(c.config.ReplicaLag))
}
