//go:build unix

package proof

import (
	"context"
	"database/sql"
	"time"

	"github.com/bestby-go/bestby/aside/outbox"
)

const rowsPoll = 100 * time.Millisecond // the outbox's default

type invalidateRows func(context.Context, ...int) error

func outboxOfRows(db *sql.DB, rows, lists invalidateRows) *outbox.Outbox {
	return must(outbox.New(db, outbox.Options{Dialect: outbox.SQLite},
		outbox.Watch("row", rows, "rows", "key"), outbox.Watch("list", lists, "rows", "key")))
}

func invalidateNothing(context.Context, ...int) error { return nil }

func (w *traffic) deleteShownTags(ctx context.Context, keys ...int) error {
	var tags []string
	for _, key := range keys {
		tags = append(tags, shownTagOf(key))
	}
	return w.cache.DeleteTag(ctx, tags...)
}

// keepDraining polls with Drain, since the checker must know when each pass ends. A
// complete pass promises every version that was committed before it, even by a
// process that died before it could record the commit.
func (w *traffic) keepDraining(ctx context.Context) {
	box := outboxOfRows(w.db, w.cache.Delete, w.deleteShownTags)
	if w.Flaw == "idle outbox" {
		box = outboxOfRows(w.db, invalidateNothing, invalidateNothing)
	}
	var promised [rowCount]int32
	for ; ctx.Err() == nil; time.Sleep(rowsPoll) {
		began, versions := now(), w.versions()
		if box.Drain(ctx) != nil {
			continue
		}
		var changes []event
		for key, version := range versions {
			if version > promised[key] {
				changes = append(changes, event{Kind: drained, Key: int32(key), Version: version, Began: began, At: now()})
			}
		}
		w.log.add(true, changes...)
		promised = versions
	}
}

func (w *traffic) versions() (versions [rowCount]int32) {
	rows := must(w.db.Query("SELECT version FROM rows ORDER BY key"))
	defer rows.Close()
	for key := 0; rows.Next(); key++ {
		must(0, rows.Scan(&versions[key]))
	}
	must(0, rows.Err())
	return versions
}
