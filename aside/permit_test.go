package aside_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

const (
	grantsWithoutLocal = "~bb:* &bb:* +get +mget +set +del +getrange +exists +strlen +eval +evalsha +publish +subscribe +ping +info"
	grantsForLocal     = "+hget +hset +hdel +hgetall +hincrby +time"
)

// privateRedis starts a server whose namespace is bb.
func privateRedis(t *testing.T, f testserver.Flavour) (*testserver.Server, *site) {
	server := f.Start(t)
	s := backends.At(t, "redis", server.Addr)
	s.Namespace = "bb"
	return server, s
}

func backendOn(t *testing.T, client redis.UniversalClient) *goredis.Backend {
	return backends.Owned(goredis.New(backends.Owned(client, nil)(t), goredis.WithTimeout(backends.Patient)))(t)
}

func grant(server *testserver.Server, rules string) {
	command := []any{"acl", "setuser", "app", "on", ">secret"}
	for rule := range strings.FieldsSeq(rules) {
		command = append(command, rule)
	}
	server.Do(command...)
}

func clientAsApp(addr string) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: addr, Username: "app", Password: "secret"})
}

// slowSubscription makes a subscription hear everything late.
type slowSubscription struct {
	net.Conn
	subscribed atomic.Bool
}

func dialSlowSubscription(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &slowSubscription{Conn: conn}, nil
}

func (c *slowSubscription) Write(data []byte) (int, error) {
	if strings.Contains(string(data), "\r\nsubscribe\r\n") {
		c.subscribed.Store(true)
	}
	return c.Conn.Write(data)
}

func (c *slowSubscription) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if c.subscribed.Load() {
		time.Sleep(50 * time.Millisecond)
	}
	return n, err
}

// wantNoOldCopy changes a row in each way, and reads it as soon as the writer returns.
func wantNoOldCopy(t *testing.T, reader, writer *cache) {
	t.Helper()
	db := &database{}
	for way, invalidate := range invalidations {
		db.makeLocal(t, reader, way)
		db.set(way, "new")
		check(t, invalidate(t.Context(), writer, way))
		db.wantRow(t, reader, way, "new")

		key := way + " in a Write"
		db.makeLocal(t, reader, key)
		check(t, aside.Write(t.Context(), func(ctx context.Context) error {
			defer db.set(key, "new")
			return invalidate(ctx, writer, key)
		}))
		db.wantRow(t, reader, key, "new")
	}
}

func TestASlowListenerServesNoOldCopy(t *testing.T) {
	t.Parallel()
	sentinel := func(t *testing.T, byLatency bool) func() redis.UniversalClient {
		addrs := []string{testserver.StartSentinel(t).Watcher.Addr}
		return func() redis.UniversalClient {
			o := &redis.FailoverOptions{MasterName: testserver.MasterName, SentinelAddrs: addrs, RouteByLatency: byLatency, Dialer: dialSlowSubscription}
			if byLatency {
				return redis.NewFailoverClusterClient(o)
			}
			return redis.NewFailoverClient(o)
		}
	}
	for name, start := range map[string]func(*testing.T) func() redis.UniversalClient{
		"standalone": func(t *testing.T) func() redis.UniversalClient {
			addr := testserver.Redis(t)
			return func() redis.UniversalClient {
				return redis.NewClient(&redis.Options{Addr: addr, Dialer: dialSlowSubscription})
			}
		},
		"Sentinel":                     func(t *testing.T) func() redis.UniversalClient { return sentinel(t, false) },
		"Sentinel with RouteByLatency": func(t *testing.T) func() redis.UniversalClient { return sentinel(t, true) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, connect := backends.At(t, "redis", ""), start(t)
			wantNoOldCopy(t, cacheOn(t, s, backendOn(t, connect()), withLocal()), cacheOn(t, s, backendOn(t, connect()), options{}))
		})
	}
}

func TestADeleteThatFindsAnotherProcesssHoldWaitsForTheListeners(t *testing.T) {
	t.Parallel()
	server, s := privateRedis(t, testserver.DefaultRedis)
	b, relay := s.OpenRelayed(250 * time.Millisecond)
	db, reader := &database{}, cacheOn(t, s, b, withLocal())
	holder, deleter := newCache(t, s, options{}), newCache(t, s, options{})
	db.makeLocal(t, reader, "key")
	relay.Hang()
	held := make(chan error, 1)
	deleted, finish := context.WithCancel(t.Context())
	defer finish()
	go func() {
		held <- aside.Write(t.Context(), func(ctx context.Context) error {
			defer func() { <-deleted.Done() }()
			return holder.Delete(ctx, "key")
		})
	}()
	server.Await(1, "cmdstat_publish", "info", "commandstats") // the hold is in place
	db.set("key", "new")
	check(t, deleter.Delete(t.Context(), "key"))
	db.wantRow(t, reader, "key", "new")
	finish()
	check(t, <-held)
	relay.Heal()
}

func TestAGapDropsTheCopies(t *testing.T) {
	t.Parallel()
	for name, gap := range map[string][]any{"a missed round": {"hincrby", "bb:#local", "round", 1}, "a lost permit": {"del", "bb:#local"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, s := privateRedis(t, testserver.DefaultRedis)
			db, reader := &database{}, newCache(t, s, withLocal())
			db.makeLocal(t, reader, "key")
			db.set("key", "new")
			server.Do("del", reader.ServerKey("key")) // an invalidation that nobody hears
			server.Do(gap...)
			db.awaitRow(t, reader, "key")
			db.makeLocal(t, reader, "other")
			db.wantRow(t, reader, "key", "new")
		})
	}
}

func TestAProcessThatClosesLeavesNoPermitToWaitFor(t *testing.T) {
	t.Parallel()
	for _, what := range []string{"the Cache", "the Cache but not its sibling", "the backend"} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			server, s := privateRedis(t, testserver.DefaultRedis)
			db, client := &database{}, testserver.Client(t, server.Addr)
			b := backendOn(t, redis.NewClient(&redis.Options{Addr: server.Addr}))
			reader := cacheOn(t, s, b, withLocal())
			if what == "the Cache but not its sibling" {
				db.wantRow(t, cacheOn(t, s, b, options{Name: "sibling"}), "key", "key")
			}
			db.makeLocal(t, reader, "key")
			if what == "the backend" {
				check(t, b.Close())
			} else {
				check(t, reader.Close(t.Context()))
			}
			// The hash has no expiry and there is no writer, so only the listener can remove it.
			testserver.Eventually(t, "the hash is gone", func() bool {
				n, err := client.Exists(t.Context(), "bb:#local").Result()
				return n == 0 && err == nil
			})
		})
	}
}

// trips counts a client's round trips.
type trips struct{ atomic.Int64 }

func (*trips) DialHook(next redis.DialHook) redis.DialHook { return next }

func (n *trips) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { n.Add(1); return next(ctx, cmd) }
}

func (n *trips) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { n.Add(1); return next(ctx, cmds) }
}

func TestOnlyLocalNeedsFurtherPermissions(t *testing.T) {
	t.Parallel()
	for name, flavour := range map[string]testserver.Flavour{
		"Redis 6": testserver.Redis6, "Redis 7": testserver.DefaultRedis, "Redis 8": testserver.Redis8, "Valkey": testserver.Valkey,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, s := privateRedis(t, flavour)
			grant(server, "resetchannels "+grantsWithoutLocal)
			client, sent := clientAsApp(server.Addr), &trips{}
			client.AddHook(sent)
			writer := cacheOn(t, s, backendOn(t, client), options{})
			began := time.Now()
			check(t, writer.Delete(t.Context(), "connect"))
			for way, invalidate := range invalidations {
				before := sent.Load()
				check(t, invalidate(t.Context(), writer, "key"))
				got := sent.Load() - before
				checksOfLife := int64(time.Since(began) / (500 * time.Millisecond)) // none, unless the machine stalled
				if got < 1 || got > 1+checksOfLife {
					t.Errorf("got %d round trips %s, want 1 and at most %d in the background", got, way, checksOfLife)
				}
			}
			equal(t, "refused commands that concern permits", strings.Count(server.Do("acl", "log"), "lua"), 0)

			db, log, o := &database{}, &testserver.Log{}, withLocal()
			o.Logger = log.Logger()
			reader := cacheOn(t, s, backendOn(t, clientAsApp(server.Addr)), o)
			admin := testserver.Client(t, server.Addr)
			testserver.Eventually(t, "it has tried to subscribe three times", func() bool {
				db.wantRow(t, reader, "key", "key")
				_, stats, _ := strings.Cut(admin.Info(t.Context(), "commandstats").Val(), "cmdstat_subscribe:calls=")
				calls := 0
				_, _ = fmt.Sscanf(stats, "%d", &calls)
				return calls >= 3
			})
			equal(t, "local hits", reader.Stats().LocalHits, 0)
			if log.Count("the local tier is bypassed") != 1 || log.Count("bestby doctor") != 1 {
				t.Errorf("got the log %q, want one warning that points to doctor", log)
			}

			grant(server, grantsForLocal)
			wantNoOldCopy(t, reader, writer)
		})
	}
}

// afterPolls is a hook that runs when a writer asks whether its round has been heard.
type afterPolls func()

func (afterPolls) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (afterPolls) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (f afterPolls) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		if args := cmds[len(cmds)-1].Args(); args[len(args)-1] == "poll" {
			f()
		}
		return err
	}
}

func TestAContextThatEndsDuringTheWaitIsNoOutage(t *testing.T) {
	t.Parallel()
	for way, invalidate := range invalidations {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			server, s := privateRedis(t, testserver.DefaultRedis)
			server.Do("hset", "bb:#local", "id", "x", "permit:silent", time.Now().Add(time.Hour).UnixMilli(), "heard:silent", "x:0")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			client, polls := redis.NewClient(&redis.Options{Addr: server.Addr}), atomic.Int64{}
			client.AddHook(afterPolls(func() {
				if polls.Add(1) == 10 { // by then the caller has its answer, and waits
					cancel()
				}
			}))
			writer := cacheOn(t, s, backendOn(t, client), options{})
			err := invalidate(ctx, writer, "key")
			if err == nil {
				t.Skip("the machine is too busy to end the context within the wait")
			}
			is(t, err, aside.ErrPending, context.Canceled)
			if errors.Is(err, aside.ErrUnavailable) {
				t.Errorf("got the error %v, want no ErrUnavailable", err)
			}
			equal(t, "backend errors", writer.Stats().BackendErrors, 0)
			server.Do("del", "bb:#local")
		})
	}
}

type callerMark struct{}

// callersReads counts the reads that are made with a context that has callerMark.
type callersReads struct {
	*goredis.Backend
	count atomic.Int64
}

func (b *callersReads) Get(ctx context.Context, keys []string, results []backend.Result) {
	if ctx.Value(callerMark{}) != nil {
		b.count.Add(1)
	}
	b.Backend.Get(ctx, keys, results)
}

func TestALocalHitMakesNoRequestAtTwoReadsASecond(t *testing.T) {
	t.Parallel()
	s := backends.NewSite(t, "redis")
	b := &callersReads{Backend: backendOn(t, redis.NewClient(&redis.Options{Addr: testserver.Redis(t)}))}
	db, reader, ctx := &database{}, cacheOn(t, s, b, withLocal()), context.WithValue(t.Context(), callerMark{}, true)
	check(t, errOf(reader.Get(ctx, "key", db.load)))
	if b.count.Load() == 0 {
		t.Fatal("got no request for a miss, want it counted")
	}
	db.makeLocal(t, reader, "key")

	// A busy machine can let a permit lapse, so it has several tries at a run of four.
	run := 0
	testserver.Eventually(t, "four reads in a row make no request", func() bool {
		time.Sleep(500 * time.Millisecond)
		before := b.count.Load()
		check(t, errOf(reader.Get(ctx, "key", db.load)))
		if run++; b.count.Load() != before {
			run = 0
		}
		return run == 4
	})
}
