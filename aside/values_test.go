package aside_test

import (
	"context"
	"testing"
	"time"
	_ "time/tzdata" // the tests need no zone files on the host

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

func zone(name string) *time.Location {
	location, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return location
}

// comesBack checks v after a miss, a hit and a Store's Get, and returns the three.
func comesBack[V any](t *testing.T, s *site, v V) []V {
	t.Helper()
	o := aside.CacheOptions[string, V]{}
	missed, err := newCache(t, s, o).Get(t.Context(), "k", func(context.Context, string) (V, error) { return v, nil })
	check(t, err)
	wantSame(t, "a miss", missed, v)

	hit, err := newCache(t, s, o).Peek(t.Context(), "k")
	check(t, err)
	wantSame(t, "a hit", hit, v)

	st := newStore(t, s, aside.StoreOptions[string, V]{Name: "kept"})
	check(t, st.Set(t.Context(), "k", v))
	kept, err := st.Get(t.Context(), "k")
	check(t, err)
	wantSame(t, "a Store", kept, v)
	return []V{missed, hit, kept}
}

func TestEmptyStaysApartFromNilWhateverOmitemptySays(t *testing.T) {
	type row struct {
		Map  map[string]int `json:",omitempty"`
		List []int          `json:"list,omitempty"`
		Blob []byte         `cbor:"blob,omitempty"`
	}
	inBubble(t, func(t *testing.T, s *site) {
		comesBack(t, s, []row{{}, {map[string]int{}, []int{}, []byte{}}})
	})
}

func TestACounterInASessionsMapStaysAnInt(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		st := newStore(t, s, aside.StoreOptions[string, map[string]any]{})
		check(t, st.Set(t.Context(), "k", map[string]any{}))
		for range 3 {
			check(t, errOf(st.Update(t.Context(), "k", func(session map[string]any) (map[string]any, error) {
				visits, _ := session["visits"].(int)
				session["visits"] = visits + 1
				return session, nil
			})))
		}
		got, err := st.Get(t.Context(), "k")
		check(t, err)
		wantSame(t, "the session", got, map[string]any{"visits": 3})
	})
}

func TestAWeekAfterNineInViennaIsNineThoughTheClocksChange(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		for _, got := range comesBack(t, s, time.Date(2025, 3, 26, 9, 0, 0, 0, zone("Europe/Vienna"))) {
			equal(t, "a week later", got.AddDate(0, 0, 7).Format("15:04 MST"), "09:00 CEST")
		}
	})
}

func TestTheLastSecondOf9999ComesBackEastOfGreenwich(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		last := time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)
		comesBack(t, s, []time.Time{last, last.In(zone("Asia/Shanghai")), last.In(time.FixedZone("", 8*3600)), last.Local()})
	})
}

func TestASessionWhoseFieldChangedTypeIsUnreadableAndNotRenewed(t *testing.T) {
	type before struct{ User int }
	type after struct{ User string }
	inBubble(t, func(t *testing.T, s *site) {
		old := newStore(t, s, aside.StoreOptions[string, before]{TTL: ttl.Session()})
		deployed := newStore(t, s, aside.StoreOptions[string, after]{TTL: ttl.Session()})
		check(t, old.Set(t.Context(), "k", before{7}))
		deadline, err := old.Deadline(t.Context(), "k")
		check(t, err)

		time.Sleep(20 * time.Minute)
		is(t, errOf(deployed.Get(t.Context(), "k")), aside.ErrUnreadable)
		is(t, errOf(deployed.Update(t.Context(), "k", func(v after) (after, error) { return v, nil })), aside.ErrUnreadable)
		time.Sleep(time.Minute)
		got, err := old.Deadline(t.Context(), "k")
		check(t, err)
		equal(t, "the deadline", got, deadline)

		time.Sleep(10 * time.Minute)
		is(t, errOf(deployed.Get(t.Context(), "k")), aside.ErrNotFound)
	})
}
