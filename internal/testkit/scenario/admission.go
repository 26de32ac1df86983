package scenario

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
)

func admission() []Scenario {
	return slices.Concat(
		throughBoth("twice too many misses still use the capacity", func(r *Run) { overload(r, r.open()) }),
		throughBoth("twice too many misses still use the capacity with the server down", func(r *Run) {
			b, fail, _ := r.Site.OpenBreakable()
			fail()
			overload(r, b)
		}),
		throughBoth("loaders that ignore their context keep their slots", deafLoaders),
		throughBoth("a read that gets no slot gets ErrOverloaded", noSlot),
		throughBoth("the newest waiter gets the next slot", newestFirst),
		throughBoth("no worker of a pool starves", workerPool),
		through(Load, "a load that nobody waits for gives up its slot", desertedLoad),
	)
}

func overload(r *Run, b backend.Backend) {
	const slots = 8
	db := database{takes: 100 * time.Millisecond}
	c := r.readerOn(b, options{Loader: db.load, MaxLoads: slots})
	callers := traffic{every: db.takes / slots / 2, lasts: sized(r, 300*time.Millisecond, 10*time.Second), patience: time.Second, key: strconv.Itoa}

	// Any queue does well while it fills and while it drains, so those callers do not count.
	from, to := callers.lasts*3/10, callers.lasts*9/10
	failures := slices.DeleteFunc(callers.failures(r, c.read), func(at time.Duration) bool { return at < from || at >= to })
	arrived := int((to - from) / callers.every)
	atLeast(r, "successes, in percent of the capacity", 100*(arrived-len(failures))/(arrived/2), 80)
	c.wantRow(r.Context(), "afterwards", "afterwards")
}

func deafLoaders(r *Run) {
	var running atomic.Int64
	var most peak
	release := make(chan struct{})
	c := r.newReader(options{MaxLoads: 2, LoadTimeout: sized(r, 200*time.Millisecond, 20*time.Millisecond), Loader: func(_ context.Context, key string) (string, error) {
		most.show(int(running.Add(1)))
		defer running.Add(-1)
		<-release
		return key, nil
	}})
	callers := traffic{every: 10 * time.Millisecond, lasts: 400 * time.Millisecond, patience: 50 * time.Millisecond, key: strconv.Itoa}
	time.AfterFunc(callers.lasts+100*time.Millisecond, func() { close(release) })
	callers.failures(r, c.read)
	<-release
	if atLeast(r, "loaders at once", most.get(), 2); most.get() > 2 {
		r.Errorf("got %d loaders at once, want at most 2", most.get())
	}
}

// occupied returns a Cache whose only slot is taken until free is called.
func occupied(r *Run, o options) (c *reader, free func()) {
	entered, release, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	enter, load := sync.OnceFunc(func() { close(entered) }), o.Loader
	o.MaxLoads, o.Loader = 1, func(ctx context.Context, key string) (string, error) {
		if key != "occupant" {
			return load(ctx, key)
		}
		enter()
		<-release
		return key, nil
	}
	c = r.newReader(o)
	go func() {
		defer close(done)
		_, _ = c.read(r.Context(), "occupant") // it may outlast LoadTimeout
	}()
	<-entered
	return c, func() {
		close(release)
		<-done
	}
}

func noSlot(r *Run) {
	const timeout = time.Second
	var db database
	c, free := occupied(r, options{Loader: db.load, LoadTimeout: timeout})
	waited := timed(func() {
		_, err := c.read(r.Context(), "a")
		r.is(err, aside.ErrOverloaded)
	})
	atLeast(r, "the wait", waited, timeout)
	atMost(r, "the wait", waited, timeout*11/10)
	equal(r, "queries", db.queries.Load(), 0)
	free()
	c.awaitCached("a")
}

func newestFirst(r *Run) {
	keys := numbered(5)
	loaded := make(chan string, len(keys))
	c, free := occupied(r, options{Loader: func(_ context.Context, key string) (string, error) {
		loaded <- key
		return key, nil
	}})
	var all sync.WaitGroup
	for _, key := range keys {
		all.Go(func() { c.wantRow(r.Context(), key, key) })
		time.Sleep(50 * time.Millisecond)
	}
	free()
	all.Wait()
	var order []string
	for range len(loaded) {
		order = append(order, <-loaded)
	}
	if r.Log("the order of loads:", order); r.Timed {
		equal(r, "the order of loads", strings.Join(order, " "), "4 3 2 1 0")
	}
}

// workerPool has more workers than slots, so a worker's next key is always the newest.
func workerPool(r *Run) {
	db := database{takes: 10 * time.Millisecond}
	c := r.newReader(options{Loader: db.load, MaxLoads: 4, LoadTimeout: time.Second})
	end := time.Now().Add(sized(r, 100*time.Millisecond, 3*time.Second))
	var next, failures atomic.Int64
	together(32, func(int) {
		for time.Now().Before(end) {
			if _, err := c.read(r.Context(), strconv.FormatInt(next.Add(1), 10)); err != nil {
				failures.Add(1)
			}
		}
	})
	atMost(r, "failed reads", failures.Load(), 0)
}

func desertedLoad(r *Run) {
	ctx, leave := context.WithCancel(r.Context())
	defer leave()
	c := r.newReader(options{MaxLoads: 1, LoadTimeout: time.Minute, Loader: func(ctx context.Context, key string) (string, error) {
		if key == "deserted" {
			leave()
			return hang(ctx)
		}
		return key, nil
	}})
	_, err := c.read(ctx, "deserted")
	r.is(err, context.Canceled)
	atMost(r, "the next read took", timed(func() { c.wantRow(r.Context(), "a", "a") }), 1100*time.Millisecond)
}
