package scenario

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

const roundTrip = 200 * time.Microsecond

// link is one process's simulated network path to the memory backend. Like
// memcached, it announces nothing.
type link struct {
	backend.Backend
	timeout time.Duration
	hung    atomic.Bool
	shared  sync.Map
}

func (l *link) Timeout() time.Duration { return l.timeout }

func (l *link) Shared() *sync.Map { return &l.shared }

func (l *link) travel(ctx context.Context) error {
	if !l.hung.Load() {
		return sleep(ctx, roundTrip)
	}
	if err := sleep(ctx, l.timeout); err != nil {
		return err
	}
	return fmt.Errorf("the server is silent: %w", os.ErrDeadlineExceeded)
}

func (l *link) Get(ctx context.Context, keys []string, results []backend.Result) {
	err := l.travel(ctx)
	if err == nil {
		l.Backend.Get(ctx, keys, results)
		return
	}
	for i := range keys {
		results[i] = backend.Result{Err: err}
	}
}

func (l *link) Apply(ctx context.Context, ops []backend.Op) []error {
	err := l.travel(ctx)
	if err == nil {
		return l.Backend.Apply(ctx, ops)
	}
	errs := make([]error, len(ops))
	for i := range errs {
		errs[i] = err
	}
	return errs
}

// open returns the backend of a process of its own.
func (r *Run) open() backend.Backend {
	if r.simulated() {
		return &link{Backend: r.Site.Open(), timeout: coalesce.DefaultTimeout}
	}
	return r.Site.Open()
}

// openHangable is open, with functions that silence the server and bring it back.
func (r *Run) openHangable(timeout time.Duration) (b backend.Backend, hang, heal func()) {
	if r.simulated() {
		l := &link{Backend: r.Site.Open(), timeout: timeout}
		return l, func() { l.hung.Store(true) }, func() { l.hung.Store(false) }
	}
	b, relay := r.Site.OpenRelayed(timeout)
	return b, relay.Hang, relay.Heal
}

// metered counts the bytes that are written to a backend.
type metered struct {
	backend.Backend
	written *atomic.Int64
}

func (m metered) Apply(ctx context.Context, ops []backend.Op) []error {
	for _, op := range ops {
		m.written.Add(int64(len(op.Key) + len(op.Value)))
	}
	return m.Backend.Apply(ctx, ops)
}
