//go:build unix

package proof

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func TestNoCacheEntryOrTagReturnsAfterARestartOrFailover(t *testing.T) {
	eachRollback(t, func(t *testing.T, r rollback) {
		o := rowOptions()
		o.Tags = func(key int) []string { return []string{fmt.Sprint("tag ", key)}[:key%2] }
		reader := newCache(t, r.at, o)
		b, closeBackend := r.at.patient().open()
		writer := must(aside.NewCache(b, o))
		keys := fill(t, writer, sized(40, 1000))
		for _, key := range keys {
			awaitCaching(t, reader, key, 0)
		}

		lose := r.begin()
		var tags []string
		var untagged []int
		for _, key := range keys {
			if tags = append(tags, o.Tags(key)...); key%2 == 0 {
				untagged = append(untagged, key)
			}
		}
		_, _ = writer.Delete(t.Context(), untagged...), writer.DeleteTag(t.Context(), tags...) // Flush tells when they have landed
		must(0, writer.Flush(t.Context()))
		must(0, writer.Close(t.Context())) // so nobody is left to repeat them
		closeBackend()
		primary := lose()

		stored, restored := primary.Do("keys", "*")+" ", 0
		for _, key := range untagged {
			restored += strings.Count(strings.ReplaceAll(stored, "]", " "), reader.ServerKey(key)+" ")
		}
		if t.Logf("the server has %d of %d deleted entries again", restored, len(untagged)); restored == 0 && !r.racy {
			t.Fatal("the server lost no delete, so the test shows nothing")
		}
		if r.racy {
			probe := len(keys)
			testserver.Eventually(t, "the reader talks to the new primary", func() bool {
				probe++
				must(reader.Get(t.Context(), probe, row(1)))
				return primary.Do("exists", reader.ServerKey(probe)) == "1"
			})
		}
		time.Sleep(noticeBound)
		for _, key := range keys {
			awaitCaching(t, reader, key, 1) // which fails on the old row
		}
	})
}

func TestAnInvalidationThatTheOldPrimaryStillTookIsSentAgain(t *testing.T) {
	alone(t)
	old, promoted := testserver.StartRedis(t), testserver.StartRedis(t)
	promoted.Follow(old)
	promoted.CatchUp(old)
	o := rowOptions()
	o.Tags = func(key int) []string { return []string{fmt.Sprint("tag ", key)} }
	var named atomic.Pointer[testserver.Server] // the writer hears of the failover late
	named.Store(old)
	writer := newCache(t, target{Addrs: []string{old.Addr}, resolve: func() string { return named.Load().Addr }}.patient(), o)
	awaitCaching(t, writer, -1, 0)

	promoted.Do("replicaof", "no", "one")
	reader := newCache(t, target{Addrs: []string{promoted.Addr}}.patient(), o)
	keys := fill(t, reader, 4)
	must(0, writer.Delete(t.Context(), 0))
	must(0, writer.DeleteTag(t.Context(), "tag 1"))
	must(0, aside.Write(t.Context(), func(ctx context.Context) error {
		return errors.Join(writer.Delete(ctx, 2), writer.DeleteTag(ctx, "tag 3"))
	}))
	for _, key := range keys {
		must(reader.Peek(t.Context(), key)) // the new primary has heard nothing
	}

	named.Store(promoted)
	old.Follow(promoted)
	within(t, "they are sent again", timed(func() {
		for _, key := range keys {
			awaitRow(t, reader, key, 1)
		}
	}), repeatBound)
}

// awaitRow reads key until the cache no longer gives an older row.
func awaitRow(t *testing.T, c *aside.Cache[int, int], key, value int) {
	t.Helper()
	testserver.Eventually(t, fmt.Sprint("key ", key, " gives row ", value), func() bool {
		return must(c.Get(t.Context(), key, row(value))) == value
	})
}

func TestAReplicaIsNeverRead(t *testing.T) {
	alone(t)
	primary, replica := testserver.StartRedis(t), testserver.StartRedis(t)
	replica.Follow(primary)
	replica.CatchUp(primary)
	right, wrong := target{Addrs: []string{primary.Addr}}.patient(), target{Addrs: []string{replica.Addr}}.patient()
	store, cache := newSessions(t, right), newCache(t, right, rowOptions())
	store.set("ann", "logged in")
	awaitCaching(t, cache, 0, 0)
	replica.FallBehind(primary)
	must(0, store.Delete(t.Context(), "ann"))
	must(0, cache.Delete(t.Context(), 0))

	store, cache = newSessions(t, wrong), newCache(t, wrong, rowOptions())
	for range 3 {
		if got, err := store.Get(t.Context(), "ann"); !errors.Is(err, aside.ErrUnavailable) || !strings.Contains(err.Error(), "replica") {
			t.Errorf("the session is %q, %v; want an outage that names the replica", got, err)
		}
		if got, err := cache.Get(t.Context(), 0, row(1)); got != 1 || err != nil {
			t.Errorf("the row is %d, %v; want 1 from the loader", got, err)
		}
	}
}

func TestTheLocalTierKeepsItsBoundAfterASentinelFailover(t *testing.T) {
	alone(t)
	s, o := testserver.StartSentinel(t), rowOptions()
	o.Local = aside.LocalOptions{Size: 10, MaxAge: time.Hour}
	reader := newCache(t, watchedBy(s), o)
	awaitLocal := func(value int) {
		testserver.Eventually(t, "the local tier answers", func() bool {
			before := reader.Stats().LocalHits
			return must(reader.Get(t.Context(), 0, row(value))) == value && reader.Stats().LocalHits > before
		})
	}
	awaitLocal(0)
	s.Replica.CatchUp(s.Primary)
	s.Promote()
	s.AwaitSwitch()
	// Or the sentinel would end the subscription itself, when it demotes the old primary.
	s.Replica.Do("acl", "setuser", "default", "-client|kill", "-slaveof", "-replicaof")

	writer := newCache(t, target{Addrs: []string{s.Primary.Addr}}.patient(), o)
	must(0, writer.Delete(t.Context(), 0))
	within(t, "the copy from before is dropped", timed(func() { awaitRow(t, reader, 0, 1) }), 2*time.Second)
	awaitLocal(1)
	must(0, writer.Delete(t.Context(), 0))
	if got := must(reader.Get(t.Context(), 0, row(2))); got != 2 {
		t.Errorf("read row %d after its Delete on the new primary had returned", got)
	}
}
