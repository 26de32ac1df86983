package cache

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/invalidate"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/local"
	"github.com/bestby-go/bestby/internal/task"
)

// This file is Clear. A Cache's marker is a number that each Clear raises. An entry
// records the one that was known before its load, and is a miss once a greater one is known.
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
	cache *Cache
	fence *local.Fence
	key   string // of its own
	own   atomic.Uint64

	trustedUntil atomic.Int64 // these two go by the fence's clock
	eagerAt      atomic.Int64
	neededUntil  atomic.Int64 // when the last local copy ends, by the same clock
	rereading    atomic.Bool  // a goroutine reads them in the background
	restoring    atomic.Bool
	abandoned    atomic.Bool // restoring has ended without landing, since flush last said so

	mu       sync.RWMutex
	versions map[entry.Space]uint64 // its own too
}

func (m *markers) init(c *Cache, fence *local.Fence) {
	m.cache, m.fence, m.key = c, fence, c.config.Space.Marker()
	m.versions = map[entry.Space]uint64{c.config.Space: 0}
}

// version returns the greatest version of a marker that this process knows. So a Clear
// that has not landed, or has not been waited out, applies to its other Caches too.
func (m *markers) version(of entry.Space) uint64 {
	version := m.cache.commons.marker(of)
	m.mu.RLock()
	defer m.mu.RUnlock()
	return max(version, m.versions[of])
}

// follow adds the markers of spaces to those that are read.
func (m *markers) follow(spaces []entry.Space) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, space := range spaces {
		if _, known := m.versions[space]; !known {
			m.versions[space] = 0
			m.trustedUntil.Store(0)
		}
	}
}

// recent reports whether nobody need read the markers yet.
func (m *markers) recent() bool {
	return int64(m.fence.Now()) < min(m.eagerAt.Load(), m.trustedUntil.Load())
}

func (m *markers) trusted(at time.Duration) bool { return int64(at) < m.trustedUntil.Load() }

// keepTrustedFor has the markers read in the background, so that a local hit need not
// wait for them.
func (m *markers) keepTrustedFor(d time.Duration) {
	if m.cache.config.Backend.Timeout() == 0 {
		return // nobody waits for such a backend
	}
	now := m.fence.Now()
	m.neededUntil.Store(int64(now + min(d, math.MaxInt64-now)))
	if !m.rereading.Swap(true) {
		m.cache.tasks.Go(m.reread)
	}
}

func (m *markers) reread() {
	needed := func() bool { return int64(m.fence.Now()) < m.neededUntil.Load() }
	untilDue := func() time.Duration {
		return time.Duration(m.trustedUntil.Load()) - markerTrust + markerEager - m.fence.Now()
	}
	for ctx := m.cache.tasks.Context(); task.Sleep(ctx, max(untilDue(), keyspace.RetryEvery)); {
		if !needed() {
			m.rereading.Store(false)
			if !needed() || m.rereading.Swap(true) { // a copy may have been put just now
				return
			}
		}
		if untilDue() <= 0 { // or else a lookup has read them
			m.read(ctx, &keyspace.Batch{})
		}
	}
}

// due reports whether this caller should read the markers.
func (m *markers) due(at time.Duration) bool {
	now, eagerAt := int64(at), m.eagerAt.Load()
	if now >= m.trustedUntil.Load() {
		return true
	}
	return now >= eagerAt && m.eagerAt.CompareAndSwap(eagerAt, now+int64(markerEager))
}

// readAlong reads b, and in the same round trip the markers if they are due. It reports
// false if the caller had no time for markers that it needs, and so must serve nothing cached.
func (m *markers) readAlong(ctx context.Context, b *keyspace.Batch) (known bool) {
	if len(b.Keys) > 0 && m.due(m.fence.Now()) {
		return m.read(ctx, b)
	}
	m.cache.keyspace.ReadBatch(ctx, b)
	return true
}

// read is readAlong, whether or not the markers are due. A marker whose server is down
// does not keep the others from being read.
func (m *markers) read(ctx context.Context, b *keyspace.Batch) (known bool) {
	k, first := m.cache.keyspace, len(b.Keys)
	m.mu.RLock()
	for space := range m.versions {
		if key := space.Marker(); !k.SkipsReads(key) {
			b.Keys = append(b.Keys, key)
		}
	}
	m.mu.RUnlock()
	sent := m.fence.Now()
	k.ReadBatch(ctx, b)

	read := 0
	for i := first; i < len(b.Keys); i++ {
		if key, cell := b.Keys[i], &b.Cells[i]; cell.Err == nil {
			read++
			m.learn(key, cell.MarkerVersion())
			if key == m.key && cell.MarkerVersion() < m.own.Load() {
				m.restore() // the server has lost it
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

func (m *markers) learn(key string, version uint64) {
	space := entry.SpaceOf(key)
	m.mu.Lock()
	defer m.mu.Unlock()
	if version <= m.versions[space] {
		return
	}
	m.versions[space] = version
	if key == m.key {
		m.own.Store(version)
	}
	m.fence.Forget(key) // the marker's key ends local copies, as a tag does
}

func (m *markers) clear(ctx context.Context) error {
	if m.cache.closed.Load() {
		return keyspace.ErrClosed
	}
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // the rows have changed all the same
	}
	err := m.raise(ctx)
	if invalidate.AtEndOfWrite(ctx, func(ctx context.Context) { _ = m.clear(ctx) }) {
		return nil
	}
	if err == nil && !task.Sleep(ctx, clearWait) {
		err = fmt.Errorf("%w to every process yet: %w", invalidate.ErrPending, ctx.Err())
	}
	return err
}

// clearSoon is clear without the wait: it applies to this process at once, and is
// delivered in the background.
func (m *markers) clearSoon() {
	m.learn(m.key, m.next())
	m.restore()
}

// next is at least the time, so that a marker grows even where the last one was lost.
func (m *markers) next() uint64 { return max(m.own.Load()+1, uint64(entry.NowMicros())) }

// raise takes effect in this process whatever becomes of its write.
func (m *markers) raise(ctx context.Context) error {
	k, version := m.cache.keyspace, m.next()
	m.learn(m.key, version)
	err := keyspace.ErrUnavailable
	if !k.SkipsWrites(m.key) {
		err = k.Swap(ctx, []string{m.key}, nil, func(_ int, cell *keyspace.Cell) (*backend.Op, error) {
			version = max(version, cell.MarkerVersion()+1)
			return cell.Replace(m.key, entry.NewMarker(version))
		})[0]
	}
	m.learn(m.key, version)
	if err != nil {
		m.restore()
		return fmt.Errorf("%w: %w", invalidate.ErrPending, err)
	}
	return nil
}

// restore writes the greatest marker that this process knows, until that lands.
func (m *markers) restore() {
	if m.restoring.Swap(true) {
		return
	}
	tasks := m.cache.tasks
	started := tasks.Go(func() {
		version, landed := m.write(tasks.Context())
		m.abandoned.Store(!landed)
		m.restoring.Store(false)
		if landed && m.own.Load() > version {
			m.restore()
		}
	})
	if !started {
		m.abandoned.Store(true)
		m.restoring.Store(false)
	}
}

// write gives up only when the Cache or its backend closes.
func (m *markers) write(ctx context.Context) (version uint64, landed bool) {
	for {
		version = m.own.Load()
		err := m.cache.keyspace.Swap(ctx, []string{m.key}, nil, func(_ int, cell *keyspace.Cell) (*backend.Op, error) {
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

// flush waits for restore, and then for other processes to notice.
func (m *markers) flush(ctx context.Context) error {
	waited := false
	for ; m.restoring.Load(); waited = true {
		if !task.Sleep(ctx, keyspace.RetryEvery) {
			return fmt.Errorf("%w (a Clear): %w", invalidate.ErrPending, ctx.Err())
		}
	}
	if m.abandoned.Swap(false) {
		return fmt.Errorf("%w (a Clear): %w", invalidate.ErrLost, invalidate.ErrPending)
	}
	if waited {
		task.Sleep(ctx, clearWait) // it has landed, so there is nothing to report
	}
	return nil
}

// lagsBehindClear reports whether l may have read a replica that lacks the writes before
// the last Clear.
func (l *load) lagsBehindClear() bool {
	lag := l.cache.config.ReplicaLag
	return lag > 0 && l.began.Before(entry.Micros(l.marker).Time().Add(lag))
}
