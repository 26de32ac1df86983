package aside

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bestby-go/bestby/internal/cache"
)

const (
	defaultAuditEvery  = time.Second
	defaultAuditSettle = 10 * time.Second
)

// AuditOptions configures [Cache.Audit]. The zero value works.
type AuditOptions[K comparable] struct {
	// Every is the time between two samples; the default is 1 s. Settle is how long
	// a difference must last with no invalidation; the default is 10 s.
	Every, Settle time.Duration

	// Ignore lists fields that may differ, as "Seen" or "Lines.Note". A field that
	// differs at every load is found without it; a random one with few values is not.
	Ignore []string

	// OnMismatch is told of each mismatch, one at a time. The field "(existence)"
	// means that the row is absent on one side, and "(value)" stands for all of V.
	OnMismatch func(key K, fields []string)
}

// Audit finds invalidations that were forgotten. It takes the next hit once in each
// Every, and compares it with what the Cache's own loader returns now, ignoring the
// order of slices. A mismatch is counted, logged with its fields, and deleted.
//
// It blocks until ctx ends or the Cache closes, and returns that error. A Cache has
// one Audit at a time.
func (c *Cache[K, V]) Audit(ctx context.Context, o AuditOptions[K]) error {
	switch {
	case !c.hasLoader():
		return errNoLoader
	case o.Every < 0 || o.Settle < 0:
		return errors.New("bestby: Audit: the option Every or Settle is negative")
	}
	if err := c.typed.plan.CheckPaths(o.Ignore); err != nil {
		return fmt.Errorf("bestby: Audit: the option Ignore: %w", err)
	}
	config := cache.AuditConfig{Every: cmp.Or(o.Every, defaultAuditEvery), Settle: cmp.Or(o.Settle, defaultAuditSettle), Ignore: o.Ignore}
	if o.OnMismatch != nil {
		config.OnMismatch = func(key any, fields []string) { o.OnMismatch(key.(K), fields) }
	}
	return c.core.Audit(ctx, config)
}
