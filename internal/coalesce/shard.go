package coalesce

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/bestby-go/bestby/backend"
)

const (
	// MaxBatch is the most requests that leave together.
	MaxBatch = 128

	// ReadLanes is enough that, on a slow network, a read rarely waits for the
	// round trip of an earlier one.
	ReadLanes = 16

	idleTime        = time.Minute
	ticksPerTimeout = 10
	nothingWaits    = math.MaxUint64
)

// Limits bounds the connections that a shard uses, and its batches of writes.
type Limits struct{ ReadLanes, WriteLanes, WriteBatch int }

// Shard is the traffic to one server.
type Shard struct {
	mux  *Mux
	name string

	mu     sync.Mutex
	reads  line[string, backend.Result]
	bulk   line[string, backend.Result] // reads of large values
	writes line[backend.Op, error]
	closed bool

	ctx    context.Context // of the batches since the last stall
	cancel context.CancelFunc

	reaper   *time.Timer
	watchdog *time.Timer // nil while nothing waits
	tick     uint64
	answered uint64 // the tick of the last reply
}

// NewShard adds a server to m.
func NewShard(m *Mux, name string, server Server, limits Limits) *Shard {
	s := &Shard{mux: m, name: name}
	read := func(ctx context.Context, keys []string, results []backend.Result) {
		server.Read(ctx, keys, results)
		m.large.learn(keys, results)
	}
	s.reads = line[string, backend.Result]{shard: s, send: read, maxLanes: limits.ReadLanes, maxBatch: MaxBatch}
	s.bulk = line[string, backend.Result]{shard: s, send: read, maxLanes: max(1, limits.ReadLanes/4), maxBatch: MaxBatch}
	s.writes = line[backend.Op, error]{shard: s, send: server.Write, maxLanes: limits.WriteLanes, maxBatch: limits.WriteBatch}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.reaper = time.AfterFunc(idleTime, s.retireLanes)

	m.mu.Lock()
	defer m.mu.Unlock()
	s.closed = m.closed
	m.shards = append(m.shards, s)
	return s
}

func (s *Shard) startWatchdog() {
	if s.watchdog == nil {
		s.watchdog = time.AfterFunc(s.mux.timeout/ticksPerTimeout, s.checkProgress)
	}
}

// checkProgress fails all that waits once the server has answered nothing for
// the timeout. A long queue in front of a server that answers is no outage.
// It counts ticks, not time, and each tick queues for the CPU as the lanes do,
// so a paused or overloaded process does not blame the server either.
func (s *Shard) checkProgress() {
	runtime.Gosched()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick++
	s.watchdog = nil
	oldest := min(s.reads.oldest(), s.bulk.oldest(), s.writes.oldest())
	switch {
	case s.closed:
	case oldest == nothingWaits:
		s.reaper.Reset(idleTime)
	case s.tick-max(oldest, s.answered) < ticksPerTimeout:
		s.startWatchdog()
	default:
		err := fmt.Errorf("%s did not answer within %v", s.name, s.mux.timeout)
		s.abandon(err, err)
		s.ctx, s.cancel = context.WithCancel(context.Background())
	}
}

// retireLanes frees the goroutines of a quiet shard, which may have left its Cluster.
func (s *Shard) retireLanes() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchdog == nil {
		s.reads.retireIdle()
		s.bulk.retireIdle()
		s.writes.retireIdle()
	}
}

func (s *Shard) abandon(unsent, sent error) {
	s.cancel()
	s.reads.abandon(unsent, unsent)
	s.bulk.abandon(unsent, unsent)
	s.writes.abandon(unsent, sent)
}

func (s *Shard) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.reaper.Stop()
	if s.watchdog != nil {
		s.watchdog.Stop()
	}
	s.abandon(backend.ErrClosed, errors.New("the backend was closed before the server answered"))
}
