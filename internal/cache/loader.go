package cache

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/task"
)

var errGoexit = errors.New("bestby: the loader called runtime.Goexit")

// An ending is how a call of a loader ended.
type ending struct {
	loaded    []loaded // unless err is set
	err       error
	cancelled bool // err says nothing of the database, so waiters should not get it
}

// load calls j's loader, and concludes j however that ends.
func (c *Cache) load(caller context.Context, j *job) {
	scope := &scope{outer: j.call.scope, cache: c, flights: j.flights, afresh: j.call.afresh}
	ctx := scope.enter(caller)
	for _, f := range j.flights {
		if f.Work.link != nil && j.call.mode == Load {
			ctx = f.Work.link(ctx)
		}
	}
	ctx, observed := c.report.StartLoad(ctx, len(j.flights))
	j.began, j.cleared = time.Now(), c.markers.own.Load()
	ctx, cancel := context.WithDeadline(ctx, j.began.Add(c.config.LoadTimeout))
	j.clock = c.flights.Begin(j.attempt, j.flights, (*work).leaseToken, cancel)

	// This is no sync.Once: a wait for its mutex would stop synctest's clock.
	concluded := make(chan struct{})
	finish := func(ctx context.Context, end ending) {
		if j.concluding.Swap(true) {
			<-concluded
			return
		}
		defer close(concluded)
		observed(end.err)
		c.conclude(ctx, j, end)
	}
	slow := time.AfterFunc(min(renewEvery, c.config.LoadTimeout), func() {
		c.tasks.Go(func() { c.supervise(j, finish) })
	})

	end := ending{err: errGoexit} // unless the loader returns or panics
	defer func() {
		if cause := recover(); cause != nil {
			end.err = fmt.Errorf("bestby: the loader panicked: %v\n\n%s", cause, debug.Stack())
		} else if errors.Is(end.err, errGoexit) {
			end.err = fmt.Errorf("%w\n\n%s", end.err, debug.Stack())
		}
		j.returned.Store(true)
		scope.ended.Store(true)
		slow.Stop()
		c.flights.End(j.attempt)
		c.noteLoadTime(time.Since(j.began))
		end = c.blame(ctx, j, end)
		cancel()
		finish(caller, end)
	}()
	if c.config.HasTagsFor {
		end.loaded, end.err = c.loadWithTagsFor(ctx, j)
	} else {
		end.loaded, end.err = c.callLoader(ctx, j, j.flights)
	}
	if end.err == nil {
		c.applyBasis(j, &scope.basis, end.loaded)
	}
}

// supervise looks after a slow load. It keeps the leases, and gives up at
// LoadTimeout even if the loader does not.
func (c *Cache) supervise(j *job, finish func(context.Context, ending)) {
	ctx, cancel := context.WithDeadline(c.tasks.Context(), j.began.Add(c.config.LoadTimeout))
	defer cancel()
	for ctx.Err() == nil && !j.returned.Load() {
		next := time.Now().Add(renewEvery)
		if j.call.mode == Load { // those who wait now may all be in other processes
			c.detach(j.call, j.flights, retrying, 0)
		}
		c.renewLeases(ctx, j.flights)
		task.Sleep(ctx, time.Until(next))
	}
	if !j.returned.Load() && !c.closed.Load() {
		finish(context.Background(), ending{err: c.timeoutError()})
	}
}

func (c *Cache) timeoutError() error {
	return fmt.Errorf("bestby: the load took longer than %v: %w", c.config.LoadTimeout, context.DeadlineExceeded)
}

// blame finds the cause of a loader's error, if that lies in its context.
func (c *Cache) blame(ctx context.Context, j *job, end ending) ending {
	cause := ctx.Err()
	if deadline, _ := ctx.Deadline(); cause == nil && !time.Now().Before(deadline) {
		cause = context.DeadlineExceeded // a driver can notice before the context does
	}
	switch {
	case end.err == nil || cause == nil:
		return end
	case c.closed.Load():
		return ending{err: keyspace.ErrClosed, cancelled: true}
	case time.Since(j.began) >= c.config.LoadTimeout:
		return ending{err: c.timeoutError()}
	case errors.Is(end.err, cause):
		return ending{err: end.err, cancelled: true}
	default:
		return ending{err: fmt.Errorf("%w: %w", cause, end.err), cancelled: true}
	}
}

func (c *Cache) loaderOf(j *job) Loader {
	switch {
	case j.call.mode == Get:
		return j.call.loader
	case c.loaderIsBatch(j):
		return c.config.BatchLoader
	default:
		return c.config.Loader
	}
}

// loaderIsBatch reports whether j uses the Cache's BatchLoader.
func (c *Cache) loaderIsBatch(j *job) bool {
	return j.call.mode == Load && (len(j.flights) > 1 || c.config.Loader == nil)
}
