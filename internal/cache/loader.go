package cache

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/ttl"
)

// closeGrace is how long Close waits for a loader to heed its context.
const closeGrace = 250 * time.Millisecond

// Loader loads the items with these indexes, and returns a result for each.
type Loader func(ctx context.Context, indexes []int) ([]Loaded, error)

// Loaded is what a Loader found for one key.
type Loaded struct {
	Payload []byte
	Policy  ttl.Policy // zero if it must not be stored
	Absent  bool
	Err     error
}

type result struct {
	loaded []Loaded
	err    error
}

// A call is one run of a Loader, in a goroutine of its own: it may hang, panic
// or exit.
type call struct {
	ctx    context.Context
	result chan result
	end    func(result) []Loaded
}

func (c *Cache) startCall(ctx context.Context, load Loader, n int, item func(int) *Item) call {
	scope, indexes := &Scope{group: c.group, keys: make([]string, n)}, make([]int, n)
	for i := range n {
		scope.keys[i], indexes[i] = item(i).Key, item(i).Index
	}
	ctx, observed := c.Report.StartLoad(scope.enter(ctx), n)
	ctx, cancel := context.WithTimeout(ctx, c.LoadTimeout)
	results := make(chan result, 1)
	go guard(results, func() ([]Loaded, error) { return load(ctx, indexes) })

	return call{ctx, results, func(r result) []Loaded {
		cancel()
		scope.ended.Store(true)
		observed(r.err)
		if r.err != nil {
			return slices.Repeat([]Loaded{{Err: r.err}}, n)
		}
		return r.loaded
	}}
}

func guard(results chan<- result, load func() ([]Loaded, error)) {
	growStack()
	var r result
	returned := false
	defer func() {
		if cause := recover(); cause != nil {
			r.err = fmt.Errorf("bestby: the loader panicked: %v\n\n%s", cause, debug.Stack())
		} else if !returned {
			r.err = fmt.Errorf("bestby: the loader called runtime.Goexit\n\n%s", debug.Stack())
		}
		results <- r
	}()
	r.loaded, r.err = load()
	returned = true
}

// supervise calls the loader, and renews the leases until it ends or times out.
func (j *job) supervise(flights []*flight) []Loaded {
	call := j.startCall(context.WithoutCancel(j.ctx), j.load, len(flights), func(i int) *Item { return &flights[i].Item })
	renewal := time.NewTicker(renewEvery)
	defer renewal.Stop()
	for {
		select {
		case r := <-call.result:
			return call.end(r)
		case <-renewal.C:
			j.renewLeases(flights)
		case <-call.ctx.Done():
			return call.end(result{err: fmt.Errorf("bestby: the load took longer than %v: %w", j.LoadTimeout, call.ctx.Err())})
		case <-j.Tasks.Context().Done():
			loaded := call.end(result{err: keyspace.ErrClosed})
			select {
			case <-call.result:
			case <-time.After(closeGrace):
			}
			return loaded
		}
	}
}

// loadInWrite shares and stores nothing, since the loader may see uncommitted
// rows. It never leaves the loader behind, which may be using the transaction.
func (c *Cache) loadInWrite(ctx context.Context, items []*Item, load Loader) {
	call := c.startCall(ctx, load, len(items), func(i int) *Item { return items[i] })
	for i, l := range call.end(<-call.result) {
		items[i].Answer = Answer{Payload: l.Payload, Absent: l.Absent, Err: l.Err}
	}
}

// growStack makes a new goroutine's stack grow once, while that is cheap. Growing
// it step by step, deep in a codec, costs a tenth of a miss.
//
//go:noinline
func growStack() {
	var room [5 << 10]byte
	runtime.KeepAlive(&room)
}
