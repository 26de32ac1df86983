package cache

import (
	"slices"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/flight"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/task"
)

// A waiter polls at a fraction of the time that it has waited, so it wakes
// soon after a quick load and asks rarely during a slow one.
const (
	pollFraction = 16
	minPoll      = time.Millisecond
	maxPoll      = 250 * time.Millisecond
)

// poll waits for keys that another process has leased, on behalf of all the
// callers in this one.
func (c *Cache) poll(flights []*keyFlight) {
	ctx, since := c.tasks.Context(), time.Now()
	var batch keyspace.Batch
	for task.Sleep(ctx, max(minPoll, min(time.Since(since)/pollFraction, maxPoll))) {
		if flights = c.flights.LandDeserted(flights); len(flights) == 0 {
			return
		}
		items := make([]*Item, len(flights))
		for i, f := range flights {
			items[i] = &Item{Query: f.Work.item.Query}
		}
		// The clock comes first. A caller that arrives during the read may have come
		// after a delete that the read does not show.
		asOf := c.flights.Tick()
		c.observe(ctx, &batch, items)

		overdue := time.Since(since) > c.config.LoadTimeout+leaseTime
		for i, f := range flights {
			if c.endWait(f, &items[i].seen, asOf, overdue) {
				c.flights.Land(f)
				flights[i] = nil
			}
		}
		if flights = slices.DeleteFunc(flights, func(f *keyFlight) bool { return f == nil }); len(flights) == 0 {
			return
		}
	}
	c.flights.Land(flights...)
}

// endWait reports whether what a poll saw ends f's wait, and offers the result if
// there is one.
func (c *Cache) endWait(f *keyFlight, seen *view, asOf uint64, overdue bool) bool {
	awaited := f.Work.item.seen.lease()
	proof := flight.Proof{Began: asOf}
	switch {
	case seen.state.Fresh():
		if seen.cell.Kind != entry.Lease { // a fill keeps its lease's token
			proof.Lease, proof.Deadline = seen.cell.Token, seen.cell.Deadline.Time()
		}
		if seen.cell.Kind == entry.Absent || c.decodes(seen.cell.Payload) {
			c.flights.Offer(f, result{answer: seen.answer(), cleared: seen.cleared}, proof)
		}
	case seen.leaseSeen() == awaited.Token && !overdue:
		awaited.LeaseUntil = seen.lease().LeaseUntil
		return false
	case awaited.Shape != seen.shape && !overdue: // that load was another version's
	case entry.Now() < awaited.LeaseUntil: // a holder that died says nothing of the loader
		c.flights.Offer(f, result{leaseFailed: true}, proof)
	}
	return true
}
