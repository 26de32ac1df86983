package cache

import (
	"context"
	"slices"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
)

// A caller of Get refreshes only if it has this much time left, and this many times
// what a slow load takes. A query that is cut short can cost it its connection.
const (
	minRefreshRoom  = 100 * time.Millisecond
	refreshRoomRate = 3
)

// refreshDue reloads the hits that are near their deadline.
func (c *Cache) refreshDue(ctx context.Context, r *Read) {
	var due []*Item
	for i := range r.Items {
		if it := &r.Items[i]; it.seen.state == entry.Due {
			due = append(due, it)
		}
	}
	for batch := range slices.Chunk(due, c.maxBatch()) {
		if c.Usable(ctx) == nil && (r.call.mode == Load || c.leavesRoom(ctx)) {
			c.refresh(ctx, r, batch)
		}
	}
}

func (c *Cache) refresh(ctx context.Context, r *Read, due []*Item) {
	var flights []*keyFlight
	items := map[*keyFlight]*Item{}
	for _, it := range due {
		if f := c.flights.Launch(it.Query.Name); f != nil {
			f.Work.item = Item{Query: it.Query, seen: it.seen}
			flights, items[f] = append(flights, f), it
		}
	}
	if flights == nil {
		return
	}
	j := c.dispatch(ctx, r, flights, refreshing)
	if j == nil {
		return
	}
	for i, a := range j.answers {
		// After a failure the caller keeps the cached value, if that is still on time.
		if it := items[j.flights[i]]; a.Err == nil || entry.Now() >= it.seen.cell.Deadline {
			it.Answer = a
		}
	}
}

func (c *Cache) leavesRoom(ctx context.Context) bool {
	deadline, bounded := ctx.Deadline()
	return !bounded || time.Until(deadline) >= max(minRefreshRoom, refreshRoomRate*time.Duration(c.loadTime.Load()))
}

// noteLoadTime forgets a slow load gradually. It is an estimate, so a lost update
// does no harm.
func (c *Cache) noteLoadTime(took time.Duration) {
	c.loadTime.Store(max(int64(took), c.loadTime.Load()/8*7))
}
