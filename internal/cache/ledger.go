package cache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/report"
	"github.com/bestby-go/bestby/internal/task"
)

// Package aside exports and documents these errors.
var (
	ErrPending = errors.New("bestby: the invalidation has not been delivered")
	ErrLost    = errors.New("bestby: invalidations were lost")
)

const (
	maxDebts   = 250_000
	repayBatch = 4096
)

// A ledger holds the invalidations that are owed, until they land.
type ledger struct {
	mu      sync.RWMutex
	debts   map[string]debt // nil while nothing is owed
	settled chan struct{}   // closed when debts becomes nil
	serial  uint64
	lost    int // since Flush last said so
}

type debt struct {
	topic  string
	lag    entry.Millis
	serial uint64 // a repayment that left before this debt arose does not settle it
}

func (l *ledger) has(key string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, owed := l.debts[key]
	return owed
}

func (l *ledger) size() int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return len(l.debts)
}

// Owed returns the number of invalidations that wait to be delivered.
func (c *Cache) Owed() int { return c.ledger.size() }

// owe records targets, and returns the error for their caller.
func (c *Cache) owe(targets []target, cause error) error {
	l := &c.ledger
	l.mu.Lock()
	first := l.debts == nil && c.Tasks.Go(c.repay)
	if first {
		l.debts, l.settled = map[string]debt{}, make(chan struct{})
	}
	before, lost := len(l.debts), 0
	for _, t := range targets {
		if _, owed := l.debts[t.key]; owed || l.debts != nil && len(l.debts) < maxDebts {
			l.serial++
			l.debts[t.key] = debt{t.topic, t.lag, l.serial}
		} else {
			lost++
		}
	}
	added := len(l.debts) - before
	l.lost += lost
	c.group.debts.Add(int64(added))
	l.mu.Unlock()

	if first {
		c.Report.Log(slog.LevelWarn, "invalidations are owed, and will be retried", "error", cause)
	}
	c.Report.Count(report.Owed, added+lost)
	if lost == 0 {
		return ErrPending
	}
	c.reportLoss(lost, cause)
	return lossOf(lost)
}

func (c *Cache) reportLoss(n int, cause error) {
	if n > 0 {
		c.Report.Count(report.Lost, n)
		c.Report.Warn("invalidations are lost, so old values may be served until they expire", cause)
	}
}

func lossOf(n int) error {
	return fmt.Errorf("%w (%d, to a full queue or to Close): %w", ErrLost, n, ErrPending)
}

// repay runs while anything is owed.
func (c *Cache) repay() {
	for ctx := c.Tasks.Context(); ctx.Err() == nil; {
		targets, serial := c.ledger.sample()
		paid, lost, settled := c.strike(targets, c.send(ctx, targets, edit{}), serial)
		c.Report.Count(report.Delivered, paid)
		c.reportLoss(lost, backend.ErrClosed)
		if settled != nil {
			c.Report.Log(slog.LevelInfo, "nothing more is owed")
			close(settled)
			return
		}
		if paid+lost == 0 {
			task.Sleep(ctx, retryEvery)
		}
	}
}

// sample picks at random, so that one dead shard does not starve the others.
func (l *ledger) sample() (targets []target, serial uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for key, d := range l.debts {
		if targets = append(targets, target{key, d.topic, d.lag}); len(targets) == repayBatch {
			break
		}
	}
	return targets, l.serial
}

// strike removes the debts that were paid, or never can be. If none is left, it
// returns the channel to close.
func (c *Cache) strike(targets []target, errs []error, serial uint64) (paid, lost int, settled chan struct{}) {
	l := &c.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, t := range targets {
		switch {
		case errs[i] == nil && l.debts[t.key].serial <= serial:
			paid++
		case errors.Is(errs[i], backend.ErrClosed):
			lost++
		default:
			continue
		}
		delete(l.debts, t.key)
	}
	l.lost += lost
	c.group.debts.Add(int64(-paid - lost))
	if len(l.debts) == 0 {
		l.debts, settled = nil, l.settled
	}
	return paid, lost, settled
}

// Flush waits until nothing is owed.
func (c *Cache) Flush(ctx context.Context) error {
	if c.closed.Load() {
		return keyspace.ErrClosed
	}
	if err := c.awaitSettled(ctx); err != nil {
		return err
	}
	return c.ledger.takeLoss()
}

func (c *Cache) awaitSettled(ctx context.Context) error {
	c.ledger.mu.RLock()
	settled := c.ledger.settled
	c.ledger.mu.RUnlock()
	if settled == nil {
		return nil
	}
	cause := keyspace.ErrClosed
	select {
	case <-settled:
		return nil
	case <-ctx.Done():
		cause = ctx.Err()
	case <-c.Tasks.Context().Done():
	}
	if owed := c.Owed(); owed > 0 || errors.Is(cause, keyspace.ErrClosed) {
		return fmt.Errorf("%w (%d are owed): %w", ErrPending, owed, cause)
	}
	return nil
}

func (l *ledger) takeLoss() (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lost > 0 {
		err, l.lost = lossOf(l.lost), 0
	}
	return err
}

// writeOff gives up what is still owed, once repay has stopped.
func (c *Cache) writeOff() error {
	l := &c.ledger
	l.mu.Lock()
	left := len(l.debts)
	l.debts, l.lost = nil, l.lost+left
	l.mu.Unlock()
	c.group.debts.Add(int64(-left))
	c.reportLoss(left, keyspace.ErrClosed)
	return l.takeLoss()
}
