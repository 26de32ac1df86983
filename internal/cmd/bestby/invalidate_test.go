package main

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

// An application has a Cache whose key n has the tag "row:n", and counts its loads.
type application struct {
	*aside.Cache[int, int]
	t     *testing.T
	loads atomic.Int64
}

func openApplication(t *testing.T, b backend.Backend, name string, local aside.LocalOptions) *application {
	a := &application{t: t}
	var err error
	a.Cache, err = aside.NewCache(b, aside.CacheOptions[int, int]{
		Name: name, Namespace: "app", TTL: ttl.For(time.Hour), Local: local,
		Loader: func(_ context.Context, key int) (int, error) { a.loads.Add(1); return key, nil },
		Tags:   func(key int) []string { return []string{"row:" + strconv.Itoa(key)} },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = a.Close(context.Background()) })
	return a
}

// read reads the keys below n, and returns how many it had to load.
func (a *application) read(n int) int64 {
	before := a.loads.Load()
	for key := range n {
		if _, err := a.Load(a.t.Context(), key); err != nil {
			a.t.Fatal(err)
		}
	}
	return a.loads.Load() - before
}

func (a *application) wantLoads(n int, want int64) {
	a.t.Helper()
	if got := a.read(n); got != want {
		a.t.Errorf("got %d loads for %d keys, want %d", got, n, want)
	}
}

func onEachServer(t *testing.T, test func(t *testing.T, site *backends.Site, url string)) {
	for scheme, start := range map[string]func(*testing.T) string{
		"redis":     func(t *testing.T) string { return testserver.StartRedis(t).Addr },
		"memcached": func(t *testing.T) string { return testserver.StartMemcached(t).Addr },
	} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			addr := start(t)
			test(t, backends.At(t, scheme, addr), scheme+"://"+addr)
		})
	}
}

func inApp(args ...string) []string { return append(args, "--namespace", "app") }

func TestDeleteAndClearInvalidateOnlyWhatTheyName(t *testing.T) {
	t.Parallel()
	onEachServer(t, func(t *testing.T, site *backends.Site, url string) {
		rows, other := openApplication(t, site.Open(), "row", aside.LocalOptions{}), openApplication(t, site.Open(), "other", aside.LocalOptions{})
		rows.wantLoads(5, 5)
		other.wantLoads(2, 2)
		bestby(t, 0, inApp("delete", url, "row", "0", "1", awkwardText), "deleted app:row:0 deleted app:row:1 deleted app:row:#k")
		rows.wantLoads(5, 2)
		bestby(t, 0, inApp("delete", url, "row", "--tags", "row:4", "--json"), `{"deleted":["app:#tag:row:4"]}`)
		rows.wantLoads(5, 1)
		bestby(t, 0, inApp("clear", url, "row"), "cleared app:row:*")
		rows.wantLoads(5, 5)
		rows.wantLoads(5, 0)
		other.wantLoads(2, 0)

		bestby(t, 0, inApp("delete", url, "row", "0", "--replica-lag", "1h"))
		rows.wantLoads(1, 1)
		rows.wantLoads(1, 1)
	})
}

func TestDeleteKeepsTheHoldOfAWrite(t *testing.T) {
	t.Parallel()
	onEachServer(t, func(t *testing.T, site *backends.Site, url string) {
		writer, reader := openApplication(t, site.Open(), "row", aside.LocalOptions{}), openApplication(t, site.Open(), "row", aside.LocalOptions{})
		err := aside.Write(t.Context(), func(ctx context.Context) error {
			err := writer.Delete(ctx, 0)
			bestby(t, 0, inApp("delete", url, "row", "0"))
			reader.wantLoads(1, 1)
			reader.wantLoads(1, 1)
			return err
		})
		if err != nil {
			t.Error(err)
		}
	})
}

func TestDeleteAndClearReachLocalTiers(t *testing.T) {
	t.Parallel()
	site := backends.At(t, "redis", testserver.StartRedis(t).Addr)
	url, rows := "redis://"+site.Addr, openApplication(t, site.Open(), "row", aside.LocalOptions{Size: 10, MaxAge: time.Hour})
	for _, args := range [][]string{{"delete", url, "row", "0"}, {"delete", url, "row", "--tags", "row:0"}, {"clear", url, "row"}} {
		before := rows.Stats().LocalHits
		testserver.Eventually(t, "the local tier has a copy", func() bool { return rows.read(1) == 0 && rows.Stats().LocalHits > before })
		bestby(t, 0, inApp(args...))
		testserver.Eventually(t, "the copy is gone", func() bool { return rows.read(1) == 1 })
	}
}

func TestDeleteAndClearReachEveryMemcachedServerHoweverKeysAreHashed(t *testing.T) {
	t.Parallel()
	first, second, third := testserver.StartMemcached(t), testserver.StartMemcached(t), testserver.StartMemcached(t)
	url := "memcached://" + first.Addr + "?addr=" + second.Addr + "&addr=" + third.Addr
	b := backends.Owned(memcached.New(memcache.New(third.Addr, first.Addr, second.Addr), memcached.WithTimeout(backends.Patient)))(t)
	rows := openApplication(t, b, "row", aside.LocalOptions{})

	const n = 30
	byKey, byTag := words("delete", url, "row"), words("delete", url, "row", "--tags")
	for key := range n {
		byKey, byTag = append(byKey, strconv.Itoa(key)), append(byTag, "row:"+strconv.Itoa(key))
	}
	rows.wantLoads(n, n)
	for _, args := range [][]string{byKey, byTag, {"clear", url, "row"}} {
		rows.wantLoads(n, 0)
		bestby(t, 0, inApp(args...))
		rows.wantLoads(n, n)
	}
	second.Stop()
	bestby(t, exitServer, inApp(byKey...), "cannot reach "+second.Addr)
}

func TestDeleteAndClearSayWhyTheyFailed(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	url := "redis://" + server.Addr
	bestby(t, exitUsage, words("delete", url, "row"), "URL NAME KEY...")
	bestby(t, exitUsage, words("clear", url, "row", "1"), "URL NAME")
	bestby(t, exitUsage, words("clear", url, ""), "Name is required")
	bestby(t, exitUsage, words("delete", url, "row", "1", "--replica-lag", "-1s"), "negative")
	server.Do("acl", "setuser", "default", "resetkeys", "~elsewhere:*")
	bestby(t, exitServer, words("delete", url, "row", "1"), "NOPERM", "run it again")
	bestby(t, exitServer, words("clear", url, "row"), "NOPERM", "run it again")
}

func TestInspectShowsDependencies(t *testing.T) {
	t.Parallel()
	onEachServer(t, func(t *testing.T, site *backends.Site, url string) {
		b := site.Open()
		rows := openApplication(t, b, "row", aside.LocalOptions{})
		pages, err := aside.NewCache(b, aside.CacheOptions[int, map[int]int]{
			Name: "page", TTL: ttl.Hot(),
			Loader: func(ctx context.Context, _ int) (map[int]int, error) { return rows.LoadMany(ctx, []int{1, 2}) },
		})
		if err != nil {
			t.Fatal(err)
		}
		_, err = pages.Load(t.Context(), 1)
		if err := errors.Join(err, rows.Delete(t.Context(), 2), pages.Close(t.Context())); err != nil {
			t.Fatal(err)
		}
		args := words("inspect", url, pages.ServerKey(1))
		bestby(t, 0, args, "depends on app:row:1 (current) depends on app:row:2 (invalidated)")
		bestby(t, 0, inApp("clear", url, "row"))
		bestby(t, 0, append(args, "--json"), `"dependencies":[{"key":"app:row:1","current":false}`)
	})
}

func TestInspectShowsThatAnEntryPredatesARestart(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	rows := openApplication(t, backends.At(t, "redis", server.Addr).Open(), "row", aside.LocalOptions{})
	rows.wantLoads(1, 1)
	args := words("inspect", "redis://"+server.Addr, rows.ServerKey(0))
	if got := decoded[inspection](t, bestby(t, 0, append(args, "--json"))); got.Restarted {
		t.Errorf("got %+v, want an entry of this life", got)
	}
	server.Snapshot()()
	bestby(t, 0, args, "before a restart yes", "(invalidated)")
}

func TestInspectShowsThatAnEntryWasCleared(t *testing.T) {
	t.Parallel()
	onEachServer(t, func(t *testing.T, site *backends.Site, url string) {
		rows := openApplication(t, site.Open(), "row", aside.LocalOptions{})
		isCleared := func() bool {
			return decoded[inspection](t, bestby(t, 0, words("inspect", url, rows.ServerKey(0), "--json"))).Cleared
		}
		rows.wantLoads(1, 1)
		bestby(t, 0, inApp("clear", url, "row"))
		if !isCleared() {
			t.Error("after clear, inspect shows an ordinary entry, want a cleared one")
		}
		bestby(t, 0, words("inspect", url, rows.ServerKey(0)), "cleared yes")
		rows.wantLoads(1, 1)
		if isCleared() {
			t.Error("after a new load, inspect shows a cleared entry, want an ordinary one")
		}
	})
}

func TestAHashedKeyIsInspectedAndDeletedByItsTextOrItsHash(t *testing.T) {
	t.Parallel()
	onEachServer(t, func(t *testing.T, site *backends.Site, url string) {
		tokens, err := aside.NewCache(site.Open(), aside.CacheOptions[string, int]{
			Name: "token", Namespace: "app", TTL: ttl.Hot(), HashKeys: true,
			Loader: func(context.Context, string) (int, error) { return 1, nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		defer tokens.Close(t.Context())
		name := tokens.ServerKey("s3cret")
		for _, args := range [][]string{{"s3cret", "--hashed"}, {name[len("app:token:"):]}} {
			if _, err := tokens.Load(t.Context(), "s3cret"); err != nil {
				t.Fatal(err)
			}
			bestby(t, 0, words("inspect", url, name), "kind value")
			bestby(t, 0, words("inspect", url, "app:token:s3cret", "--hashed"), name)
			bestby(t, 0, inApp(append(words("delete", url, "token"), args...)...), "deleted "+name)
			bestby(t, exitProblem, words("inspect", url, name), "there is no key")
		}
	})
}
