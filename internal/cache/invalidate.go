package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

// patience is how many invalidations each wait for a shard that is known to be
// down. Later ones go straight to the ledger, which is sending without pause.
const patience = 16

// A target is a key or a tag to invalidate.
type target struct {
	key, topic string
	lag        entry.Millis
}

// Delete invalidates keys.
func (c *Cache) Delete(ctx context.Context, keys []string) error {
	return c.invalidate(ctx, keys, target{topic: c.Space.Topic(), lag: entry.Span(c.ReplicaLag)})
}

// DeleteTags invalidates tags, given by their server keys.
func (c *Cache) DeleteTags(ctx context.Context, tags []string) error {
	return c.invalidate(ctx, tags, target{topic: c.Space.TagTopic(), lag: entry.Span(c.group.longestLag())})
}

func (c *Cache) invalidate(ctx context.Context, keys []string, like target) error {
	if c.closed.Load() {
		return keyspace.ErrClosed
	}
	targets := make([]target, len(keys))
	for i, key := range keys {
		targets[i] = like
		targets[i].key = key
	}
	if w := ScopeOf(ctx).writing(); w != nil && w.remember(c, targets) {
		_ = c.deliver(ctx, targets, edit{writer: w.id, holding: true}) // an outage must not fail the transaction
		return nil
	}
	return c.deliver(ctx, targets, edit{})
}

// deliver sends an edit, and puts in the ledger each target that it missed.
func (c *Cache) deliver(ctx context.Context, targets []target, e edit) error {
	// Only afterwards: a read that is under way now must not refill a local tier.
	defer c.group.forget(targets)

	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // the row has changed all the same
	}
	var missed []target
	cause := keyspace.ErrUnavailable
	if c.ledger.size() > patience {
		targets = slices.DeleteFunc(slices.Clone(targets), func(t target) bool {
			skip := c.tripped(t.key)
			if skip {
				missed = append(missed, t)
			}
			return skip
		})
	}
	for i, err := range c.send(ctx, targets, e) {
		if err != nil {
			missed, cause = append(missed, targets[i]), err
			c.probe(c.Backend.Shard(targets[i].key), targets[i].key)
		}
	}
	if missed == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", c.owe(missed, cause), cause)
}

// send applies an edit to each target.
func (c *Cache) send(ctx context.Context, targets []target, e edit) []error {
	if len(targets) == 0 {
		return nil
	}
	keys := make([]string, len(targets))
	for i, t := range targets {
		keys[i] = t.key
	}
	var assumed []keyspace.Slot
	if e.writer == 0 || e.holding {
		assumed = make([]keyspace.Slot, len(keys)) // most keys are not held, so try without a read
	}
	errs := c.Swap(ctx, keys, assumed, func(i int, s *keyspace.Slot) (*backend.Op, error) { return e.opFor(targets[i], s) })

	// A full server refuses a hold, and the old value must not stay. A full
	// memcached may even refuse a conditional delete.
	for _, condition := range []backend.Condition{backend.UnlessPrefix, backend.Always} {
		if !slices.ContainsFunc(errs, isFull) {
			break
		}
		ops := make([]*backend.Op, len(targets))
		for i, t := range targets {
			if isFull(errs[i]) {
				c.Report.Warn("the server is full, so a write deletes its keys but cannot hold them", errs[i])
				ops[i] = &backend.Op{Key: t.key, Delete: true, If: condition, Match: entry.Hold.Prefix(), Topic: t.topic}
			}
		}
		c.ApplySome(ctx, ops, errs)
		for i, err := range errs {
			if errors.Is(err, backend.ErrConflict) { // it is held
				errs[i] = nil
			}
		}
	}
	return errs
}

func isFull(err error) bool { return errors.Is(err, backend.ErrFull) }
