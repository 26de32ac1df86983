package cache

import (
	"context"
	"slices"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

// A flight gets one answer for one key, for all the callers that may share it.
type flight struct {
	Item // the job's own
	job  *job
	done chan struct{}

	awaited      uint64 // another's lease that it waits for
	awaitedUntil entry.Millis
	lease        *lease

	// These are guarded by the Cache's mutex.
	begun    uint64 // the clock when the load, or the read that answered, began
	token    uint64 // of the lease under which the answer is loaded
	answer   Answer
	answered bool // it may be so before done, while the fill is on its way
}

// freshFor reports whether a caller may have f's answer. Sharing by key alone
// would break Fresh:
//
//  1. f begins to load, and reads the old row.
//  2. Another process changes the row and deletes the key.
//  3. A caller arrives here, joins f, and gets the old row.
//
// So f must have begun after the caller did, or else the caller must have seen
// f's lease still in force, which a delete would have removed, and have come
// before the answer's deadline.
func (f *flight) freshFor(r *Read, it *Item) bool {
	return f.begun > r.start || f.token != 0 && f.token == it.leaseSeen() && (f.answer.deadline == 0 || r.at < f.answer.deadline)
}

// Load answers the items that did not hit, and starts to refresh those that are
// due. It returns when all are answered or have ctx's error.
func (c *Cache) Load(ctx context.Context, scope *Scope, r *Read, load Loader) {
	r.at = entry.Now()
	var wanted, aging []*Item
	for i := range r.Items {
		if it := &r.Items[i]; !it.Hit() {
			wanted = append(wanted, it)
		} else if it.state == due {
			aging = append(aging, it)
		}
	}
	if scope.InWrite() {
		c.loadInWrite(ctx, wanted, load)
		return
	}
	if len(aging) > 0 {
		c.board(c.newJob(ctx, load, refreshing), r, aging)
	}
	mode := shared
	if scope.inLoader() {
		mode = nested
	}
	for len(wanted) > 0 {
		wanted = c.await(ctx, r, wanted, c.board(c.newJob(ctx, load, mode), r, wanted))
	}
}

// board returns a flight for each item. Those that are new belong to j, which
// it starts.
func (c *Cache) board(j *job, r *Read, items []*Item) []*flight {
	boarded := make([]*flight, len(items))
	var own []*flight
	c.mu.Lock()
	flights := c.flights
	if j.mode == nested {
		flights = map[string]*flight{} // it must never wait for another's load
	}
	for i, it := range items {
		f := flights[it.Key]
		if f == nil || j.mode != refreshing && !f.freshFor(r, it) && (f.begun != 0 || f.job.isDeserted()) {
			f = &flight{Item: *it, job: j, done: make(chan struct{})}
			flights[it.Key], own = f, append(own, f)
		}
		if boarded[i] = f; j.mode != refreshing {
			f.job.waiters++
		}
	}
	c.mu.Unlock()
	j.spawn(own, j.work)
	return boarded
}

// await returns the items whose flights ended without an answer for them.
func (c *Cache) await(ctx context.Context, r *Read, items []*Item, flights []*flight) (again []*Item) {
	left := slices.ContainsFunc(flights, func(f *flight) bool {
		select {
		case <-f.done:
			return false
		case <-ctx.Done():
			return true
		}
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, f := range flights {
		switch it := items[i]; {
		case f.answered && f.freshFor(r, it):
			it.Answer = f.answer
		case left:
			it.Err = ctx.Err()
		case c.Tasks.Context().Err() != nil:
			it.Err = keyspace.ErrClosed
		default:
			again = append(again, it)
		}
		if f.job.waiters--; left && f.job.waiters == 0 && !f.job.isDeserted() {
			close(f.job.deserted)
		}
	}
	return again
}

// begin marks the start of a load.
func (c *Cache) begin(flights []*flight) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.clock.Add(1)
	for _, f := range flights {
		if f.begun = now; f.lease != nil {
			f.token = f.lease.Token
		} else if f.job.mode == shared {
			c.unfenced[f.Key] = f
		}
	}
}

// offer makes the flights' answers available to callers that leave early.
func (c *Cache) offer(flights []*flight) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range flights {
		f.answer, f.answered = f.Answer, true
	}
}

// land ends flights. The callers of one that was never offered try again.
func (c *Cache) land(flights []*flight) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range flights {
		if c.flights[f.Key] == f {
			delete(c.flights, f.Key)
		}
		if c.unfenced[f.Key] == f {
			delete(c.unfenced, f.Key)
		}
		f.answer = f.Answer
		close(f.done)
	}
}
