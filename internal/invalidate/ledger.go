package invalidate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/report"
)

// Package aside exports and documents these errors.
var (
	ErrPending = errors.New("bestby: the invalidation has not been delivered")
	ErrLost    = errors.New("bestby: invalidations were lost")
)

// maxDebts is for each Cache.
const maxDebts = 250_000

// A ledger holds the invalidations that are owed to a backend, until they land.
type ledger struct {
	size   atomic.Int64 // of debts, so that reads take no lock while it is 0
	repaid atomic.Uint64

	mu       sync.RWMutex
	debts    map[string]debt
	serial   uint64
	repaying bool
}

type debt struct {
	target  target
	late    *backend.LateError // of the write that failed, if that may yet be answered
	debtors []*Client
	serial  uint64 // a repayment that left before this debt arose does not pay it
}

// An account is one Client's part of the ledger.
type account struct {
	owed int
	lost int           // since Flush last said so
	paid chan struct{} // while anything is owed; closed when nothing is
}

// Owes reports whether any Cache on the backend owes an invalidation of key.
func (c *Client) Owes(key string) bool {
	l := &c.hub.ledger
	if l.size.Load() == 0 {
		return false
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, owed := l.debts[key]
	return owed
}

// Owed returns the number of invalidations that c owes.
func (c *Client) Owed() int {
	c.hub.ledger.mu.RLock()
	defer c.hub.ledger.mu.RUnlock()
	return c.account.owed
}

// Repaid returns how many owed invalidations have landed so far.
func (h *Hub) Repaid() uint64 { return h.ledger.repaid.Load() }

type callerRetriesKey struct{}

// CallerRetries marks the invalidations of a caller that has its own record of them, and
// repeats them until they land. They may fill only half of a Cache's room in the ledger.
// Those that find no room are not lost.
func CallerRetries(ctx context.Context) context.Context {
	return context.WithValue(ctx, callerRetriesKey{}, true)
}

// owe records debts, and returns the error for their caller.
func (c *Client) owe(ctx context.Context, debts []debt, cause error) error {
	h, l, callerRetries := c.hub, &c.hub.ledger, ctx.Value(callerRetriesKey{}) != nil
	l.mu.Lock()
	if !l.repaying {
		l.repaying = h.tasks.Go(h.repay) // it fails after the last Close
	}
	before, lost, overflowed := c.account.owed, 0, map[string]bool{}
	for _, d := range debts {
		if callerRetries && c.account.owed >= maxDebts/2 {
			break
		}
		if !l.repaying || !l.addLocked(c, d.target, d.late) {
			lost++
			overflowed[d.target.topic] = true
		}
	}
	added := c.account.owed - before
	c.account.lost += lost
	l.mu.Unlock()

	c.keyspace.Report.Count(report.Owed, added+lost)
	if lost == 0 {
		return ErrPending
	}
	for topic := range overflowed {
		h.caches.Clear(topic) // that makes up for what found no room
	}
	c.reportLoss(lost, cause)
	return lossOf(lost)
}

// addLocked reports false if c owes too much already.
func (l *ledger) addLocked(c *Client, t target, late *backend.LateError) bool {
	d := l.debts[t.key]
	if !slices.Contains(d.debtors, c) {
		if c.account.owed == maxDebts {
			return false
		}
		if c.account.owed == 0 {
			c.account.paid = make(chan struct{})
		}
		c.account.owed++
		d.debtors = append(d.debtors, c)
	}
	l.serial++
	t.lag = max(t.lag, d.target.lag)
	l.debts[t.key] = debt{target: t, late: late, debtors: d.debtors, serial: l.serial}
	l.size.Store(int64(len(l.debts)))
	return true
}

// removeLocked counts the debt in tally, for each of its debtors.
func (l *ledger) removeLocked(d debt, lost bool, tally map[*Client]int) {
	delete(l.debts, d.target.key)
	l.size.Store(int64(len(l.debts)))
	for _, c := range d.debtors {
		tally[c]++
		if lost {
			c.account.lost++
		}
		c.account.owed--
		if c.account.owed == 0 {
			close(c.account.paid)
			c.account.paid = nil
		}
	}
}

// writeOff gives up all that is still owed, once repay has stopped. The loss is
// c's to report, since the other Caches have closed.
func (c *Client) writeOff() {
	l, lost := &c.hub.ledger, map[*Client]int{}
	l.mu.Lock()
	c.account.lost += len(l.debts)
	for _, d := range l.debts {
		l.removeLocked(d, false, lost)
	}
	l.repaying = false
	l.mu.Unlock()
	for debtor, n := range lost {
		debtor.reportLoss(n, keyspace.ErrClosed)
	}
}

// Flush waits until c owes nothing.
func (c *Client) Flush(ctx context.Context) error {
	if c.closed.Load() {
		return keyspace.ErrClosed
	}
	if err := c.awaitPaid(ctx); err != nil {
		return err
	}
	return c.TakeLoss()
}

func (c *Client) awaitPaid(ctx context.Context) error {
	c.hub.ledger.mu.RLock()
	paid := c.account.paid
	c.hub.ledger.mu.RUnlock()
	if paid == nil {
		return nil
	}
	select {
	case <-paid:
		if c.hub.tasks.Context().Err() != nil { // it was written off
			return fmt.Errorf("%w: %w", ErrPending, keyspace.ErrClosed)
		}
	case <-ctx.Done():
		if owed := c.Owed(); owed > 0 {
			return fmt.Errorf("%w (%d are owed): %w", ErrPending, owed, ctx.Err())
		}
	}
	return nil
}

// TakeLoss reports the invalidations that were lost since it was last called.
func (c *Client) TakeLoss() error {
	c.hub.ledger.mu.Lock()
	defer c.hub.ledger.mu.Unlock()
	lost := c.account.lost
	c.account.lost = 0
	if lost == 0 {
		return nil
	}
	return lossOf(lost)
}

func (c *Client) reportLoss(n int, cause error) {
	c.keyspace.Report.Count(report.Lost, n)
	c.keyspace.Report.Warn("invalidations are lost, so old values may be served until they expire", cause)
}

func lossOf(n int) error {
	return fmt.Errorf("%w (%d, to a full queue or to Close): %w", ErrLost, n, ErrPending)
}
