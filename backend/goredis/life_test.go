package goredis_test

import (
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// noticeTime is how out of date a life may be.
const noticeTime = 50 * time.Millisecond

type logbook struct {
	mu    sync.Mutex
	lines []string
}

func (l *logbook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

func (l *logbook) wantOnly(t *testing.T, text string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.lines) != 1 || !strings.Contains(l.lines[0], text) {
		t.Errorf("the log has %q, want one line with %q", l.lines, text)
	}
}

func openLogged(t *testing.T, o *redis.UniversalOptions) (*goredis.Backend, *logbook) {
	log, client := &logbook{}, backends.Owned(redis.NewUniversalClient(o), nil)(t)
	return backends.Owned(goredis.New(client, goredis.WithTimeout(backends.Patient), goredis.WithLogger(slog.New(slog.NewTextHandler(log, nil)))))(t), log
}

// lifeOf waits for a server that is starting.
func lifeOf(t *testing.T, b backend.Backend, key string) (life uint64) {
	t.Helper()
	testserver.Eventually(t, "a read succeeds", func() bool {
		got := get(t, b, key)
		life = got.Life
		return got.Err == nil
	})
	if last := b.(backend.Mortal).Life(key); life == 0 || last != life {
		t.Fatalf("the read had life %d, and Life says %d; want one number that is not 0", life, last)
	}
	return life
}

func follow(replica, primary *testserver.Server) {
	host, port, _ := net.SplitHostPort(primary.Addr)
	replica.Do("replicaof", host, port)
}

func TestARestartAndAPromotionEachStartALife(t *testing.T) {
	t.Parallel()
	for name, flavour := range map[string]testserver.Flavour{"default": testserver.DefaultRedis, "Redis 6": testserver.Redis6, "Redis 8": testserver.Redis8, "Valkey": testserver.Valkey} {
		t.Run(name, func(t *testing.T) {
			server := flavour.Start(t)
			b := open(t, at(server.Addr))
			first := lifeOf(t, b, "k")
			time.Sleep(noticeTime)
			if again := lifeOf(t, b, "k"); again != first {
				t.Errorf("the life went from %d to %d for no reason", first, again)
			}

			server.Do("save")
			server.Stop()
			server.Start()
			time.Sleep(noticeTime)
			restarted := lifeOf(t, b, "k")

			follow(server, flavour.Start(t))
			server.Do("replicaof", "no", "one")
			time.Sleep(noticeTime)
			if err := apply(t, b, backend.Op{Key: "k"}); err != nil {
				t.Fatal(err)
			}
			if promoted := b.(backend.Mortal).Life("k"); restarted == first || promoted == first || promoted == restarted {
				t.Errorf("the lives are %d, %d and %d, want three different ones", first, restarted, promoted)
			}
		})
	}
}

func TestAReadThatIsHeldUpHasTheLifeThatAnsweredIt(t *testing.T) {
	t.Parallel()
	server, other := testserver.StartRedis(t), testserver.StartRedis(t)
	relay := testserver.NewRelay(t, server.Addr)
	b := open(t, at(relay.Addr))
	lifeOf(t, b, "k")
	time.Sleep(noticeTime)
	before, requests := lifeOf(t, b, "k"), relay.Requests.Load()

	relay.Hang()
	late := make(chan backend.Result)
	go func() { late <- get(t, b, "k") }()
	testserver.Eventually(t, "the read is sent", func() bool { return relay.Requests.Load() > requests })
	follow(server, other)
	server.Do("replicaof", "no", "one")
	time.Sleep(noticeTime)
	relay.Heal()
	if got := <-late; got.Err != nil || got.Life == before {
		t.Errorf("got %+v, want a life other than %d", got, before)
	}
}

func TestAReplicaIsNeitherReadNorBelieved(t *testing.T) {
	t.Parallel()
	primary, replica := testserver.StartRedis(t), testserver.StartRedis(t)
	primary.Do("mset", "a", "v", "b", "v")
	follow(replica, primary)
	replica.Await(1, "v", "get", "a")
	b, results := open(t, at(replica.Addr)), make([]backend.Result, 2)
	b.Get(t.Context(), []string{"a", "b"}, results)
	conflicting := backend.Op{Key: "a", If: backend.IfHead, Match: []byte("other")}
	for i, err := range []error{results[0].Err, results[1].Err, get(t, b, "a").Err, apply(t, b, conflicting)} {
		if err == nil || !strings.Contains(err.Error(), "is a replica") {
			t.Errorf("request %d: got %v, want an error that names the replica", i, err)
		}
	}
}

func TestAServerThatDoesNotTellItsLifeWorksAndIsLoggedOnce(t *testing.T) {
	t.Parallel()
	for cause, start := range map[string]func() string{
		"NOPERM": func() string {
			server := testserver.StartRedis(t)
			server.Do("acl", "setuser", "default", "-info", "-echo")
			return server.Addr
		},
		"unknown command": func() string { return testserver.StartRedis(t, "--rename-command", "info", "").Addr },
		"keeps changing":  func() string { return testserver.StartProxy(t, testserver.FirstKey).Addr },
	} {
		b, log := openLogged(t, at(start()))
		if err := apply(t, b, backend.Op{Key: "k", Value: []byte("v")}); err != nil {
			t.Fatal(err)
		}
		testserver.Eventually(t, "the life is 0", func() bool { return get(t, b, "k").Life == 0 })
		time.Sleep(noticeTime)
		if got := get(t, b, "k"); string(got.Value) != "v" || got.Life != 0 {
			t.Errorf("%s: got %+v, want v in life 0", cause, got)
		}
		log.wantOnly(t, cause)
	}
}

func TestAPatientRequestOutwaitsTheBackendsOwnLimit(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	client := backends.Owned(redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: time.Minute}), nil)(t)
	b := backends.Owned(goredis.New(client))(t)
	ctx, op := backend.WithPatience(t.Context()), []backend.Op{{Key: "k"}}
	before := b.Apply(ctx, op)[0]
	server.Do("client", "pause", 1500)
	if err := errors.Join(before, b.Apply(ctx, op)[0]); err != nil {
		t.Errorf("got %v, want the write to wait", err)
	}
}

func TestANewLifeIsLoggedOnceWithItsEffectAndCauses(t *testing.T) {
	t.Parallel()
	for effect, options := range map[string][]goredis.Option{"were emptied": nil, "are kept": {goredis.WithWarmFailover()}} {
		server, log := testserver.StartRedis(t), &testserver.Log{}
		options = append(options, goredis.WithTimeout(backends.Patient), goredis.WithLogger(log.Logger()))
		b := backends.Owned(goredis.New(testserver.Client(t, server.Addr), options...))(t)
		first := lifeOf(t, b, "k")
		follow(testserver.StartRedis(t), server) // which is what redis-cli --rdb does
		testserver.Eventually(t, "the life changes", func() bool { return lifeOf(t, b, "k") != first })
		for range 5 {
			lifeOf(t, b, "k")
		}
		if log.Count("\n") != 1 || log.Count(effect) != 1 || log.Count("--rdb") != 1 {
			t.Errorf("the log has %q, want one line with %q and the causes", log, effect)
		}
	}
}
