package outbox

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/bestby-go/bestby/internal/invalidate"
	"github.com/bestby-go/bestby/internal/task"
)

// sampleSize is how many undelivered rows a process remembers.
const sampleSize = 64

// pass is one walk through the table, a page at a time. It takes no lock, so a
// process that stops delays no other. A complete pass starts from the lowest id,
// because ids commit out of order.
type pass struct {
	box   *Outbox
	after int64 // it skips the rows up to this id; 0 for a complete pass

	highest       int64 // the greatest id that it has read
	firstReadTook time.Duration
	took          time.Duration
	unknown       uint64    // rows that belong to no rule of this process
	stuck         stuckRows // those that it could not deliver or remove
	failure       error     // the first one
}

// stuckRows counts rows, and keeps a random sample of those that were not delivered.
type stuckRows struct {
	count  int
	sample []row
}

func (s *stuckRows) add(r row) {
	s.count++
	if len(s.sample) < sampleSize {
		s.sample = append(s.sample, r)
	} else if i := rand.N(s.count); i < sampleSize {
		s.sample[i] = r
	}
}

// run returns the first failure, if there was one.
func (p *pass) run(ctx context.Context) error {
	began := time.Now()
	err := p.walk(ctx)
	p.took, p.failure = time.Since(began), cmp.Or(err, p.failure)
	switch {
	case p.failure != nil && ctx.Err() != nil:
		return ctx.Err()
	case p.failure != nil:
		p.box.report.count(func(s *Stats) { s.Errors++ })
	}
	return p.failure
}

// walk delivers page after page, and returns an error only if it cannot read on. It goes on
// after a failed invalidation for two reasons. The other rows may be for a server that is
// up. And a Cache bypasses a key's old entry only once it has been asked to delete that key.
func (p *pass) walk(ctx context.Context) error {
	began := time.Now()
	page, err := p.box.readPage(ctx, p.after)
	p.firstReadTook = time.Since(began)
	if err != nil {
		return err
	}
	var lastID int64 // the pass stops here, or busy writers could keep it going for ever
	if len(page) == pageSize {
		if lastID, err = p.box.highestID(ctx); err != nil {
			return err
		}
	}
	for len(page) > 0 {
		p.highest = page[len(page)-1].id
		anotherWasFirst := p.remove(ctx, p.deliver(ctx, page))
		if len(page) < pageSize || p.highest >= lastID {
			break
		}
		if anotherWasFirst { // let the other process get on, instead of repeating its work
			if !task.Sleep(ctx, min(p.box.every, defaultEvery)) {
				return ctx.Err()
			}
		}
		if page, err = p.box.readPage(ctx, p.highest); err != nil {
			return err
		}
	}
	return nil
}

// deliver invalidates the keys of a page, and returns the ids that can be deleted.
func (p *pass) deliver(ctx context.Context, page []row) (done []int64) {
	// With the context of an aside.Write, Delete returns nil even if it did not land.
	// So the rules get a context that ends with ctx, but has none of its values.
	withoutValues, cancel := context.WithCancel(invalidate.CallerRetries(context.Background()))
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()

	byRule := map[string][]row{}
	for _, r := range page {
		byRule[r.rule] = append(byRule[r.rule], r)
	}
	for _, rule := range p.box.rules {
		done = append(done, p.deliverRule(withoutValues, rule, byRule[rule.name])...)
		delete(byRule, rule.name)
	}
	for name, rows := range byRule {
		p.unknown += uint64(len(rows))
		p.box.report.warn(warning{
			message: "bestby: the outbox leaves the rows of an unknown rule to a process that has it; if none does, drop its triggers and rows",
			rule:    name,
		})
	}
	return done
}

func (p *pass) deliverRule(ctx context.Context, rule Rule, rows []row) (done []int64) {
	report, keys := p.box.report, rule.newBatch()
	var readable []row
	for _, r := range rows {
		if err := keys.add(r); err != nil {
			report.count(func(s *Stats) { s.Unreadable++ })
			report.warn(warning{message: "bestby: the outbox drops a row that makes no key", rule: rule.name}, "error", err)
			done = append(done, r.id)
			continue
		}
		readable = append(readable, r)
	}
	failed, err := keys.invalidateAll(ctx)
	if err != nil {
		p.failure = cmp.Or(p.failure, fmt.Errorf("rule %q: %w", rule.name, err))
	}
	for _, r := range readable {
		if failed[r.id] {
			p.stuck.add(r)
		} else {
			done = append(done, r.id)
		}
	}
	report.count(func(s *Stats) { s.Delivered += uint64(len(readable) - len(failed)) })
	return done
}

// remove deletes rows, and reports whether another process had deleted them all.
func (p *pass) remove(ctx context.Context, ids []int64) (anotherWasFirst bool) {
	if len(ids) == 0 {
		return false
	}
	result, err := p.box.deleteRows(ctx, ids)
	if err != nil {
		p.failure = cmp.Or(p.failure, err)
		p.stuck.count += len(ids)
		return false
	}
	removed, err := result.RowsAffected()
	return err == nil && removed == 0
}
