// Package coalesce turns concurrent requests into batches, for both network
// drivers. It uses no timer to gather them: a lone request leaves at once, and
// requests that arrive together leave together.
//
// Neither client library can be interrupted. So other goroutines do the I/O, while
// each caller waits for its batch or its context.
//
// The words of this package:
//
//   - A shard is the traffic to one server. A [Mux] has one for each server.
//   - A line is a queue of batches in a shard: of reads, of large reads, or of writes.
//   - A lane is a goroutine that takes batches from a line, and sends one at a time.
//   - A patient request is one for which [backend.Patient] is true. All others are
//     prompt: a shard's watchdog fails them when the server has been silent for the timeout.
//   - A tick is one run of the watchdog. A shard counts time in ticks.
//   - A lone read finds no other prompt request in its shard. It is first tried,
//     briefly, on the caller's goroutine.
package coalesce

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/task"
)

// DefaultTimeout is how long a silent server is waited for.
const DefaultTimeout = 250 * time.Millisecond

// Server does the I/O of one shard, a batch at a time. The context ends when
// nobody can use the answer any longer, and is [backend.Patient] if the batch is.
type Server interface {
	Read(ctx context.Context, keys []string, results []backend.Result)
	Write(ctx context.Context, ops []backend.Op, errs []error)
}

// Mux is a [backend.Backend] that spreads requests over its shards.
type Mux struct {
	route   func(key string) *Shard
	timeout time.Duration
	large   largeKeys
	shared  sync.Map
	tasks   *task.Group

	mu     sync.Mutex
	closed bool
	shards []*Shard
}

// New returns a Mux that sends each key to the shard that route returns. route must do no I/O.
func New(timeout time.Duration, route func(key string) *Shard) (*Mux, error) {
	if timeout <= 0 {
		return nil, fmt.Errorf("WithTimeout: %v is not positive", timeout)
	}
	m := &Mux{route: route, timeout: timeout, tasks: task.NewGroup()}
	m.large.seed = maphash.MakeSeed()
	return m, nil
}

// Get implements [backend.Backend].
func (m *Mux) Get(ctx context.Context, keys []string, results []backend.Result) {
	patient := backend.Patient(ctx)
	if len(keys) == 1 && !patient {
		if result, done := m.route(keys[0]).readAlone(ctx, keys[0]); done {
			results[0] = result
			return
		}
	}
	exchange(ctx, keys, results, func(key string) (*line[string, backend.Result], int, error) {
		c := m.route(key).class(patient)
		if size := m.large.size(key); size > 0 {
			return &c.largeReads, size, nil
		}
		return &c.reads, 0, nil
	})
}

// Pending is a read that [StartRead] has queued. Nobody has to wait for it.
type Pending struct {
	place place[string, backend.Result]
}

// StartRead queues a read of a small value, and returns at once.
func StartRead(m *Mux, key string) (Pending, error) {
	reads := &m.route(key).prompt.reads
	p, err := reads.join(key, 0)
	p.wakeLane()
	return Pending{place: p}, err
}

// Wait returns what was read.
func (p Pending) Wait(ctx context.Context) backend.Result { return p.place.wait(ctx) }

// Apply implements [backend.Backend].
func (m *Mux) Apply(ctx context.Context, ops []backend.Op) []error {
	errs, patient := make([]error, len(ops)), backend.Patient(ctx)
	exchange(ctx, ops, errs, func(op backend.Op) (*line[backend.Op, error], int, error) {
		return &m.route(op.Key).class(patient).writes, len(op.Value), op.Validate()
	})
	return errs
}

// Shard implements [backend.Backend].
func (m *Mux) Shard(key string) string { return m.route(key).name }

// Timeout implements [backend.Backend].
func (m *Mux) Timeout() time.Duration { return m.timeout }

// Shared implements [backend.Backend].
func (m *Mux) Shared() *sync.Map { return &m.shared }

// Tasks returns the goroutines that Close stops. Like NewShard it is a function,
// because the drivers embed a Mux, and a method would become part of their API.
func Tasks(m *Mux) *task.Group { return m.tasks }

// Close fails what is waiting, and stops the goroutines.
func (m *Mux) Close() error {
	m.mu.Lock()
	m.closed = true
	shards := slices.Clone(m.shards)
	m.mu.Unlock()
	for _, shard := range shards {
		shard.close(backend.ErrClosed, errClosedUnanswered)
	}
	m.tasks.Stop()
	return nil
}

// exchange puts each request on the line that pick names, and gathers the replies.
func exchange[In, Out any](ctx context.Context, in []In, out []Out,
	pick func(In) (l *line[In, Out], size int, err error),
) {
	var few [4]place[In, Out] // spares a small call the allocation
	places := few[:0]
	if len(in) > len(few) {
		places = make([]place[In, Out], 0, len(in))
	}
	ended := ctx.Err()
	for i, request := range in {
		var p place[In, Out]
		l, size, err := pick(request)
		if err == nil {
			err = ended
		}
		if err == nil {
			p, err = l.join(request, size)
		}
		if err != nil {
			out[i] = l.failure(err)
		}
		places = append(places, p)
	}

	// Lanes wake only now, so that one call's requests leave together.
	for _, p := range places {
		p.wakeLane()
	}
	for i, p := range places {
		if p.batch != nil {
			out[i] = p.wait(ctx)
		}
	}
}
