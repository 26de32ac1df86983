package memory

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/bestby-go/bestby/backend"
)

type watch struct {
	topics   []string
	listener backend.Listener
	end      context.CancelCauseFunc
}

// Watch implements [backend.Watcher].
func (b *Backend) Watch(ctx context.Context, topics []string, l backend.Listener) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	w := &watch{topics: topics, listener: l, end: end}

	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.unusableLocked(ctx); err != nil {
		return err
	}
	b.watches[w] = struct{}{}
	defer delete(b.watches, w)
	// Announcements are delivered as they are made, so one heartbeat does for all.
	l.Alive(time.Now().AddDate(100, 0, 0))

	b.mu.Unlock()
	<-ctx.Done()
	b.mu.Lock()
	return context.Cause(ctx)
}

func (b *Backend) announceLocked(op *backend.Op) {
	for w := range b.watches {
		if slices.Contains(w.topics, op.Topic) {
			w.listener.Announced(op.Key)
		}
	}
}

func (b *Backend) endWatchesLocked() {
	if err := cmp.Or(b.closed, b.failure); err != nil {
		for w := range b.watches {
			w.end(err)
		}
	}
}
