package coalesce

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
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

	idleTime        = time.Minute // after which a shard's lanes are retired
	ticksPerTimeout = 10
	nothingWaits    = math.MaxUint64 // what waitingSinceLocked returns if no request waits
)

var errClosedUnanswered = errors.New("the backend was closed before the server answered")

// Limits bounds a shard's lanes and its batches of writes. Patient requests get as
// many lanes again.
type Limits struct{ ReadLanes, WriteLanes, WriteBatch int }

// A class is a shard's lines for patient requests, or those for prompt ones. The two
// share no batch and no lane.
type class struct {
	patient    bool
	reads      line[string, backend.Result]
	largeReads line[string, backend.Result]
	writes     line[backend.Op, error]
	lastReply  uint64 // the tick at which the server last answered
}

func (c *class) waitingSinceLocked() uint64 {
	return min(c.reads.waitingSinceLocked(), c.largeReads.waitingSinceLocked(), c.writes.waitingSinceLocked())
}

func (c *class) abandonLocked(unsent, sent error) {
	c.reads.abandonLocked(unsent, unsent) // for a read it does not matter whether it was sent
	c.largeReads.abandonLocked(unsent, unsent)
	c.writes.abandonLocked(unsent, sent)
}

func (c *class) retireIdleLocked() {
	c.reads.retireIdleLocked()
	c.largeReads.retireIdleLocked()
	c.writes.retireIdleLocked()
}

// Shard is the traffic to one server.
type Shard struct {
	mux  *Mux
	name string

	mu      sync.Mutex
	prompt  class
	patient class
	lone    loneRead
	closed  error // what a request gets once it is closed

	ctx    context.Context // for prompt reads; the watchdog cancels and replaces it at a timeout
	cancel context.CancelFunc

	idleTimer *time.Timer // runs retireLanes
	watchdog  *time.Timer // runs checkProgress; nil while nothing waits
	tick      uint64
}

// NewShard adds a server to m.
func NewShard(m *Mux, name string, server Server, limits Limits) *Shard {
	s := &Shard{mux: m, name: name, patient: class{patient: true}}
	s.lone.reader, _ = server.(LoneReader)
	read := operation[string, backend.Result]{
		send: func(ctx context.Context, keys []string, results []backend.Result) {
			server.Read(ctx, keys, results)
			m.large.learn(keys, results)
		},
		failure: func(err error) backend.Result { return backend.Result{Err: err} },
		errorOf: func(result backend.Result) error { return result.Err },
	}
	same := func(err error) error { return err }
	write := operation[backend.Op, error]{send: server.Write, failure: same, errorOf: same, writes: true}
	for _, c := range []*class{&s.prompt, &s.patient} {
		c.reads = line[string, backend.Result]{operation: read, shard: s, class: c, maxLanes: limits.ReadLanes, maxBatch: MaxBatch}
		c.largeReads = line[string, backend.Result]{operation: read, shard: s, class: c, maxLanes: max(1, limits.ReadLanes/4), maxBatch: MaxBatch}
		c.writes = line[backend.Op, error]{operation: write, shard: s, class: c, maxLanes: limits.WriteLanes, maxBatch: limits.WriteBatch}
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.idleTimer = time.AfterFunc(idleTime, s.retireLanes)

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		s.closed = backend.ErrClosed
	}
	m.shards = append(m.shards, s)
	return s
}

// Remove frees a shard that is no longer routed to. Its remaining requests fail as in an
// outage, and not with [backend.ErrClosed], so that their callers try again.
func (s *Shard) Remove() {
	err := fmt.Errorf("%s is no longer in use", s.name)
	s.close(err, err)
	m := s.mux
	m.mu.Lock()
	defer m.mu.Unlock()
	m.shards = slices.DeleteFunc(m.shards, func(other *Shard) bool { return other == s })
}

func (s *Shard) class(patient bool) *class {
	if patient {
		return &s.patient
	}
	return &s.prompt
}

func (s *Shard) startWatchdogLocked() {
	if s.watchdog == nil {
		s.watchdog = time.AfterFunc(s.mux.timeout/ticksPerTimeout, s.checkProgress)
	}
}

// checkProgress fails the prompt requests once the server has answered none for
// the timeout. A long queue in front of a server that answers is no outage.
// It counts ticks, not time, and each tick queues for the CPU as the lanes do,
// so a paused or overloaded process does not blame the server either.
func (s *Shard) checkProgress() {
	runtime.Gosched()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tick++
	s.watchdog = nil
	if s.closed != nil {
		return
	}
	oldest := s.prompt.waitingSinceLocked()
	if oldest != nothingWaits && s.tick-max(oldest, s.prompt.lastReply) >= ticksPerTimeout {
		err := fmt.Errorf("%s did not answer within %v", s.name, s.mux.timeout)
		s.cancel()
		s.prompt.abandonLocked(err, err)
		s.ctx, s.cancel = context.WithCancel(context.Background())
	}
	if min(s.prompt.waitingSinceLocked(), s.patient.waitingSinceLocked(), s.lone.waitingSinceLocked()) == nothingWaits {
		s.idleTimer.Reset(idleTime)
	} else {
		s.startWatchdogLocked()
	}
}

// retireLanes frees the goroutines of a quiet shard, whose server may have left the Cluster.
func (s *Shard) retireLanes() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchdog == nil {
		s.prompt.retireIdleLocked()
		s.patient.retireIdleLocked()
	}
}

// close fails the requests with one error if they have not been sent, and another if they have.
func (s *Shard) close(unsent, sent error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = unsent
	s.idleTimer.Stop()
	if s.watchdog != nil {
		s.watchdog.Stop()
	}
	s.cancel()
	s.prompt.abandonLocked(unsent, sent)
	s.patient.abandonLocked(unsent, sent)
}
