package goredis_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func TestARenewalCountsOnlyOnceItsPingIsAnswered(t *testing.T) {
	t.Parallel()
	server, m := testserver.StartRedis(t), &muffler{}
	l := startTier(t, &redis.UniversalOptions{Addrs: []string{server.Addr}, Dialer: m.dial}, nil)
	m.on.Store(true)
	muffled := time.Now()
	mustApply(t, open(t, at(server.Addr)), deleteRow)
	l.wantNoPermit()
	if asked := l.until.Load().Add(-495 * time.Millisecond); asked.After(muffled) {
		t.Errorf("got a permit from %v after the last pong could arrive, want none", asked.Sub(muffled))
	}
	l.wantEnd("went silent")
}

func TestARefusedPublishEndsTheSubscriptions(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string][]any{
		"the command":         {"allchannels", "-publish"},
		"the topic's channel": {"resetchannels", "&" + permits},
	} {
		for state, maxMemory := range map[string]int{"with room": 0, "full for a moment": 1} {
			t.Run(name+"/"+state, func(t *testing.T) {
				t.Parallel()
				server := testserver.StartRedis(t)
				server.Do(append([]any{"acl", "setuser", "writer", "on", ">secret", "~*", "+@all"}, rules...)...)
				client := backends.Owned(redis.NewClient(&redis.Options{Addr: server.Addr, Username: "writer", Password: "secret"}), nil)(t)
				client.AddHook(limitMemory(maxMemory))
				log := &testserver.Log{}
				writer := backends.Owned(goredis.New(client, goredis.WithTimeout(backends.Patient), goredis.WithLogger(log.Logger())))(t)
				l := startTier(t, at(server.Addr), nil)
				mustApply(t, writer, deleteRow)
				l.wantNoPermit()
				l.wantEnd("")
				if got := log.Count("refuses PUBLISH"); got != 1 {
					t.Errorf("got %d warnings in %q, want 1", got, log)
				}
			})
		}
	}
}

func TestAGapEndsTheSubscription(t *testing.T) {
	t.Parallel()
	const skipRound = `local number = redis.call('HINCRBY', KEYS[1], 'round', 2)
		return redis.call('PUBLISH', KEYS[1], redis.call('HGET', KEYS[1], 'id') .. ':' .. number)`
	for name, gap := range map[string]struct {
		command func(listener string) []any
		want    string
	}{
		"a skipped round":      {func(string) []any { return []any{"eval", skipRound, 1, permits} }, "was not heard"},
		"an unpublished round": {func(string) []any { return []any{"hincrby", permits, "round", 1} }, "was not heard"},
		"a lost field":         {func(listener string) []any { return []any{"hdel", permits, "permit:" + listener} }, "has lost"},
		"a lost hash":          {func(string) []any { return []any{"del", permits} }, "has lost"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t)
			l := startTier(t, at(server.Addr), nil)
			server.Do(gap.command(listenerOn(t, server))...)
			l.wantEnd(gap.want)
		})
	}
}

func TestANewSubscriptionStartsFromTheCurrentRound(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	writer := open(t, at(server.Addr))
	startTier(t, at(server.Addr), nil)
	for range 2 { // rounds that the late tier never hears
		mustApply(t, writer, deleteRow)
	}
	late := startTier(t, at(server.Addr), nil)
	mustApply(t, writer, deleteRow)
	late.awaitRenewal()
}

func TestAnAcknowledgementForAnEarlierHashIsIgnored(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	writer, earlier := open(t, at(server.Addr)), startTier(t, at(server.Addr), nil)
	oldID := server.Do("hget", permits, "id")
	server.Do("del", permits)
	earlier.wantEnd("has lost")

	l := startTier(t, at(server.Addr), nil)
	l.stall(server)
	server.Do("hset", permits, "heard:"+listenerOn(t, server), oldID+":1")
	mustApply(t, writer, deleteRow) // round 1 of the new hash
	l.wantNoPermit()
}

func TestTheRoundsOfAnotherDatabaseAreIgnored(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	other := &redis.UniversalOptions{Addrs: []string{server.Addr}, DB: 1}
	l := startTier(t, at(server.Addr), nil)
	startTier(t, other, nil)
	mustApply(t, open(t, other), deleteRow)
	l.awaitRenewal()
	if got, want := server.Do("hget", permits, "heard:"+listenerOn(t, server)), server.Do("hget", permits, "id")+":0"; got != want {
		t.Errorf("the listener has acknowledged %q, want %q", got, want)
	}
	mustApply(t, open(t, at(server.Addr)), deleteAndStall)
	l.wantNoPermit()
}

func TestASubscriptionStopsServingBeforeItGivesItsPermitBack(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	client := testserver.Client(t, server.Addr)
	var hashesAtStop atomic.Int64
	l := startTier(t, at(server.Addr), func() {
		time.Sleep(100 * time.Millisecond) // time enough to give it back too early
		hashesAtStop.Store(client.Exists(t.Context(), permits).Val())
	})
	l.cancel()
	l.wantEnd("canceled")
	if got := hashesAtStop.Load(); got != 1 {
		t.Errorf("got %d hashes while the listener still served, want 1", got)
	}
	testserver.Eventually(t, "the hash is gone", func() bool { return client.DBSize(t.Context()).Val() == 0 })
}

func TestAnOpThatIsSentAgainAfterNOSCRIPTGetsItsRound(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	writer, l := open(t, at(server.Addr)), startTier(t, at(server.Addr), nil)
	mustApply(t, writer, deleteRow)
	server.Do("script", "flush")
	l.awaitRenewal() // which loads the script of rounds, but not that of ops
	mustApply(t, writer, deleteAndStall)
	l.wantNoPermit()
}

func TestAnOpThatAHoldRefusesGetsItsRound(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	writer, l := open(t, at(server.Addr)), startTier(t, at(server.Addr), nil)
	op := deleteRow
	op.If, op.Match = backend.UnlessPrefix, []byte("hold")
	server.Do("set", op.Key, "hold of another process")
	l.stall(server)
	if err := apply(t, writer, op); !errors.Is(err, backend.ErrConflict) {
		t.Errorf("got the error %v, want a conflict", err)
	}
	l.wantNoPermit()
}

func TestAnOpThatIsAnsweredLateGetsItsRound(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	relay := testserver.NewRelay(t, server.Addr)
	writer := backends.Owned(goredis.New(testserver.Client(t, relay.Addr), goredis.WithTimeout(100*time.Millisecond)))(t)
	testserver.Eventually(t, "the writer is connected", func() bool { return apply(t, writer, deleteRow) == nil })
	l := startTier(t, at(server.Addr), nil)
	relay.Hang()
	err := apply(t, writer, deleteAndStall)
	relay.Heal()
	late, ok := errors.AsType[*backend.LateError](err)
	if !ok {
		t.Skipf("the machine is too busy to send the op in time: %v", err)
	}
	if err := late.Outcome(t.Context()); err != nil {
		if strings.Contains(err.Error(), "timeout") {
			t.Skipf("the machine is too busy to deliver the answer in time: %v", err)
		}
		t.Errorf("got the outcome %v, want success", err)
	}
	l.wantNoPermit()
}

func TestAWriterThatCannotStartARoundOnAFullServerOutwaitsThePermits(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	writer, log := openLogged(t, at(server.Addr))
	l := startTier(t, at(server.Addr), nil)
	l.stall(server)
	server.Do("config", "set", "maxmemory", 1)
	mustApply(t, writer, deleteRow)
	l.wantNoPermit()
	if !l.hasEnded() {
		log.wantOnly(t, "waits half a second")
	}
}

func TestAWriterWaitsForAPermitWhoseSubscriberRedisNoLongerCounts(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	writer, l := open(t, at(server.Addr)), startTier(t, at(server.Addr), nil)
	l.stall(server)
	server.Do("client", "kill", "type", "pubsub")
	mustApply(t, writer, deleteRow)
	l.wantNoPermit()
}

func TestADeadListenerThatRedisStillCountsDelaysWritersOnlyUntilItsPermitEnds(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	client := testserver.Client(t, server.Addr)
	writer, l := open(t, at(server.Addr)), startTier(t, at(server.Addr), nil)
	mustApply(t, writer, deleteAndStall)
	l.wantNoPermit()

	// One quick op is proof, since an op that waited for the listener would take 500 ms.
	testserver.Eventually(t, "an op does not wait", func() bool {
		began := time.Now()
		mustApply(t, writer, deleteRow)
		return time.Since(began) < 400*time.Millisecond
	})
	testserver.Eventually(t, "a writer removes what the listener has left", func() bool {
		mustApply(t, writer, deleteRow)
		return client.DBSize(t.Context()).Val() == 0
	})
	if got := client.PubSubNumSub(t.Context(), permits).Val()[permits]; got != 1 && !l.hasEnded() {
		t.Errorf("Redis counts %d subscribers, want 1", got)
	}
}
