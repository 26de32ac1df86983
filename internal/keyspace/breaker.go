package keyspace

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/task"
)

const (
	// RetryEvery is the pause between two requests to a shard that is down.
	RetryEvery = 100 * time.Millisecond

	maxProbeTries = 10_000
)

// An access is a set of reading and writing. A server that refuses or pauses
// writes may still serve reads.
type access uint8

const (
	reading access = 1 << iota
	writing
)

// Breaker knows which shards of a backend are down, so that only the first
// caller waits for one. A probe asks each such shard in the background.
type Breaker struct {
	probes *task.Group
	count  atomic.Int32 // of outages, so that healthy requests take no lock

	mu      sync.RWMutex
	outages map[string]*outage // by shard
}

type outage struct {
	since  time.Time // zero while it is only suspected
	broken access
}

// NewBreaker returns a Breaker for all the Keyspaces of one backend.
func NewBreaker() *Breaker {
	return &Breaker{probes: task.NewGroup(), outages: map[string]*outage{}}
}

// Close stops the probes.
func (b *Breaker) Close() { b.probes.Stop() }

// SkipsReads reports whether key's shard is known not to answer.
func (k *Keyspace) SkipsReads(key string) bool { return k.skips(key, reading) }

// SkipsWrites reports whether key's shard is known not to take writes.
func (k *Keyspace) SkipsWrites(key string) bool { return k.skips(key, writing) }

func (k *Keyspace) skips(key string, a access) bool {
	b := k.breaker
	if b.count.Load() == 0 || k.neverWaits() {
		return false
	}
	shard := k.Backend.Shard(key)
	b.mu.RLock()
	defer b.mu.RUnlock()
	o := b.outages[shard]
	return o != nil && o.broken&a != 0
}

// neverWaits is true of a backend that fails at once. Its outages are logged, but
// it is neither skipped nor probed.
func (k *Keyspace) neverWaits() bool { return k.Backend.Timeout() == 0 }

// note tells the breaker how a request ended.
func (k *Keyspace) note(ctx context.Context, key string, a access, err error) {
	switch {
	case err == nil:
		if k.breaker.count.Load() > 0 && k.neverWaits() {
			k.mend(k.Backend.Shard(key), reading|writing)
		}
	case errors.Is(err, backend.ErrFull):
		k.Report.Warn("the server is full, and refuses writes", err)
	case errors.Is(err, backend.ErrConflict), errors.Is(err, backend.ErrTooLarge), errors.Is(err, backend.ErrClosed):
	case errors.Is(err, backend.ErrUnheard):
	case ctx.Err() == nil:
		k.trip(k.Backend.Shard(key), key, a, err)
	case !k.neverWaits():
		k.suspect(key, a) // a caller that gave up early proves nothing
	}
}

// suspect lets a probe decide whether key's shard is down.
func (k *Keyspace) suspect(key string, a access) {
	shard := k.Backend.Shard(key)
	k.breaker.mu.Lock()
	defer k.breaker.mu.Unlock()
	k.outageLocked(shard, key, a)
}

func (k *Keyspace) trip(shard, key string, a access, err error) {
	k.breaker.mu.Lock()
	o := k.outageLocked(shard, key, a)
	first := o.since.IsZero()
	if first {
		o.since, o.broken = time.Now(), reading|writing // until the probe finds that reads work
	}
	o.broken |= a
	k.breaker.mu.Unlock()

	if first {
		k.Report.Log(slog.LevelWarn, "the backend is unavailable, so reads skip it and invalidations are owed", "shard", shard, "error", err)
	}
}

// outageLocked returns the outage of a shard. If that is new, it starts the probe.
func (k *Keyspace) outageLocked(shard, key string, a access) *outage {
	b := k.breaker
	if b.outages[shard] == nil {
		b.outages[shard] = &outage{}
		b.count.Add(1)
		if !k.neverWaits() {
			b.probes.Go(func() { k.probe(shard, key, a) })
		}
	}
	return b.outages[shard]
}

// mend notes what works again, and returns what is still broken.
func (k *Keyspace) mend(shard string, a access) (broken access) {
	b := k.breaker
	b.mu.Lock()
	o := b.outages[shard]
	if o != nil {
		o.broken &^= a
		broken = o.broken
	}
	ended := o != nil && broken == 0
	if ended {
		delete(b.outages, shard)
		b.count.Add(-1)
	}
	b.mu.Unlock()

	if ended && !o.since.IsZero() {
		k.Report.Log(slog.LevelInfo, "the backend is available again", "shard", shard, "after", time.Since(o.since))
	}
	return broken
}

// probe runs until the shard's outage has ended.
func (k *Keyspace) probe(shard, failedKey string, failed access) {
	ctx, key := k.breaker.probes.Context(), k.emptyKeyOn(shard, failedKey)
	for {
		works, err := k.try(ctx, key, failed)
		// After a failover the key has moved, and says nothing more of this shard.
		if errors.Is(err, backend.ErrClosed) || k.Backend.Shard(key) != shard {
			works, err = reading|writing, nil
		}
		if err != nil && ctx.Err() == nil {
			k.trip(shard, key, (reading|writing)&^works, err)
		}
		if k.mend(shard, works) == 0 || !task.Sleep(ctx, RetryEvery) {
			return
		}
	}
}

// try reads key, and also writes if a write has failed.
func (k *Keyspace) try(ctx context.Context, key string, failed access) (works access, err error) {
	result := make([]backend.Result, 1)
	if k.Backend.Get(ctx, []string{key}, result); result[0].Err != nil {
		return 0, result[0].Err
	}
	if failed == writing {
		err = k.Backend.Apply(ctx, []backend.Op{{Key: key, Delete: true, If: backend.IfAbsent}})[0]
	}
	if err != nil && !errors.Is(err, backend.ErrConflict) {
		return reading, err
	}
	return reading | writing, nil
}

// emptyKeyOn finds a key to probe with. The one that failed might hold a value so
// large that it never arrives in time.
func (k *Keyspace) emptyKeyOn(shard, otherwise string) string {
	for n := range maxProbeTries {
		if key := k.Space.Probe(n); k.Backend.Shard(key) == shard {
			return key
		}
	}
	return otherwise
}
