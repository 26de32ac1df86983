package cache

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/keyspace"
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
	key string
	own atomic.Uint64

	trustedUntil atomic.Int64 // these two go by the local tier's clock
	eagerAt      atomic.Int64
	restoring    atomic.Bool
	abandoned    atomic.Bool // restoring has ended without landing, since Flush last said so

	mu       sync.RWMutex
	versions map[string]uint64 // its own too
}

func (m *markers) init(key string) { m.key, m.versions = key, map[string]uint64{key: 0} }

// markerVersion returns the greatest version of a marker that this process knows. So a
// Clear that has not landed, or has not been waited out, holds for its other Caches too.
func (c *Cache) markerVersion(key string) uint64 {
	version := c.siblings.cleared(key)
	c.markers.mu.RLock()
	defer c.markers.mu.RUnlock()
	return max(version, c.markers.versions[key])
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
// Its result is that of readMarkers.
func (c *Cache) readWithMarkers(ctx context.Context, b *keyspace.Batch) (ok bool) {
	if len(b.Keys) > 0 && c.markers.due(c.local.Now()) {
		return c.readMarkers(ctx, b)
	}
	c.keyspace.ReadBatch(ctx, b)
	return true
}

// readMarkers reports false if the caller had no time for markers that it needs, and so
// must serve nothing cached. A marker whose server is down does not stop the others'.
func (c *Cache) readMarkers(ctx context.Context, b *keyspace.Batch) (ok bool) {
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
		if key, cell := b.Keys[i], &b.Cells[i]; cell.Err == nil {
			read++
			c.learnMarker(key, cell.MarkerVersion())
			if key == m.key && cell.MarkerVersion() < m.own.Load() {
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
	return ctx.Err() == nil || int64(sent) < m.trustedUntil.Load()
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
	}
	c.local.Forget(key) // copies have it for a tag
}
