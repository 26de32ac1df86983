package aside_test

import (
	"context"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

func TestALoweredLifetimeAppliesToWhatIsAlreadyCached(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, there backend.Backend) {
		minute, month := ttl.For(time.Minute), ttl.For(30*day)
		if s.Name == "memcached" {
			month = ttl.For(29 * day) // it takes more as a date, and a bubble's date is long past
		}
		for from, before := range map[string]ttl.Policy{"a month": month, "forever": ttl.Forever()} {
			for by, after := range map[string]options{
				"TTL":               {TTL: minute},
				"TTLFor":            {TTL: before, TTLFor: func(_, _ string) ttl.Policy { return minute }},
				"TTL, with a local": {TTL: minute, Local: withLocal().Local},
			} {
				db, key := &database{}, from+" by "+by
				db.wantRow(t, cacheOn(t, s, there, options{TTL: before}), key, key)
				db.set(key, "new")
				deployed := cacheOn(t, s, here, after)
				time.Sleep(time.Minute - time.Millisecond)
				db.wantRow(t, deployed, key, key)
				time.Sleep(time.Millisecond)
				db.wantRow(t, deployed, key, "new")
			}
		}
	})
}

func TestALoweredLifetimeOfARowAppliesToThePagesBuiltFromIt(t *testing.T) {
	eachInBubble(t, func(t *testing.T, s *site, here, there backend.Backend) {
		db := &database{}
		newTower(t, s, there, byLoad, db, options{TTL: ttl.Forever()}).pages.want(t, "a", "a")
		db.set("a", "new")
		deployed := newTower(t, s, here, byLoad, db, options{TTL: ttl.For(time.Minute)})
		deployed.pages.want(t, "a", "a")
		time.Sleep(time.Minute)
		deployed.pages.want(t, "a", "new")
	})
}

type namedRow struct{ Name string }

// version is one version of a program, which reads the row "a".
type version func() (string, error)

// wantSideBySide checks that two versions load once each, whoever invalidates.
func wantSideBySide(t *testing.T, db *database, versions [2]version, invalidators ...func() error) {
	t.Helper()
	read := func(i int) {
		got, err := versions[i%2]()
		equal(t, "the error", err, nil)
		equal(t, "the row", got, db.row("a"))
	}
	for i := range 10 {
		read(i)
	}
	db.wantQueries(t, 2)
	for _, invalidate := range invalidators {
		db.set("a", db.row("a")+"+")
		check(t, invalidate())
		db.queries.Store(0)
		together(64, read)
		together(64, read)
		if queries := db.queries.Load(); queries > 4 {
			t.Errorf("128 reads made %d queries, want about one for each version", queries)
		}
	}
}

func TestTwoVersionsOfAValueTypeRunSideBySide(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, ctx := &database{}, t.Context()
		older := newCache(t, s, options{Loader: db.slow(5 * time.Millisecond)})
		newer := newCache(t, s, aside.CacheOptions[string, namedRow]{Loader: func(ctx context.Context, key string) (namedRow, error) {
			name, err := db.slow(5*time.Millisecond)(ctx, key)
			return namedRow{Name: name}, err
		}})
		wantSideBySide(t, db, [2]version{
			func() (string, error) { return older.Load(ctx, "a") },
			func() (string, error) {
				row, err := newer.Load(ctx, "a")
				return row.Name, err
			},
		},
			func() error { return older.Delete(ctx, "a") },
			func() error { return newer.Delete(ctx, "a") },
			func() error { return newer.Clear(ctx) },
		)
	})
}

func TestTwoVersionsOfTagsRunSideBySide(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, ctx := &database{}, t.Context()
		older, newer := newCache(t, s, options{Tags: func(string) []string { return []string{"all"} }}), newCache(t, s, options{Tags: tagAll})
		load := db.slow(5 * time.Millisecond)
		wantSideBySide(t, db, [2]version{
			func() (string, error) { return older.Get(ctx, "a", load) },
			func() (string, error) { return newer.Get(ctx, "a", load) },
		},
			func() error { return older.Delete(ctx, "a") },
			func() error { return newer.Delete(ctx, "a") },
			func() error { return older.DeleteTag(ctx, "all") },
		)
	})
}

func TestAVersionWithTagsForDoesNotTrustAnEntryFromBeforeIt(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		db, older, newer := &database{}, newCache(t, s, options{}), newCache(t, s, options{TagsFor: tagWords})
		db.wantRow(t, older, "a", "a")
		db.set("a", "new")
		check(t, newer.DeleteTag(t.Context(), "a"))
		db.wantRow(t, newer, "a", "new")
	})
}
