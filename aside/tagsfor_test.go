package aside_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
)

// tagWords tags a list with the rows that it found.
func tagWords(_, list string) []string { return strings.Fields(list) }

func TestATagThatOnlyTheValueShowsInvalidatesItAndWhatWasBuiltFromIt(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db, b, writer := &database{}, s.Open(), newCache(t, s, options{})
		lists := newLevel(t, s, b, via, options{Name: "list", Loader: db.load, Tags: tagAll, TagsFor: tagWords})
		pages := newLevel(t, s, b, via, options{Name: "page", Loader: lists.read})
		db.set("top", "a b")
		for _, step := range []struct {
			tag, list string
			queries   int
		}{
			{tag: "a", list: "a b", queries: 2}, // a cold key costs two loads
			{tag: "unrelated", list: "a b"},
			{tag: "a", list: "b a", queries: 1},
			{tag: "b", list: "a c", queries: 2}, // and so does a new tag
			{tag: "b", list: "a c"},
			{tag: "c", list: "a", queries: 1},
		} {
			db.queries.Store(0)
			db.set("top", step.list)
			check(t, writer.DeleteTag(t.Context(), step.tag))
			pages.want(t, "top", step.list)
			lists.want(t, "top", step.list)
			db.wantQueries(t, step.queries)
		}
		db.set("top", "z")
		check(t, writer.DeleteTag(t.Context(), "all"))
		pages.want(t, "top", "z")
	})
}

func TestAWriteThatRacesEitherLoadOfTagsForIsNotLost(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db, b, writer := &database{}, s.Open(), newCache(t, s, options{})
		for key, nth := range map[string]int64{"first": 1, "second": 2} {
			lists := newLevel(t, s, b, via, options{TagsFor: tagWords, Loader: racing(db.load, nth, func() {
				db.set(key, key+" new")
				equal(t, "DeleteTag", writer.DeleteTag(t.Context(), key), nil)
			})})
			check(t, errOf(lists.read(t.Context(), key)))
			lists.want(t, key, key+" new")
		}
	})
}

func TestAValueThatShowsAHeldTagIsNotStored(t *testing.T) {
	eachReading(t, func(t *testing.T, s *site, via reading) {
		db, writer := &database{}, newCache(t, s, options{})
		lists := newLevel(t, s, s.Open(), via, options{Loader: db.load, TagsFor: tagWords})
		lists.want(t, "a", "a")
		check(t, aside.Write(t.Context(), func(ctx context.Context) error {
			check(t, writer.DeleteTag(ctx, "a"))
			lists.want(t, "a", "a")
			lists.wantMiss(t, "a")
			db.set("a", "a new")
			lists.want(t, "a", "a new")
			return nil
		}))
		lists.want(t, "a", "a new")
		check(t, errOf(lists.Peek(t.Context(), "a")))
	})
}

func TestACallerWhoComesAfterADeleteTagDoesNotShareTheLoadOfAValueThatShowsIt(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, there backend.Backend) {
		db, writer := &database{}, cacheOn(t, s, there, options{})
		for key, via := range map[string]reading{"Get": byGet, "Load": byLoad} {
			lists := newLevel(t, s, here, via, options{TagsFor: tagWords, Loader: racing(db.load, 2, func() { time.Sleep(200 * time.Millisecond) })})
			go func() { _, _ = lists.read(t.Context(), key) }()
			synctest.Wait()
			db.set(key, "new")
			check(t, writer.DeleteTag(t.Context(), key))
			lists.want(t, key, "new")
			time.Sleep(time.Second)
		}
	})
}
