// Package cache is the protocol of aside.Cache, over server keys and bytes.
// docs/architecture.md explains it.
//
// A read is a [Cache.Lookup], and then a [Cache.Load] of what did not hit. Load
// joins or starts a flight for each key, and a job takes its flights through
// lease, loader and fill, in the background.
package cache

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keys"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/task"
	"github.com/bestby-go/bestby/ttl"
)

// Config is the validated options of an aside.Cache.
type Config struct {
	*keyspace.Keyspace
	Space keys.Space
	Shape uint32

	Policy         ttl.Policy
	MaxGrace       entry.Millis // caps the grace of entries that others wrote
	AbsentLifetime time.Duration
	ReplicaLag     time.Duration
	LoadTimeout    time.Duration
	MaxLoads       int

	Decodes func(payload []byte) bool
	Forget  func(key string) // drops a key or a tag from the local tier; may be nil
}

// Cache is safe for concurrent use.
type Cache struct {
	Config
	Tasks *task.Group

	closed atomic.Bool
	group  *group
	ledger ledger
	probes sync.Map // the shards that are being probed
	slots  chan struct{}
	reads  sync.Pool

	// clock orders events within the process. A caller notes it before its
	// read; a load or a poll advances it before it begins.
	clock atomic.Uint64

	mu       sync.Mutex
	flights  map[string]*flight // the newest for each key
	unfenced map[string]*flight // those that are loading without a lease
}

// New returns a Cache. It does no I/O.
func New(config Config) *Cache {
	c := &Cache{
		Config:   config,
		Tasks:    task.NewGroup(),
		slots:    make(chan struct{}, config.MaxLoads),
		flights:  map[string]*flight{},
		unfenced: map[string]*flight{},
	}
	c.group = groupOf(c)
	c.group.add(c)
	return c
}

// Usable returns the reason, if any, why a read cannot start.
func (c *Cache) Usable(ctx context.Context) error {
	if c.closed.Load() {
		return keyspace.ErrClosed
	}
	return ctx.Err()
}

// Close delivers what is owed until ctx ends, and stops all goroutines.
func (c *Cache) Close(ctx context.Context) error {
	if c.closed.Swap(true) {
		return nil
	}
	_ = c.awaitSettled(ctx) // what is left is reported below
	c.Tasks.Stop()
	defer c.group.remove(c)
	return c.writeOff()
}
