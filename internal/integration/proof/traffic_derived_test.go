//go:build unix

package proof

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/scenario"
)

// A source is a Cache that gives rows, with its loader.
type source struct {
	cache *aside.Cache[int, int]
	load  func(context.Context, int) (int, error)
}

func (w *traffic) newSource(o aside.CacheOptions[int, int]) source {
	s := source{load: o.Loader}
	o.BatchLoader = s.loadMany
	s.cache = must(aside.NewCache(w.backend, o))
	return s
}

func (s source) loadMany(ctx context.Context, keys []int) (map[int]int, error) {
	rows := map[int]int{}
	for _, key := range keys {
		if row, err := s.load(ctx, key); err == nil {
			rows[key] = row
		} else if !errors.Is(err, sql.ErrNoRows) {
			return nil, err
		}
	}
	return rows, nil
}

// nested is a loader that reads s, and then leaves time for a write to race it.
func (s source) nested(ctx context.Context, key int) (int, error) {
	defer dawdle()
	return read(ctx, s.cache, []scenario.Via{scenario.Get, scenario.Load}[rand.IntN(2)], key, s.load)
}

func dawdle() {
	if rand.IntN(4) == 0 {
		time.Sleep(rand.N(10 * time.Millisecond))
	}
}

func shownTagOf(key int) string { return fmt.Sprint("shown ", key) }

// deriveSources adds Caches whose keys nobody deletes, and which must be as fresh as the
// rows all the same: two levels of dependencies, and one that has only TagsFor.
func (w *traffic) deriveSources(rows aside.CacheOptions[int, int]) {
	o := aside.CacheOptions[int, int]{TTL: rows.TTL, TTLFor: rows.TTLFor, Local: rows.Local}
	for _, name := range []string{"order", "page"} {
		o.Name, o.Loader = name, w.sources[len(w.sources)-1].nested
		w.sources = append(w.sources, w.newSource(o))
	}
	o.Name, o.Loader, o.Negative.Disabled = "list", w.load, true // an absence shows no tag
	o.TagsFor = func(_, row int) []string { return []string{shownTagOf(row % rowCount)} }
	w.sources = append(w.sources, w.newSource(o))
}

// onlyCleared reports whether nothing but Clear invalidates the key.
func (w *traffic) onlyCleared(key int) bool { return w.Clears && key%8 == 7 }

// keepClearing changes rows, and invalidates them with Clear alone.
func (w *traffic) keepClearing(ctx context.Context) {
	for ctx.Err() == nil {
		time.Sleep(rand.N(time.Second))
		var changes []event
		for key := range rowCount {
			if w.onlyCleared(key) {
				e := event{Key: int32(key), Began: now()}
				w.commit(&e, committed)
				changes = append(changes, e)
			}
		}
		loadedFromRows := []source{w.sources[0], w.sources[len(w.sources)-1]}
		together(len(loadedFromRows), func(i int) {
			for loadedFromRows[i].cache.Clear(context.Background()) != nil {
				time.Sleep(50 * time.Millisecond)
			}
		})
		for _, e := range changes {
			w.note(&e, delivered)
		}
	}
}
