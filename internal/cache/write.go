package cache

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/task"
)

// A write is the holds of one outermost Write.
type write struct {
	id uint64

	// unsure counts the changes that have not returned nil. The commit of such a
	// change may still be on its way to the database.
	unsure atomic.Int32

	mu      sync.Mutex
	targets map[*Cache]map[target]struct{}
	renewer *task.Group // started by the first hold
	ended   bool
}

// Write is aside.Write.
func Write(ctx context.Context, change func(context.Context) error) error {
	w := ScopeOf(ctx).writing()
	if w == nil {
		w = &write{id: entry.NewToken()}
		scope := &Scope{write: w}
		ctx = scope.enter(ctx)
		defer func() {
			w.end(ctx)
			scope.ended.Store(true)
		}()
	}
	w.unsure.Add(1)
	err := change(ctx)
	if err == nil {
		w.unsure.Add(-1)
	}
	return err
}

// remember reports false if the write has ended.
func (w *write) remember(c *Cache, targets []target) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return false
	}
	if w.renewer == nil {
		w.targets, w.renewer = map[*Cache]map[target]struct{}{}, task.NewGroup()
		w.renewer.Go(w.renew)
	}
	if w.targets[c] == nil {
		w.targets[c] = map[target]struct{}{}
	}
	for _, t := range targets {
		w.targets[c][t] = struct{}{}
	}
	return true
}

// each serves the Caches side by side, so that a dead backend delays no other.
func (w *write) each(f func(*Cache, []target)) {
	var all sync.WaitGroup
	w.mu.Lock()
	for c, set := range w.targets {
		targets := slices.Collect(maps.Keys(set))
		all.Go(func() { f(c, targets) })
	}
	w.mu.Unlock()
	all.Wait()
}

// renew also places the holds that an outage or an eviction has cost.
func (w *write) renew() {
	for ctx := w.renewer.Context(); task.Sleep(ctx, renewEvery); {
		w.each(func(c *Cache, targets []target) { c.send(ctx, targets, edit{writer: w.id, holding: true}) })
	}
}

// end invalidates everything once more, whatever became of its hold. If the
// commit is in doubt, the holds are left to lapse.
func (w *write) end(ctx context.Context) {
	w.mu.Lock()
	w.ended = true
	w.mu.Unlock()
	if w.renewer == nil {
		return
	}
	w.renewer.Stop()
	last := edit{writer: w.id, holding: w.unsure.Load() > 0}
	w.each(func(c *Cache, targets []target) { _ = c.deliver(ctx, targets, last) }) // the ledger reports a failure
}
