package coalesce

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/backend"
)

// slowServer takes a while over each batch, and ten times that over a large value.
type slowServer struct{ takes time.Duration }

func (s slowServer) Read(ctx context.Context, keys []string, results []backend.Result) {
	takes := s.takes
	for i, key := range keys {
		if results[i].Value = []byte(key); key == "large" {
			results[i].Value, takes = make([]byte, largeValue), 10*s.takes
		}
	}
	select {
	case <-time.After(takes):
	case <-ctx.Done():
	}
}

func (slowServer) Write(context.Context, []backend.Op, []error) {}

func onOneLane(t *testing.T, takes time.Duration, test func(m *Mux, get func(string) backend.Result)) {
	synctest.Test(t, func(t *testing.T) {
		var shard *Shard
		m, _ := New(DefaultTimeout, func(string) *Shard { return shard })
		defer m.Close()
		shard = NewShard(m, "slow", slowServer{takes}, Limits{1, 1, 1})
		test(m, func(key string) backend.Result {
			results := make([]backend.Result, 1)
			m.Get(t.Context(), []string{key}, results)
			return results[0]
		})
	})
}

func TestALongQueueIsNoOutage(t *testing.T) {
	onOneLane(t, 100*time.Millisecond, func(_ *Mux, get func(string) backend.Result) {
		var all sync.WaitGroup
		for i := range 20 * MaxBatch {
			all.Go(func() {
				if got := get(strconv.Itoa(i)); got.Err != nil || string(got.Value) != strconv.Itoa(i) {
					t.Errorf("read %d: %+v", i, got)
				}
			})
		}
		all.Wait()
	})
}

func TestSilenceFailsAtTheTimeoutAndCloseAtOnce(t *testing.T) {
	onOneLane(t, time.Hour, func(m *Mux, get func(string) backend.Result) {
		start := time.Now()
		if err := get("k").Err; err == nil || time.Since(start) != DefaultTimeout {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
		time.AfterFunc(time.Millisecond, func() { _ = m.Close() })
		if err := get("k").Err; !errors.Is(err, backend.ErrClosed) {
			t.Errorf("got %v", err)
		}
	})
}

func TestALargeValueDoesNotStallSmallOnes(t *testing.T) {
	onOneLane(t, time.Millisecond, func(_ *Mux, get func(string) backend.Result) {
		get("large")
		go get("large")
		synctest.Wait()
		start := time.Now()
		if get("small"); time.Since(start) != time.Millisecond {
			t.Errorf("the small read took %v", time.Since(start))
		}
	})
}

func TestAQuietShardFreesItsLanesAndStillWorks(t *testing.T) {
	onOneLane(t, time.Millisecond, func(m *Mux, get func(string) backend.Result) {
		for range 2 {
			err := get("k").Err
			time.Sleep(2 * idleTime)
			shard := m.shards[0]
			shard.mu.Lock()
			if lanes := len(shard.prompt.reads.lanes); err != nil || lanes > 0 {
				t.Errorf("%v, and %d lanes", err, lanes)
			}
			shard.mu.Unlock()
		}
	})
}

func TestARemovedShardIsFreedAndFailsItsRequestsAsAnOutage(t *testing.T) {
	onOneLane(t, time.Hour, func(m *Mux, get func(string) backend.Result) {
		start := time.Now()
		time.AfterFunc(time.Millisecond, m.route("k").Remove)
		for _, request := range []string{"that was waiting", "that came later"} {
			if err := get("k").Err; err == nil || errors.Is(err, backend.ErrClosed) || time.Since(start) != time.Millisecond {
				t.Errorf("a read %s got %v after %v, want an outage after 1ms", request, err, time.Since(start))
			}
		}
		synctest.Wait()
		if len(m.shards) != 0 {
			t.Errorf("the Mux has %d shards, want none", len(m.shards))
		}
	})
}
