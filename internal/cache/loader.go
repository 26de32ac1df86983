package cache

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/report"
	"github.com/bestby-go/bestby/ttl"
)

var errGoexit = errors.New("bestby: the loader called runtime.Goexit")

// Loader is a user's function, for distinct keys.
type Loader interface {
	Load(ctx context.Context, keys []any) (Rows, error)
}

// Rows is what a Loader found.
type Rows struct {
	Values  []any // for each key a *V, or nil if it is absent
	Unasked int   // rows that it returned under other keys
}

// loaded is one key's part of a load.
type loaded struct {
	answer Answer
	policy ttl.Policy // zero if it must not be stored
}

// An ending is how a call of a loader ended.
type ending struct {
	loaded    []loaded // unless err is set
	err       error
	cancelled bool // err says nothing of the database, so waiters should not get it
}

// load calls j's loader, and concludes j however that ends.
func (c *Cache) load(caller context.Context, j *job) {
	scope := &scope{outer: j.call.scope, cache: c, flights: j.flights}
	ctx := scope.enter(caller)
	for _, f := range j.flights {
		if f.Work.link != nil && j.call.mode == Load {
			ctx = f.Work.link(ctx)
		}
	}
	ctx, observed := c.report.StartLoad(ctx, len(j.flights))
	j.began = time.Now()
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
	end.loaded, end.err = c.callLoader(ctx, j)
}

// supervise looks after a slow load. It keeps the leases, and gives up at
// LoadTimeout even if the loader does not.
func (c *Cache) supervise(j *job, finish func(context.Context, ending)) {
	ctx, cancel := context.WithDeadline(c.tasks.Context(), j.began.Add(c.config.LoadTimeout))
	defer cancel()
	tick := time.NewTicker(renewEvery)
	defer tick.Stop()
	for ctx.Err() == nil && !j.returned.Load() {
		if j.call.mode == Load { // those who wait now may all be in other processes
			c.detach(j.call, j.flights, retrying, 0)
		}
		c.renewLeases(ctx, j.flights)
		select {
		case <-tick.C:
		case <-ctx.Done():
		}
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
	case len(j.flights) == 1 && c.config.Loader != nil:
		return c.config.Loader
	default:
		return c.config.BatchLoader
	}
}

// callLoader runs all of the user's code that a load needs.
func (c *Cache) callLoader(ctx context.Context, j *job) ([]loaded, error) {
	keys := make([]any, len(j.flights))
	for i, f := range j.flights {
		keys[i] = f.Work.item.Query.Key
	}
	rows, err := c.loaderOf(j).Load(ctx, keys)
	switch {
	case err == nil:
	case !c.config.Negative.IsAbsent(err):
		return nil, err
	case len(keys) > 1:
		// Not wrapped: callers who share this load would take it for their own absence.
		return nil, fmt.Errorf("bestby: a loader of %d keys returned %q, which does not say for which; leave absent keys out of the map", len(keys), err.Error())
	default:
		rows = Rows{Values: []any{nil}}
	}

	results, absences := make([]loaded, len(keys)), 0
	for i, value := range rows.Values {
		if value == nil {
			results[i] = loaded{answer: Answer{Absent: true}}
			absences++
		} else {
			results[i] = c.prepare(keys[i], value)
		}
	}
	if c.matchedExactly(j, rows, absences) {
		for i := range results {
			if results[i].answer.Absent {
				results[i].policy = c.config.Policy
			}
		}
	}
	return results, nil
}

// prepare encodes a loaded value, and decodes it for the first caller, so that a miss
// returns just what a hit will.
func (c *Cache) prepare(key, value any) loaded {
	l := loaded{policy: c.config.Values.Policy(key, value)}
	l.answer.payload, l.answer.Err = c.config.Values.Encode(value)
	if !c.decode(&l.answer) {
		c.report.Count(report.Unstorable, 1)
		c.report.Warn("a value is returned uncached", l.answer.Err)
		return loaded{answer: Answer{Value: value, private: true}}
	}
	if err := ValidPolicy(l.policy); err != nil {
		c.report.Warn("TTLFor returned an invalid policy, so the value is not cached", err)
		l.policy = ttl.Policy{}
	}
	return l
}

// ValidPolicy reports a policy that a Cache cannot have.
func ValidPolicy(p ttl.Policy) error {
	if err := p.Validate(); err != nil || p.Idle() == 0 {
		return err
	}
	return errors.New("a sliding lifetime would keep a busy key old; it is for a Store")
}

// matchedExactly reports whether the keys that a batch loader left out are really
// absent. With a column that ignores case, the row for SPRING comes back as spring.
func (c *Cache) matchedExactly(j *job, rows Rows, absences int) bool {
	if rows.Unasked > 0 {
		c.report.Warn("a batch loader returned keys that it was not asked for, so its absences are not remembered",
			fmt.Errorf("%d such keys; does the column ignore case?", rows.Unasked))
		return false
	}
	if absences == 0 || absences == len(j.flights) {
		return true
	}
	// If it was asked for both spellings, the row has gone to only one of them.
	found := map[string]bool{}
	for i, f := range j.flights {
		name, isFound := strings.ToLower(f.Work.item.Query.Name), rows.Values[i] != nil
		if other, seen := found[name]; seen && other != isFound {
			return false
		}
		found[name] = isFound
	}
	return true
}
