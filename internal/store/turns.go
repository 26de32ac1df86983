package store

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// maxTurn is how long callers wait without any turn ending. The holder's function may
// be slow, or may itself update the key.
const maxTurn = time.Second

// turns lets the callers in one process change a key one at a time, so that they do
// not undo each other's work. Compare-and-swap keeps it right without that too.
type turns struct {
	mu    sync.Mutex
	byKey map[string]*turn
}

type turn struct {
	taken   chan struct{} // holds a token while it is somebody's turn
	ended   atomic.Uint64
	callers int // guarded by the mutex of turns
}

// take waits for a turn at key, and returns what ends it.
func (t *turns) take(ctx context.Context, key string) (end func()) {
	t.mu.Lock()
	own := t.byKey[key]
	if own == nil {
		own = &turn{taken: make(chan struct{}, 1)}
		t.byKey[key] = own
	}
	own.callers++
	t.mu.Unlock()

	got := own.await(ctx)
	return func() {
		if got {
			own.ended.Add(1)
			<-own.taken
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		own.callers--
		if own.callers == 0 {
			delete(t.byKey, key)
		}
	}
}

func (t *turn) await(ctx context.Context) (got bool) {
	for {
		ended := t.ended.Load()
		select {
		case t.taken <- struct{}{}:
			return true
		case <-ctx.Done():
			return false
		case <-time.After(maxTurn):
			if t.ended.Load() == ended {
				return false
			}
		}
	}
}
