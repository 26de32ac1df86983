package memcached_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/ttl"
)

type anyCache interface {
	SetBypass(on bool)
	Clear(ctx context.Context) error
}

// setBypass is for steps 1, 2 and 4, in every process.
func setBypass(on bool, caches ...anyCache) {
	for _, c := range caches {
		c.SetBypass(on)
	}
}

// clearAll is step 3, in one process that has the new list.
func clearAll(ctx context.Context, caches ...anyCache) (err error) {
	for _, c := range caches {
		err = errors.Join(err, c.Clear(ctx))
	}
	return err
}

func TestChangingTheListOfServersServesNoOldRow(t *testing.T) {
	t.Parallel()
	a, b, c := testserver.StartMemcached(t).Addr, testserver.StartMemcached(t).Addr, testserver.StartMemcached(t).Addr
	ctx, row := t.Context(), 0
	start := func(addrs ...string) *aside.Cache[int, int] {
		cache, err := aside.NewCache(open(t, consistent(t, addrs...)), aside.CacheOptions[int, int]{Name: "row", TTL: ttl.For(time.Hour)})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = cache.Close(ctx) })
		return cache
	}
	keys := make([]int, 100)
	for i := range keys {
		keys[i] = i
	}
	change := func(writer *aside.Cache[int, int]) {
		row++
		if err := writer.Delete(ctx, keys...); err != nil {
			t.Fatal(err)
		}
	}
	oldRows := func(reader *aside.Cache[int, int]) (n int) {
		for _, key := range keys {
			got, err := reader.Get(ctx, key, func(context.Context, int) (int, error) { return row, nil })
			if err != nil {
				t.Fatal(err)
			}
			if got != row {
				n++
			}
		}
		return n
	}
	wantFresh := func(when string, readers ...*aside.Cache[int, int]) {
		for i, reader := range readers {
			if n := oldRows(reader); n > 0 {
				t.Errorf("%s: reader %d got %d old rows, want none", when, i, n)
			}
		}
	}

	// Adding a server and then removing it returns keys to servers that have old rows.
	lists := [][]string{{a, b}, {a, b, c}, {a, b}}
	old := start(lists[0]...)
	wantFresh("at first", old)
	for i, list := range lists[1:] {
		first, second := start(list...), start(list...)
		setBypass(true, old, first, second)
		for _, writer := range []*aside.Cache[int, int]{old, first} {
			change(writer)
			wantFresh("side by side", old, first, second)
		}
		if err := errors.Join(old.Close(ctx), clearAll(ctx, first)); err != nil {
			t.Fatal(err)
		}
		setBypass(false, first, second)
		wantFresh(fmt.Sprint("after change ", i+1), second, first)
		if hits := first.Stats().Hits; hits != int64(len(keys)) {
			t.Errorf("%d hits after the change, want %d", hits, len(keys))
		}
		old = first
	}

	change(start(a, b, c))
	if oldRows(old) == 0 {
		t.Error("two lists without the procedure gave no old row, so this test proves nothing")
	}
}
