package invalidate

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
)

// A write is one outermost Write, and the targets that it holds.
type write struct {
	// unsure counts the changes that have neither succeeded nor been rolled back.
	// The commit of such a change may still be on its way to the database.
	unsure atomic.Int32
	ended  atomic.Bool // a context can outlive its Write

	mu      sync.Mutex
	holders map[*Client]*holder
	atEnd   []func(context.Context)
}

type writeKey struct{}

// writeOf returns the write that ctx is inside, or nil.
func writeOf(ctx context.Context) *write {
	if w, _ := ctx.Value(writeKey{}).(*write); w != nil && !w.ended.Load() {
		return w
	}
	return nil
}

// InWrite reports whether ctx belongs to a Write that is under way.
func InWrite(ctx context.Context) bool { return writeOf(ctx) != nil }

// Write is aside.Write.
func Write(ctx context.Context, change func(context.Context) error) error {
	w := writeOf(ctx)
	if w == nil {
		w = &write{holders: map[*Client]*holder{}}
		ctx = context.WithValue(ctx, writeKey{}, w)
		defer w.end(ctx)
	}
	w.unsure.Add(1)
	err := change(ctx)
	if err == nil || isRolledBack(err) {
		w.unsure.Add(-1)
	}
	return err
}

// AtEndOfWrite has f called when ctx's Write ends. It reports false if there is none.
func AtEndOfWrite(ctx context.Context, f func(context.Context)) bool {
	w := writeOf(ctx)
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended.Load() {
		return false
	}
	w.atEnd = append(w.atEnd, f)
	return true
}

// hold reports false if the write has ended.
func (w *write) hold(c *Client, targets []target) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended.Load() {
		return false
	}
	if w.holders[c] == nil {
		w.holders[c] = &holder{client: c, has: map[target]bool{}}
	}
	w.holders[c].add(targets)
	return true
}

// end invalidates everything once more, whatever became of its hold. It serves
// the Caches side by side, so that a dead backend delays no other.
func (w *write) end(ctx context.Context) {
	w.mu.Lock()
	w.ended.Store(true)
	w.mu.Unlock()

	inDoubt := w.unsure.Load() > 0
	var all sync.WaitGroup
	for c, o := range w.holders {
		all.Go(func() {
			o.drop(inDoubt)
			_ = c.deliver(ctx, o.targets) // the ledger reports a failure
		})
	}
	for _, f := range w.atEnd {
		all.Go(func() { f(ctx) })
	}
	all.Wait()
}

type rolledBack struct{ cause error }

func (r rolledBack) Error() string { return r.cause.Error() }
func (r rolledBack) Unwrap() error { return r.cause }

// RolledBack is aside.RolledBack.
func RolledBack(err error) error {
	if err == nil {
		return nil
	}
	return rolledBack{err}
}

// isRolledBack does not look inside joined errors: another of them may be a
// commit that is in doubt.
func isRolledBack(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if _, marked := err.(rolledBack); marked { //nolint:errorlint // see above
			return true
		}
	}
	return false
}
