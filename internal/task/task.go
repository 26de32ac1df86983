// Package task runs background goroutines that one call stops.
package task

import (
	"context"
	"sync"
	"time"
)

// Group owns goroutines. Unlike a WaitGroup, it may be stopped while others
// still try to add to it.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	running sync.WaitGroup
}

// NewGroup returns a running Group.
func NewGroup() *Group {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Context ends when Stop is called.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs f in a goroutine, unless the Group has been stopped.
func (g *Group) Go(f func()) (started bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Go(f)
	return true
}

// Stop ends the context, and waits for the goroutines.
func (g *Group) Stop() {
	g.end()
	g.running.Wait()
}

// StopWithin is Stop for goroutines that run other people's code. It waits at
// most d.
func (g *Group) StopWithin(d time.Duration) {
	g.end()
	stopped := make(chan struct{})
	go func() {
		g.running.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(d):
	}
}

func (g *Group) end() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel()
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	// Under synctest, the race detector can crash when goroutines receive from timers
	// that have already expired. So this library waits only on fresh ones.
	if d <= 0 {
		return ctx.Err() == nil
	}
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Outlast returns a context that goes on for d after ctx has been cancelled, or for
// ever if d is 0. It keeps ctx's deadline, unless that has passed already.
func Outlast(ctx context.Context, d time.Duration) (longer context.Context, release func()) {
	var cancel context.CancelFunc
	if deadline, ok := ctx.Deadline(); ok && time.Now().Before(deadline) {
		longer, cancel = context.WithDeadline(context.WithoutCancel(ctx), deadline)
	} else {
		longer, cancel = context.WithCancel(context.WithoutCancel(ctx))
	}
	if d == 0 {
		return longer, cancel
	}
	stop := context.AfterFunc(ctx, func() {
		if Sleep(longer, d) {
			cancel()
		}
	})
	return longer, func() {
		stop()
		cancel()
	}
}
