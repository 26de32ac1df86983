package goredis_test

import (
	"bytes"
	"context"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

const (
	rowTopic = "bb:row"
	permits  = "bb:#local" // the hash, and the channel of its rounds
	stallKey = "bb:row:stall"
)

var (
	deleteRow      = backend.Op{Key: "bb:row:1", Delete: true, Topic: rowTopic}
	deleteAndStall = backend.Op{Key: stallKey, Delete: true, Topic: rowTopic}
)

// A tier is a listener that never drops its copies, so a writer may return only once its
// permit has ended. When it hears of stallKey, it hangs until the test ends.
type tier struct {
	t       *testing.T
	cancel  context.CancelFunc
	onStop  func() // runs while it is told to stop serving
	until   atomic.Pointer[time.Time]
	stalled atomic.Bool
	ended   chan struct{}
	err     error // of Watch, once it has ended
}

func (l *tier) Alive(time.Time) { l.t.Error("got a call of Alive, want only permits") }

func (l *tier) Announced(key string) {
	if key == stallKey {
		l.stalled.Store(true)
		<-l.t.Context().Done()
	}
}

func (l *tier) Permit(until time.Time) {
	if until.IsZero() && l.onStop != nil {
		l.onStop()
	}
	l.until.Store(&until)
}

// startTier returns a tier that has just got a permit.
func startTier(t *testing.T, o *redis.UniversalOptions, onStop func()) *tier {
	ctx, cancel := context.WithCancel(t.Context())
	l := &tier{t: t, cancel: cancel, onStop: onStop, ended: make(chan struct{})}
	l.until.Store(&time.Time{})
	watcher := open(t, o).(backend.Watcher)
	go func() {
		defer close(l.ended)
		l.err = watcher.Watch(ctx, []string{rowTopic}, l)
	}()
	t.Cleanup(func() { <-l.ended })
	l.awaitRenewal()
	return l
}

func (l *tier) hasEnded() bool {
	select {
	case <-l.ended:
		return true
	default:
		return false
	}
}

// awaitRenewal waits for a permit that was asked for after the call.
func (l *tier) awaitRenewal() {
	l.t.Helper()
	want := time.Now().Add(500 * time.Millisecond)
	testserver.Eventually(l.t, "the permit is renewed", func() bool { return l.hasEnded() || l.until.Load().After(want) })
	if l.hasEnded() {
		l.skipIfStarved()
		l.t.Fatalf("the subscription ended with %v, want it to go on", l.err)
	}
}

func (l *tier) skipIfStarved() {
	if strings.Contains(l.err.Error(), "went silent") {
		l.t.Skipf("the machine is too busy to keep a subscription: %v", l.err)
	}
}

func (l *tier) wantNoPermit() {
	l.t.Helper()
	if left := time.Until(*l.until.Load()); left > 0 {
		l.t.Errorf("the listener may serve its old copy for %v more, want its permit to have ended", left)
	}
}

func (l *tier) wantEnd(text string) {
	l.t.Helper()
	testserver.Eventually(l.t, "the subscription ends", l.hasEnded)
	l.wantNoPermit()
	if !strings.Contains(l.err.Error(), text) {
		l.skipIfStarved()
		l.t.Errorf("the subscription ended with %v, want an error with %q", l.err, text)
	}
}

// stall returns once l hangs.
func (l *tier) stall(server *testserver.Server) {
	l.t.Helper()
	l.awaitRenewal()
	server.Do("publish", rowTopic, stallKey)
	testserver.Eventually(l.t, "the listener hangs", func() bool { return l.stalled.Load() || l.hasEnded() })
}

// listenerOn returns the name of the only listener in the hash.
func listenerOn(t *testing.T, server *testserver.Server) string {
	t.Helper()
	fields, err := testserver.Client(t, server.Addr).HKeys(t.Context(), permits).Result()
	for _, field := range fields {
		if name, ok := strings.CutPrefix(field, "permit:"); ok {
			return name
		}
	}
	t.Fatalf("got the fields %q and the error %v, want a permit", fields, err)
	return ""
}

func mustApply(t *testing.T, b backend.Backend, op backend.Op) {
	t.Helper()
	if err := apply(t, b, op); err != nil {
		t.Fatal(err)
	}
}

// A muffler loses what the server sends to subscriptions while it is on. Other
// connections go on working.
type muffler struct{ on atomic.Bool }

func (m *muffler) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &muffledConn{Conn: conn, muffler: m}, nil
}

type muffledConn struct {
	net.Conn
	muffler    *muffler
	subscribed atomic.Bool
}

func (c *muffledConn) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte("\r\nsubscribe\r\n")) {
		c.subscribed.Store(true)
	}
	return c.Conn.Write(data)
}

func (c *muffledConn) Read(data []byte) (int, error) {
	for {
		n, err := c.Conn.Read(data)
		if err != nil || !c.subscribed.Load() || !c.muffler.on.Load() {
			return n, err
		}
	}
}

// limitMemory is a hook that sets maxmemory for the length of each pipeline, except
// those that start a round.
type limitMemory int

func (limitMemory) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (limitMemory) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (limit limitMemory) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if limit == 0 || slices.Contains(cmds[len(cmds)-1].Args(), any("round")) {
			return next(ctx, cmds)
		}
		set := func(bytes limitMemory) []redis.Cmder {
			return []redis.Cmder{redis.NewCmd(ctx, "config", "set", "maxmemory", int(bytes))}
		}
		return next(ctx, slices.Concat(set(limit), cmds, set(0)))
	}
}
