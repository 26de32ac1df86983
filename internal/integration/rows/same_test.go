package rows

import (
	"context"
	"fmt"
	"math/big"
	"net/netip"
	"os"
	"reflect"
	"testing"
	"time"
	_ "time/tzdata" // for machines that have no zone files

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/shopspring/decimal"
	"gorm.io/datatypes"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/ttl"
)

func TestMain(m *testing.M) {
	// Drivers return times in time.Local, and UTC would hide a lost zone.
	if err := os.Setenv("TZ", "America/St_Johns"); err != nil {
		panic(err)
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// assertSame is independent of the library's own comparison. It tells nil from
// empty, one zone from another, and 1.5 from 1.50.
func assertSame[V any](t *testing.T, source string, want, got V) {
	t.Helper()
	describeTime := func(v time.Time) string { return v.Format(time.RFC3339Nano+" MST ") + v.Location().String() }
	diff := cmp.Diff(want, got,
		cmp.Exporter(func(reflect.Type) bool { return true }),
		cmpopts.EquateNaNs(),
		cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}, netip.AddrPort{}),
		cmp.Transformer("time", describeTime),
		cmp.Transformer("date", func(v datatypes.Date) string { return describeTime(time.Time(v)) }),
		cmp.Transformer("int", func(v big.Int) string { return v.String() }),
		cmp.Transformer("rat", func(v big.Rat) string { return v.String() }),
		cmp.Transformer("decimal", func(v decimal.Decimal) string { return fmt.Sprint(v.Coefficient(), "e", v.Exponent()) }),
	)
	if diff != "" {
		t.Errorf("%s changed the value (-want +got):\n%s", source, diff)
	}
}

func newBackend(t *testing.T) backend.Backend {
	t.Helper()
	b, err := memory.New()
	must(t, err)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func newCache[V any](t *testing.T, b backend.Backend, local aside.LocalOptions) *aside.Cache[int, V] {
	t.Helper()
	cache, err := aside.NewCache(b, aside.CacheOptions[int, V]{Name: "row", TTL: ttl.For(time.Hour), Local: local})
	must(t, err)
	t.Cleanup(func() { _ = cache.Close(context.WithoutCancel(t.Context())) })
	return cache
}

func newStore[V any](t *testing.T) *aside.Store[int, V] {
	t.Helper()
	store, err := aside.NewStore(newBackend(t), aside.StoreOptions[int, V]{Name: "row", TTL: ttl.For(time.Hour)})
	must(t, err)
	t.Cleanup(func() { _ = store.Close(context.WithoutCancel(t.Context())) })
	return store
}

// throughCache checks a miss, a hit and a local hit, and returns the last two.
func throughCache[V any](t *testing.T, want V) (hit, localHit V) {
	t.Helper()
	return throughCacheAfter(t, 0, want)
}

// throughCacheAfter is for a value that a new Cache must load before it can hit.
func throughCacheAfter[V any](t *testing.T, loads int64, want V) (hit, localHit V) {
	t.Helper()
	read := func(cache *aside.Cache[int, V], source string) V {
		got, err := cache.Get(t.Context(), 1, func(context.Context, int) (V, error) { return want, nil })
		must(t, err)
		assertSame(t, source, want, got)
		return got
	}
	b := newBackend(t)
	read(newCache[V](t, b, aside.LocalOptions{}), "a miss")

	// A second Cache has only the stored bytes to go by.
	reader := newCache[V](t, b, aside.LocalOptions{})
	for range loads {
		read(reader, "a miss of a second Cache")
	}
	hit = read(reader, "a hit")
	if stats := reader.Stats(); stats.Hits != 1 || stats.Loads != loads {
		t.Fatalf("want 1 hit and %d loads, got %+v", loads, stats)
	}

	// The local tier keeps nothing until it has subscribed to invalidations.
	tiered := newCache[V](t, b, aside.LocalOptions{Size: 10})
	testserver.Eventually(t, "the local tier answers", func() bool {
		localHit = read(tiered, "a read with a local tier")
		return tiered.Stats().LocalHits > 0
	})
	return hit, localHit
}

// throughStore checks what a Store gives back, and returns it.
func throughStore[V any](t *testing.T, want V) V {
	t.Helper()
	store := newStore[V](t)
	must(t, store.Set(t.Context(), 1, want))
	got, err := store.Get(t.Context(), 1)
	must(t, err)
	assertSame(t, "a Store", want, got)
	return got
}
