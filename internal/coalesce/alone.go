package coalesce

import (
	"context"
	"time"

	"github.com/bestby-go/bestby/backend"
)

// maxLoneWait bounds how long a lone read is deaf to a cancellation and to Close.
const maxLoneWait = 50 * time.Millisecond

// LoneReader is a [Server] that can read on the caller's goroutine, which saves
// two handovers between goroutines.
type LoneReader interface {
	// ReadAlone gives up after [LoneWait], when ctx ends too. It reports whether result
	// is the server's answer; if not, a lane reads the key. Calls never overlap.
	ReadAlone(ctx context.Context, key string) (result backend.Result, answered bool)
}

// LoneWait is how long a [LoneReader] may take. It leaves a lane most of the timeout.
func LoneWait(m *Mux) time.Duration { return min(m.timeout/5, maxLoneWait) }

// lone is the state of a shard's reads on callers' goroutines. The shard's mutex guards it.
type lone struct {
	reader  LoneReader // nil if the server is none
	reading bool
	born    uint64 // the tick at which that read began
}

func (l *lone) oldest() uint64 {
	if l.reading {
		return l.born
	}
	return nothingWaits
}

// isBrisk reports whether a reply leaves ample room in [LoneWait]. Giving up costs a connection.
func (s *Shard) isBrisk(took time.Duration) bool { return took < LoneWait(s.mux)/4 }

// readAlone reports false, having done nothing, unless the read has the shard to itself.
func (s *Shard) readAlone(ctx context.Context, key string) (backend.Result, bool) {
	reads := &s.prompt.reads
	if s.lone.reader == nil || !reads.quiet.Load() || ctx.Err() != nil {
		return backend.Result{}, false
	}
	sent, wait := time.Now(), LoneWait(s.mux)
	if deadline, has := ctx.Deadline(); has && deadline.Sub(sent) < 2*wait {
		return backend.Result{}, false
	}
	shardCtx, isAlone := s.beginAlone()
	if !isAlone {
		return backend.Result{}, false
	}
	bounded, cancel := context.WithDeadline(shardCtx, sent.Add(wait))
	defer cancel()
	result, answered := s.lone.reader.ReadAlone(bounded, key)
	born := s.endAlone(answered, time.Since(sent))
	if answered {
		s.mux.large.note(key, len(result.Value))
		return result, true
	}

	if err := ctx.Err(); err != nil {
		return reads.failure(err), true
	}
	t, err := reads.join(key, 0)
	if err != nil {
		return reads.failure(err), true
	}
	s.mu.Lock()
	t.batch.born = min(t.batch.born, born) // the silence so far counts towards the timeout
	reads.addLane()
	s.mu.Unlock()
	return t.wait(ctx), true
}

func (s *Shard) beginAlone() (ctx context.Context, isAlone bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.lone.reading || s.prompt.oldest() != nothingWaits {
		return nil, false
	}
	s.lone.reading, s.lone.born = true, s.tick
	s.startWatchdog()
	return s.ctx, true
}

func (s *Shard) endAlone(answered bool, took time.Duration) (born uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lone.reading = false
	if answered {
		s.prompt.answered = s.tick
	}
	if !answered || !s.isBrisk(took) {
		s.prompt.reads.quiet.Store(false)
	}
	return s.lone.born
}
