package coalesce

import (
	"context"
	"time"

	"github.com/bestby-go/bestby/backend"
)

// maxLoneWait bounds how long a lone read can go on after a cancellation or Close.
const maxLoneWait = 50 * time.Millisecond

// LoneReader is a [Server] that can read on the caller's goroutine, which saves
// two handovers between goroutines.
type LoneReader interface {
	// ReadAlone gives up after [LoneWait], which is also ctx's deadline. It reports whether
	// result is the server's answer; if not, a lane reads the key. Calls never overlap.
	ReadAlone(ctx context.Context, key string) (result backend.Result, answered bool)
}

// LoneWait is how long a [LoneReader] may take. It leaves a lane most of the timeout.
func LoneWait(m *Mux) time.Duration { return min(m.timeout/5, maxLoneWait) }

// loneRead is the state of a shard's reads on callers' goroutines. The shard's mutex guards it.
type loneRead struct {
	reader  LoneReader // nil if the server is no LoneReader
	reading bool
	since   uint64 // the tick at which that read began
}

func (l *loneRead) waitingSinceLocked() uint64 {
	if l.reading {
		return l.since
	}
	return nothingWaits
}

// isQuick reports whether a reply took only a small part of [LoneWait]. A slower server is
// not read alone, because each lone read that times out costs a connection.
func (s *Shard) isQuick(took time.Duration) bool { return took < LoneWait(s.mux)/4 }

// readAlone reads key on the caller's goroutine. It does nothing and reports false if
// another prompt request is waiting, or if a lone read is unlikely to finish in time.
func (s *Shard) readAlone(ctx context.Context, key string) (backend.Result, bool) {
	if s.lone.reader == nil || !s.prompt.reads.triesAlone.Load() || ctx.Err() != nil {
		return backend.Result{}, false
	}
	sent, wait := time.Now(), LoneWait(s.mux)
	if deadline, has := ctx.Deadline(); has && deadline.Sub(sent) < 2*wait {
		return backend.Result{}, false // a lone read could outlast the deadline
	}
	shardCtx, isAlone := s.beginAlone()
	if !isAlone {
		return backend.Result{}, false
	}
	bounded, cancel := context.WithDeadline(shardCtx, sent.Add(wait))
	defer cancel()
	result, answered := s.lone.reader.ReadAlone(bounded, key)
	since := s.endAlone(answered, time.Since(sent))
	if answered {
		s.mux.large.note(key, len(result.Value))
		return result, true
	}
	return s.retryOnLane(ctx, key, since), true
}

// retryOnLane queues key for a lane, after a lone read that began at the tick since got no answer.
func (s *Shard) retryOnLane(ctx context.Context, key string, since uint64) backend.Result {
	reads := &s.prompt.reads
	if err := ctx.Err(); err != nil {
		return reads.failure(err)
	}
	p, err := reads.join(key, 0)
	if err != nil {
		return reads.failure(err)
	}
	s.mu.Lock()
	p.batch.since = min(p.batch.since, since) // the silence so far counts towards the timeout
	reads.addLaneLocked()
	s.mu.Unlock()
	return p.wait(ctx)
}

func (s *Shard) beginAlone() (ctx context.Context, isAlone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed != nil || s.lone.reading || s.prompt.waitingSinceLocked() != nothingWaits {
		return nil, false
	}
	s.lone.reading, s.lone.since = true, s.tick
	s.startWatchdogLocked()
	return s.ctx, true
}

func (s *Shard) endAlone(answered bool, took time.Duration) (since uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lone.reading = false
	if answered {
		s.prompt.lastReply = s.tick
	}
	if !answered || !s.isQuick(took) {
		s.prompt.reads.triesAlone.Store(false)
	}
	return s.lone.since
}
