package cache

import (
	"context"
	"slices"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/flight"
)

const (
	// nestedWait is how long a read inside a loader waits for another's load. Two
	// loaders that read each other's keys would otherwise wait for ever.
	nestedWait = time.Second

	// hangCheckEvery is how often a waiter asks whether its flight hangs.
	hangCheckEvery = flight.FirstPause / 4
)

type (
	keyFlight = flight.Flight[work, result]
	seat      = flight.Seat[work, result]
)

// work is what a flight knows of its key.
type work struct {
	item  Item   // a copy of its leader's
	lease *lease // nil if it loads without one
	link  func(context.Context) context.Context
}

// A result is how a flight ends.
type result struct {
	answer  Answer
	cleared uint64 // the Cache's marker, before the answer was loaded or read

	// leaseFailed is set, in place of an answer, if another process's load ended
	// with no value or took too long.
	leaseFailed bool
}

// board seats each item on a flight.
func (c *Cache) board(r *Read, items []*Item) []seat {
	seats := make([]seat, len(items))
	for i, it := range items {
		it.alone = it.alone || r.call.scope.loads(c, it.Query.Name)
		caller := flight.Caller{
			Start:    r.start,
			Lease:    it.seen.leaseSeen(),
			SeenAt:   it.seen.at,
			Storable: it.seen.state.Storable(),
			Nested:   r.call.scope != nil,
		}
		if it.alone {
			seats[i] = c.flights.BoardAlone(it.Query.Name, caller)
		} else {
			seats[i] = c.flights.Board(it.Query.Name, caller, it.flight)
		}
		it.flight, it.joined = seats[i].Flight, !seats[i].Leads
	}
	return seats
}

// lead starts the flights that are new. Those whose key another process has leased
// are polled in the background, so that a batch loads its own keys while it waits
// for others'.
func (c *Cache) lead(ctx context.Context, r *Read, items []*Item, seats []seat) {
	var toLoad, toPoll []*keyFlight
	for i, it := range items {
		if !seats[i].Leads {
			continue
		}
		if it.seen.state == entry.Leased && (it.alone || it.unawaited) {
			it.seen.state = entry.Held
		}
		f := seats[i].Flight
		f.Work.item = Item{Query: it.Query, seen: it.seen}
		if it.seen.state == entry.Leased {
			toPoll = append(toPoll, f)
		} else {
			toLoad = append(toLoad, f)
		}
	}
	if toPoll != nil && !c.tasks.Go(func() { c.poll(toPoll) }) {
		c.flights.Land(toPoll...)
	}
	if toLoad != nil {
		c.dispatch(ctx, r, toLoad, missing).answer(items, seats)
	}
}

// await waits for the flights of items, and returns those that are still unanswered.
func (c *Cache) await(ctx context.Context, r *Read, items []*Item, seats []seat) []*Item {
	c.wait(ctx, r, items, seats)
	gaveUp := ctx.Err() != nil // the timeout of a client or a proxy arrives as a cancellation
	c.flights.Leave(seats, gaveUp, func(i int, end *result) {
		switch it := items[i]; {
		case it.answered:
		case end.leaseFailed:
			// With a failing loader, the last of N processes would wait N load times.
			it.unawaited = true
		case end.cleared < it.seen.cleared: // a Clear has overtaken it, and left its lease alone
		case seats[i].Leads && end.answer.Value != nil:
			it.Answer, it.answered = end.answer, true
		case end.answer.private:
			it.alone = true
		default:
			it.Answer, it.answered = end.answer, true
			it.Answer.Value = nil // it is the leader's; this caller decodes its own
		}
	})
	return slices.DeleteFunc(items, func(it *Item) bool { return it.answered })
}

// wait returns when each item is answered, its flight has landed or it has waited
// long enough; or when the read must end.
func (c *Cache) wait(ctx context.Context, r *Read, items []*Item, seats []seat) {
	var nextCheck time.Time
	for i := 0; i < len(items); {
		it, f := items[i], seats[i].Flight
		if it.answered || isClosed(f.Done()) {
			i++
			continue
		}
		if !time.Now().Before(nextCheck) {
			if r.waitingSince.IsZero() {
				r.waitingSince = time.Now()
			}
			c.retryHung(ctx, r, items, seats)
			nextCheck = time.Now().Add(hangCheckEvery)
			continue
		}
		ownLoad := seats[i].Leads && it.seen.state != entry.Leased
		if r.call.scope != nil && !ownLoad && time.Since(r.waitingSince) >= nestedWait {
			it.alone = true
			i++
			continue
		}

		select {
		case <-f.Done():
		case <-time.After(time.Until(nextCheck)):
		case <-ctx.Done():
			return
		case <-c.Lifetime().Done():
			return
		}
	}
}

// retryHung loads again the keys for which another caller has waited in vain.
func (c *Cache) retryHung(ctx context.Context, r *Read, items []*Item, seats []seat) {
	var flights []*keyFlight
	for i, it := range items {
		if !it.answered {
			flights = append(flights, seats[i].Flight)
		}
	}
	if c.Usable(ctx) == nil {
		c.dispatch(ctx, r, flights, retrying).answer(items, seats)
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
