package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/report"
	"github.com/bestby-go/bestby/internal/store"
)

func (w *sweeper) deleteExpired(ctx context.Context, n node, p *page) error {
	marks, err := pipelineInts(ctx, n, p.keys, func(key *string) []any { return []any{"eval", "return " + isEntry + " and 1 or 0", 1, key} })
	if err != nil {
		return err
	}
	var entries []string
	for i, key := range p.keys {
		if marks[i] == 1 {
			entries = append(entries, key)
		}
	}
	b, err := goredis.New(w.server.redis, goredis.WithTimeout(timeout))
	if err != nil {
		return err
	}
	defer b.Close()

	// Take the earlier of the two clocks, so that a fast one deletes no live entry.
	now := entry.Now()
	if there, err := n.Time(ctx).Result(); err == nil {
		now = min(now, entry.At(there))
	}
	breaker := keyspace.NewBreaker()
	defer breaker.Close()
	space := keyspace.New(b, breaker, entry.Space{}, report.New("sweep", slog.New(slog.DiscardHandler), nil), keyspace.Inspecting)
	for names := range slices.Chunk(entries, 64) { // values can be large
		ops, err := removals(ctx, space, names, now)
		if err != nil {
			return err
		}
		errs := make([]error, len(ops))
		if w.plan.Apply {
			errs = b.Apply(ctx, ops)
		}
		for i, err := range errs {
			if err == nil {
				p.deleted++
			} else if !errors.Is(err, backend.ErrConflict) {
				return fmt.Errorf("deleting %s: %w", printable(ops[i].Key), err)
			}
		}
	}
	return nil
}

// removals returns a conditional delete for each entry that is of no more use, or
// whose tag has changed. It reads the tags after the entries, so a tag that differs
// is newer than its entry, and will never match it again.
func removals(ctx context.Context, space *keyspace.Keyspace, names []string, now entry.Millis) (ops []backend.Op, err error) {
	cells := space.Read(ctx, names)
	var tagNames []string
	for i := range cells {
		cells[i].Stamps = store.WithoutLinks(cells[i].Stamps) // the link of a Rename under way would look like a changed tag
		tagNames = append(tagNames, store.TagsOf(cells[i].Stamps)...)
	}
	tags := space.Read(ctx, tagNames)
	for i, cell := range cells {
		useless := cell.Kind != entry.None && cell.UsefulUntil() <= now
		err = cmp.Or(err, cell.Err)
		for _, stamp := range cell.Stamps {
			tag := &tags[0]
			tags = tags[1:]
			err = cmp.Or(err, tag.Err)
			if tag.Fault == nil && tag.Version() != stamp.Version {
				useless = true
			}
		}
		if useless {
			ops = append(ops, cell.Remove(names[i]))
		}
	}
	return ops, err
}
