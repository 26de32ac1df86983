package prices_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/backend/memory"
	prices "github.com/bestby-go/bestby/examples/testing"
)

// app is the cache, and a database with one price.
type app struct {
	t     *testing.T
	cache *aside.Cache[string, int]
	price atomic.Int64
}

// newApp starts with a price of 3 in the database and in the cache.
func newApp(t *testing.T, b backend.Backend) *app {
	a := &app{t: t}
	cache, err := prices.New(b, "test-"+rand.Text(), func(context.Context, string) (int, error) {
		return int(a.price.Load()), nil
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cache.Close(context.Background()); err != nil {
			t.Error(err)
		}
	})
	a.cache = cache
	a.price.Store(3)
	a.wantPrice(3)
	return a
}

func (a *app) wantPrice(want int) {
	a.t.Helper()
	if got, err := a.cache.Load(a.t.Context(), "tea"); got != want || err != nil {
		a.t.Errorf("got %d and the error %v, want %d", got, err, want)
	}
}

func newMemory(t *testing.T) *memory.Backend {
	b, err := memory.New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func newRedis(t *testing.T, addr string) backend.Backend {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	b, err := goredis.New(client, goredis.WithTimeout(10*time.Second))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func TestAnOutageSendsReadsToTheDatabase(t *testing.T) {
	b := newMemory(t)
	a := newApp(t, b) // caches a price of 3
	a.price.Store(4)
	b.SetError(errors.New("down"))
	a.wantPrice(4)
}

func TestAPriceExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, newMemory(t))
		a.price.Store(4)
		time.Sleep(30 * time.Minute) // returns at once
		a.wantPrice(3)
		time.Sleep(time.Hour)
		a.wantPrice(4)
	})
}

func wantADeleteToShowTheNewPrice(t *testing.T, b backend.Backend) {
	a := newApp(t, b)
	a.price.Store(4)
	a.wantPrice(3)
	if err := a.cache.Delete(t.Context(), "tea"); err != nil {
		t.Fatal(err)
	}
	a.wantPrice(4)
}

func TestADeleteShowsTheNewPriceOnMiniredis(t *testing.T) {
	server := miniredis.RunT(t)
	wantADeleteToShowTheNewPrice(t, newRedis(t, server.Addr()))
}

func TestADeleteShowsTheNewPriceOnARealServer(t *testing.T) {
	addr := os.Getenv("BESTBY_REDIS_ADDR")
	if addr == "" {
		t.Skip("set BESTBY_REDIS_ADDR to a Redis server's host:port")
	}
	wantADeleteToShowTheNewPrice(t, newRedis(t, addr))
}
