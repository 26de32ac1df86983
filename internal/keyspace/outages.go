package keyspace

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// outages holds the shards whose last read failed, so that each outage is
// logged once.
type outages struct {
	count atomic.Int32
	since sync.Map // time.Time by shard
}

// Down reports whether key's shard is in an outage.
func (k *Keyspace) Down(key string) bool {
	if k.outages.count.Load() == 0 {
		return false
	}
	_, down := k.outages.since.Load(k.Backend.Shard(key))
	return down
}

// BeginOutage notes that a shard failed.
func (k *Keyspace) BeginOutage(shard string, err error) {
	if _, known := k.outages.since.LoadOrStore(shard, time.Now()); !known {
		k.outages.count.Add(1)
		k.Report.Log(slog.LevelWarn, "the backend is unavailable", "shard", shard, "error", err)
	}
}

// EndOutage notes that a shard answered.
func (k *Keyspace) EndOutage(shard string) {
	if since, known := k.outages.since.LoadAndDelete(shard); known {
		k.outages.count.Add(-1)
		k.Report.Log(slog.LevelInfo, "the backend is available again", "shard", shard, "after", time.Since(since.(time.Time)))
	}
}
