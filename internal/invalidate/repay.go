package invalidate

import (
	"context"
	"errors"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/report"
	"github.com/bestby-go/bestby/internal/task"
)

// ignoreBreakerAfter is how many idle rounds pass before a repayment ignores the breaker.
// A server that is only too slow keeps the breaker open, yet takes writes.
const ignoreBreakerAfter = 10

// idleSample is how many debts are tried after a round that paid none. Trying a whole
// batch ten times a second would keep a core busy for as long as an outage lasts.
const idleSample = 64

// repay runs while anything is owed.
func (h *Hub) repay() {
	breaker, size, idleRounds := heedBreaker, sendBatch, 0
	for ctx := h.tasks.Context(); ctx.Err() == nil; {
		debts, serial := h.ledger.sample(size)
		if debts == nil {
			return
		}
		paid, lost := h.ledger.settle(debts, pay(ctx, debts, breaker), serial)
		for c, n := range paid {
			c.keyspace.Report.Count(report.Delivered, n)
		}
		for c, n := range lost {
			c.reportLoss(n, backend.ErrClosed)
		}
		if len(paid)+len(lost) > 0 {
			size = sendBatch
			continue
		}
		idleRounds++
		breaker, size = heedBreaker, idleSample
		if idleRounds%ignoreBreakerAfter == 0 {
			breaker, size = ignoreBreaker, sendBatch/4
		}
		task.Sleep(ctx, keyspace.RetryEvery)
	}
}

// pay sends debts. Nobody waits for it, so it can wait for late answers, and a slow
// server gets each write once.
func pay(ctx context.Context, debts []debt, breaker breakerUse) []error {
	errs := make([]error, len(debts))
	var targets []target
	var places []int
	for i, d := range debts {
		if d.late == nil || d.late.Outcome(ctx) != nil {
			targets, places = append(targets, d.target), append(places, i)
		}
	}
	for n, err := range debts[0].debtors[0].send(ctx, targets, breaker) {
		if late, ok := errors.AsType[*backend.LateError](err); ok {
			err = late.Outcome(ctx)
		}
		errs[places[n]] = err
	}
	return errs
}

// sample picks debts at random, so that one dead shard does not starve the others.
func (l *ledger) sample(size int) (debts []debt, serial uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.debts) == 0 {
		l.debts, l.repaying = map[string]debt{}, false // a map never shrinks
	}
	for _, d := range l.debts {
		debts = append(debts, d)
		if len(debts) == size {
			break
		}
	}
	return debts, l.serial
}

// settle removes the debts that were paid, or never can be.
func (l *ledger) settle(debts []debt, errs []error, serial uint64) (paid, lost map[*Client]int) {
	paid, lost = map[*Client]int{}, map[*Client]int{}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range debts {
		switch d := l.debts[debts[i].target.key]; {
		case errs[i] == nil && d.serial <= serial:
			l.repaid.Add(1)
			l.removeLocked(d, false, paid)
		case errors.Is(errs[i], backend.ErrClosed):
			l.removeLocked(d, true, lost)
		}
	}
	return paid, lost
}
