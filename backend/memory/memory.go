// Package memory is a bestby backend inside the process: for programs with one
// instance, and for tests. It works under testing/synctest.
//
// It is bounded in bytes. When it is full, it evicts the Cache entries that were least
// recently used. It evicts a Store's entries only when no Cache entry is left.
package memory

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/bestby-go/bestby/backend"
)

const (
	defaultMaxBytes = 64 << 20

	// sweepDelay lets one sweep free all that expires at about the same time.
	sweepDelay = time.Second
)

// Backend implements [backend.Backend] and [backend.Watcher].
type Backend struct {
	shared sync.Map

	mu      sync.Mutex
	items   table
	watches map[*watch]struct{}
	failure error // from SetError
	closed  error // nil or backend.ErrClosed

	sweeper *time.Timer // nil unless something will expire
	sweepAt time.Time
}

var (
	_ backend.Backend = (*Backend)(nil)
	_ backend.Watcher = (*Backend)(nil)
)

// Option configures a [Backend].
type Option func(*settings)

type settings struct{ maxBytes int }

// WithMaxBytes bounds the memory for keys, values and their bookkeeping. The
// default is 64 MiB.
func WithMaxBytes(n int) Option { return func(s *settings) { s.maxBytes = n } }

// New returns an empty backend.
func New(options ...Option) (*Backend, error) {
	s := settings{maxBytes: defaultMaxBytes}
	for _, option := range options {
		option(&s)
	}
	if s.maxBytes <= 0 {
		return nil, fmt.Errorf("memory: WithMaxBytes: %d is not positive", s.maxBytes)
	}
	b := &Backend{items: table{maxBytes: s.maxBytes, byKey: map[string]*item{}}, watches: map[*watch]struct{}{}}
	backend.Expose(b)
	return b, nil
}

// SetError simulates an outage: every call fails with err, until SetError(nil).
// What is stored stays.
func (b *Backend) SetError(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failure = err
	b.endWatchesLocked()
}

// Bytes returns the memory in use, as [WithMaxBytes] counts it.
func (b *Backend) Bytes() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.items.bytes()
}

func (b *Backend) unusableLocked(ctx context.Context) error {
	return cmp.Or(b.closed, ctx.Err(), b.failure)
}

// Get implements [backend.Backend].
func (b *Backend) Get(ctx context.Context, keys []string, results []backend.Result) {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.unusableLocked(ctx)
	for i, key := range keys {
		results[i] = backend.Result{Err: err}
		if err == nil {
			results[i].Value, results[i].Found = b.items.get(key, now)
		}
	}
}

// Apply implements [backend.Backend].
func (b *Backend) Apply(ctx context.Context, ops []backend.Op) []error {
	errs, now := make([]error, len(ops)), time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range ops {
		if errs[i] = cmp.Or(b.unusableLocked(ctx), ops[i].Validate()); errs[i] == nil {
			errs[i] = b.applyLocked(&ops[i], now)
		}
	}
	b.scheduleSweepLocked(now)
	return errs
}

func (b *Backend) applyLocked(op *backend.Op, now time.Time) error {
	switch {
	case !op.Allows(b.items.get(op.Key, now)):
		return backend.ErrConflict
	case op.Delete:
		b.items.remove(b.items.byKey[op.Key])
	default:
		if err := b.items.put(op, now); err != nil {
			return err
		}
	}
	b.announceLocked(op)
	return nil
}

// scheduleSweepLocked wakes only when something is due, so that an idle backend
// costs nothing, even across years of synctest time.
func (b *Backend) scheduleSweepLocked(now time.Time) {
	if len(b.items.expiring) == 0 {
		return
	}
	due := b.items.expiring[0].expires.Add(sweepDelay)
	if b.sweeper == nil {
		b.sweeper, b.sweepAt = time.AfterFunc(due.Sub(now), b.sweep), due
	} else if due.Before(b.sweepAt) {
		b.sweeper.Reset(due.Sub(now))
		b.sweepAt = due
	}
}

func (b *Backend) sweep() {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.items.expire(now)
	b.stopSweeperLocked()
	b.scheduleSweepLocked(now)
}

func (b *Backend) stopSweeperLocked() {
	if b.sweeper != nil {
		b.sweeper.Stop()
		b.sweeper = nil
	}
}

// Shard implements [backend.Backend].
func (*Backend) Shard(string) string { return "memory" }

// Timeout implements [backend.Backend].
func (*Backend) Timeout() time.Duration { return 0 }

// Shared implements [backend.Backend].
func (b *Backend) Shared() *sync.Map { return &b.shared }

// Close frees what is stored. Later calls fail with [backend.ErrClosed].
func (b *Backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed, b.items = backend.ErrClosed, table{}
	b.stopSweeperLocked()
	b.endWatchesLocked()
	return nil
}
