package coalesce

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/backend"
)

var errGaveUp = errors.New("the driver gave up")

// writeServer takes a second over a batch, unless it starts with the key "quick".
type writeServer struct {
	slowServer
	mu      sync.Mutex
	applied []string
}

func (s *writeServer) Write(ctx context.Context, ops []backend.Op, errs []error) {
	if ops[0].Key != "quick" {
		time.Sleep(time.Second)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, op := range ops {
		switch {
		case ctx.Err() != nil:
			errs[i] = ctx.Err()
		case op.Key == "conflict":
			errs[i] = backend.ErrConflict
		case op.Key == "dead":
			errs[i] = errGaveUp
		case backend.Patient(ctx):
			s.applied = append(s.applied, "patient "+op.Key)
		default:
			s.applied = append(s.applied, op.Key)
		}
	}
}

type writeFunc = func(ctx context.Context, key string) error

// writing runs test on one lane, and then checks what the server applied.
func writing(t *testing.T, batch int, want []string, test func(t *testing.T, m *Mux, write writeFunc)) {
	synctest.Test(t, func(t *testing.T) {
		var shard *Shard
		m, _ := New(DefaultTimeout, func(string) *Shard { return shard })
		server := &writeServer{}
		shard = NewShard(m, "slow", server, Limits{1, 1, batch})
		test(t, m, func(ctx context.Context, key string) error { return m.Apply(ctx, []backend.Op{{Key: key}})[0] })
		time.Sleep(time.Minute)
		_ = m.Close()
		if !slices.Equal(server.applied, want) {
			t.Errorf("the server applied %q, want %q", server.applied, want)
		}
	})
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAPatientRequestOutlastsTheTimeoutAndDelaysNoOther(t *testing.T) {
	writing(t, 1, []string{"quick", "patient k"}, func(t *testing.T, _ *Mux, write writeFunc) {
		go func() { wantError(t, write(backend.WithPatience(t.Context()), "k"), nil) }()
		synctest.Wait()
		wantError(t, write(t.Context(), "quick"), nil)
	})
}

func TestAPatientRequestIsNotSentAfterItsCallerLeft(t *testing.T) {
	for _, batch := range []int{1, MaxBatch} {
		writing(t, batch, []string{"patient first", "patient last"}, func(t *testing.T, _ *Mux, write writeFunc) {
			stays := backend.WithPatience(t.Context())
			leaves, cancel := context.WithTimeout(stays, time.Second/2)
			defer cancel()
			start := func(ctx context.Context, key string, want error) {
				go func() { wantError(t, write(ctx, key), want) }()
				synctest.Wait()
			}
			start(stays, "first", nil)
			start(leaves, "left", context.DeadlineExceeded)
			start(stays, "conflict", backend.ErrConflict)
			start(leaves, "left too", context.DeadlineExceeded)
			start(stays, "last", nil)
			time.Sleep(time.Second)
		})
	}
}

func TestTheServersContextEndsWithTheLastPatientCallerOrClose(t *testing.T) {
	writing(t, 1, nil, func(t *testing.T, m *Mux, write writeFunc) {
		ctx, cancel := context.WithTimeout(backend.WithPatience(t.Context()), time.Second/2)
		defer cancel()
		wantError(t, write(ctx, "k"), context.DeadlineExceeded)
		time.AfterFunc(time.Second, func() { _ = m.Close() })
		wantError(t, write(backend.WithPatience(t.Context()), "k"), errClosedUnanswered)
	})
}

func TestPatientRequestsDoNotPileUpBehindADeadServer(t *testing.T) {
	writing(t, 1, nil, func(t *testing.T, _ *Mux, write writeFunc) {
		start := time.Now()
		var all sync.WaitGroup
		for range 100 {
			all.Go(func() { wantError(t, write(backend.WithPatience(t.Context()), "dead"), errGaveUp) })
		}
		all.Wait()
		if took := time.Since(start); took > 2*time.Second {
			t.Errorf("they failed after %v, want at most two of the driver's timeouts", took)
		}
	})
}

func TestALateWriteReportsItsRealOutcome(t *testing.T) {
	writing(t, 1, []string{"k"}, func(t *testing.T, _ *Mux, write writeFunc) {
		for key, want := range map[string]error{"k": nil, "conflict": backend.ErrConflict, "dead": errGaveUp} {
			err := write(t.Context(), key)
			late, ok := errors.AsType[*backend.LateError](err)
			if !ok {
				t.Fatalf("got %v, want a LateError", err)
			}
			if err := write(t.Context(), "unsent"); err == nil || errors.As(err, new(*backend.LateError)) {
				t.Errorf("an op that was never sent got %#v, want a plain error", err)
			}
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			wantError(t, late.Outcome(ended), context.Canceled)
			wantError(t, late.Outcome(t.Context()), want)
		}
	})
}
