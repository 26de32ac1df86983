package sim

import (
	"context"
	"errors"
	"time"

	"github.com/bestby-go/bestby/aside"
)

var errTransaction = errors.New("the transaction failed")

// A change is a write that is being made.
type change struct {
	process    *process
	item       item
	record     *write
	cache      *aside.Cache[int, row]
	invalidate func(context.Context) error
}

// write changes a row, or all rows with its tag. Then it reads the row back.
func (p *process) write(it item) {
	if p.isDead() {
		return
	}
	d, s := p.world.dice, p.world.scenario
	c := change{
		process: p,
		item:    it,
		record:  &write{versions: map[item]int{it: 0}, committed: never, reported: never, landed: never},
		cache:   p.caches[it.table],
	}
	method := "Delete"
	c.invalidate = func(ctx context.Context) error { return c.cache.Delete(ctx, it.id) }
	switch {
	case s.ClearRate > 0 && d.chance(s.ClearRate):
		method, c.invalidate = "Clear", c.cache.Clear
		for id := range s.Rows {
			c.record.versions[item{it.table, id}] = 0
		}
	case s.Tables[it.table].TagsFor && d.chance(s.TagRate):
		method, c.record.shownTag = "DeleteTag", shownTag(it, p.world.database.versionAt(it, c.now()))
		c.invalidate = func(ctx context.Context) error { return c.cache.DeleteTag(ctx, c.record.shownTag) }
	case s.Tags > 0 && d.chance(s.TagRate):
		method, c.cache = "DeleteTag", pick(d, p.caches...)
		c.invalidate = func(ctx context.Context) error { return c.cache.DeleteTag(ctx, s.tagOf(it.id)) }
		for _, other := range s.items() {
			if s.tagOf(other.id) == s.tagOf(it.id) {
				c.record.versions[other] = 0
			}
		}
	}

	ctx, call, end := p.begin(p.life, method)
	defer end()
	c.record.call = call
	p.world.history.writes.add(c.record)
	if !c.record.isClear() && d.chance(s.TransactionRate) { // Clear places no hold
		call.method += " in Write"
		c.transact(ctx)
	} else {
		c.commitThenInvalidate(ctx)
	}
	p.readAside(it)
	p.readBuiltFrom(it)
}

func (w *write) isClear() bool { return w.method == "Clear" }

func (c change) now() moment { return c.process.world.history.now() }

func (c change) commit() {
	c.record.committed = c.now()
	for it := range c.record.versions {
		c.record.versions[it] = c.process.world.database.commit(it, c.now())
	}
}

func (c change) commitThenInvalidate(ctx context.Context) {
	c.commit()
	switch err := c.invalidate(ctx); {
	case c.process.isDead():
	case err == nil:
		c.record.reported, c.record.landed = c.now(), c.now()
	case errors.Is(err, aside.ErrPending) && c.record.isClear():
		c.record.reported = c.now() // nothing tells when the others will see it
	case errors.Is(err, aside.ErrPending):
		c.awaitLanding()
	default:
		c.record.err = err
	}
}

// awaitLanding is for an invalidation that may be owed. Flush tells when it has landed.
func (c change) awaitLanding() {
	c.record.reported = min(c.record.reported, c.now())
	c.process.world.actors.Go(func() {
		ctx, cancel := context.WithTimeout(c.process.life, patience)
		defer cancel()
		switch err := c.cache.Flush(ctx); {
		case c.process.isDead():
		case err == nil:
			c.record.landed, c.record.flushed = min(c.record.landed, c.now()), c.now()
			c.process.readAside(c.item)
		default:
			c.record.err = err
		}
	})
}

// transact invalidates before the commit, inside aside.Write. The transaction ends in any way that one can.
func (c change) transact(ctx context.Context) {
	p, w := c.process, c.process.world
	ending := pick(w.dice, w.scenario.Endings...)
	held := false
	err := aside.Write(ctx, func(ctx context.Context) error {
		if err := c.invalidate(ctx); err != nil && !p.isDead() {
			c.record.err = err
		}
		held = c.cache.Stats().Owed == 0 && !p.isDead()
		if w.dice.chance(0.3) {
			p.read(context.WithValue(context.WithoutCancel(ctx), inWriteKey{}, true), c.item)
		}
		time.Sleep(w.dice.upTo(w.scenario.QueryTime))
		if w.dice.chance(w.scenario.LongWriteRate) {
			time.Sleep(holdTime + time.Second)
		}
		switch {
		case ending == "roll back":
			return aside.RolledBack(errTransaction)
		case p.isDead(), ending == "fail", ending == "commit late":
			return errTransaction
		}
		c.commitUnderHold(held)
		if ending == "die" && w.scenario.Deaths {
			p.die()
		}
		w.anyProcess().readAside(c.item) // nothing but the hold protects this read
		time.Sleep(w.dice.upTo(4 * latency))
		return nil
	})
	left := ctx.Err() != nil // a hold that its caller did not wait for may land after the release
	c.record.lingers = ending == "fail" || ending == "commit late" || p.isDead() || left || c.cache.Stats().Owed > 0
	switch {
	case p.isDead():
	case err == nil:
		c.awaitLanding()
	case !errors.Is(err, errTransaction):
		c.record.err = err
	case ending == "commit late": // the client gave up, but the database did not
		time.Sleep(w.dice.upTo(time.Second))
		c.commitUnderHold(held)
	}
}

// commitUnderHold notes that the hold protects the commit, within the limits of Crash-safe.
func (c change) commitUnderHold(placed bool) {
	c.commit()
	w, sinceHold := c.process.world, span{c.record.began, c.now()}
	young := sinceHold.ended-sinceHold.began < holdTime-time.Second
	if placed && !w.history.restarted(sinceHold) && (young || !w.history.troubled(c.process.id, sinceHold)) {
		c.record.reported, c.record.landed, c.record.held = c.now(), c.now(), true
	}
}
