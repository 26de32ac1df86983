package outbox

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/bestby-go/bestby/internal/task"
)

const (
	longestPause = 5 * time.Second
	pausePerRead = 4 // so a slow read takes at most a fifth of a connection's time
)

// pass is one walk through the table, a page at a time. It takes no lock, so a
// process that stops delays no other. It always starts from the lowest id,
// because ids commit out of order.
type pass struct {
	box           *Outbox
	firstReadTook time.Duration
	took          time.Duration
	unknown       uint64 // rows that belong to no rule of this process
	failure       error  // the first one
}

func (p *pass) run(ctx context.Context) error {
	began := time.Now()
	err := p.walk(ctx)
	p.took, p.failure = time.Since(began), cmp.Or(err, p.failure)
	switch {
	case p.failure == nil:
		p.box.report.completed(began, p.unknown)
	case ctx.Err() != nil:
		return ctx.Err()
	default:
		p.box.report.count(func(s *Stats) { s.Errors++ })
	}
	return p.failure
}

// walk delivers page after page, and returns an error only if it cannot read on. It goes on
// after a failed invalidation for two reasons. The other rows may be for a server that is
// up. And a Cache bypasses a key's old entry only once it has been asked to delete that key.
func (p *pass) walk(ctx context.Context) error {
	began := time.Now()
	page, err := p.box.readPage(ctx, 0)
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
	for {
		delivered := p.deliver(ctx, page)
		anotherWasFirst := p.remove(ctx, delivered)
		if len(page) < pageSize || page[pageSize-1].id >= lastID {
			return nil
		}
		if anotherWasFirst { // let the other process get on, instead of repeating its work
			if !task.Sleep(ctx, min(p.box.every, defaultEvery)) {
				return ctx.Err()
			}
		}
		if page, err = p.box.readPage(ctx, page[pageSize-1].id); err != nil {
			return err
		}
	}
}

// pause is how long Run waits after this pass.
func (p *pass) pause() time.Duration {
	// Even an empty table is slow to read while an old transaction keeps its deleted rows.
	pause := pausePerRead * p.firstReadTook
	if p.failure != nil || p.unknown > 0 {
		pause = max(pause, p.took) // the next pass reads the same rows again
	}
	return max(p.box.every, min(pause, longestPause))
}

// deliver invalidates the keys of a page, and returns the ids that can be deleted.
func (p *pass) deliver(ctx context.Context, page []row) (done []int64) {
	// With the context of an aside.Write, Delete returns nil even if it did not land.
	// So the rules get a context that ends with ctx, but has none of its values.
	withoutValues, cancel := context.WithCancel(context.Background())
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
	var readable []int64
	for _, r := range rows {
		if err := keys.add(r.keyColumns); err != nil {
			report.count(func(s *Stats) { s.Unreadable++ })
			report.warn(warning{message: "bestby: the outbox drops a row that makes no key", rule: rule.name}, "error", err)
			done = append(done, r.id)
			continue
		}
		readable = append(readable, r.id)
	}
	if err := keys.invalidateAll(ctx); err != nil {
		p.failure = cmp.Or(p.failure, fmt.Errorf("rule %q: %w", rule.name, err))
		return done
	}
	report.count(func(s *Stats) { s.Delivered += uint64(len(readable)) })
	return append(done, readable...)
}

// remove deletes rows, and reports whether another process had deleted them all.
func (p *pass) remove(ctx context.Context, ids []int64) (anotherWasFirst bool) {
	if len(ids) == 0 {
		return false
	}
	result, err := p.box.deleteRows(ctx, ids)
	if err != nil {
		p.failure = cmp.Or(p.failure, err)
		return false
	}
	removed, err := result.RowsAffected()
	return err == nil && removed == 0
}
