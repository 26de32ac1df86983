package coalesce

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/backend"
)

// loneServer says how a key was read, and never answers for the key "silent".
type loneServer struct {
	slowServer
	loneReads atomic.Int32
}

func (s *loneServer) Read(ctx context.Context, keys []string, results []backend.Result) {
	if keys[0] == "silent" {
		<-ctx.Done()
	}
	results[0] = backend.Result{Value: []byte("lane"), Err: ctx.Err()}
}

func (s *loneServer) ReadAlone(ctx context.Context, key string) (backend.Result, bool) {
	s.loneReads.Add(1)
	if key == "silent" {
		<-ctx.Done()
	}
	return backend.Result{Value: []byte("alone")}, ctx.Err() == nil && key != "refused"
}

func onAQuietShard(t *testing.T, test func(t *testing.T, s *loneServer, get func(context.Context, string) backend.Result)) {
	synctest.Test(t, func(t *testing.T) {
		var shard *Shard
		m, _ := New(DefaultTimeout, func(string) *Shard { return shard })
		defer m.Close()
		server := &loneServer{}
		shard = NewShard(m, "quiet", server, Limits{1, 1, 1})
		get := func(ctx context.Context, key string) backend.Result {
			results := make([]backend.Result, 1)
			m.Get(ctx, []string{key}, results)
			return results[0]
		}
		get(t.Context(), "first")
		test(t, server, get)
	})
}

func TestOnlyALoneReadWithTimeToSpareSkipsTheLanes(t *testing.T) {
	onAQuietShard(t, func(t *testing.T, _ *loneServer, get func(context.Context, string) backend.Result) {
		expect := func(ctx context.Context, key, want string) {
			t.Helper()
			if got := get(ctx, key); got.Err != nil || string(got.Value) != want {
				t.Errorf("%s: got %q, %v, want %q", key, got.Value, got.Err, want)
			}
		}
		hurried, cancel := context.WithTimeout(t.Context(), maxLoneWait)
		defer cancel()
		expect(t.Context(), "plain", "alone")
		expect(hurried, "hurried", "lane")
		expect(backend.WithPatience(t.Context()), "patient", "lane")
		expect(t.Context(), "refused", "lane")
		expect(t.Context(), "again", "alone")
		go get(t.Context(), "silent")
		synctest.Wait()
		expect(t.Context(), "second", "lane")
		time.Sleep(DefaultTimeout)
	})
}

func TestALoneReadOfASilentServerFailsAtTheTimeout(t *testing.T) {
	onAQuietShard(t, func(t *testing.T, s *loneServer, get func(context.Context, string) backend.Result) {
		start := time.Now()
		err := get(t.Context(), "silent").Err
		if took := time.Since(start); err == nil || took != DefaultTimeout || s.loneReads.Load() != 1 {
			t.Errorf("got %v after %v and %d lone reads, want an error after %v and 1", err, took, s.loneReads.Load(), DefaultTimeout)
		}
	})
}

func TestALoneReadHeedsACancellation(t *testing.T) {
	onAQuietShard(t, func(t *testing.T, _ *loneServer, get func(context.Context, string) backend.Result) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		start := time.Now()
		if err := get(ctx, "silent").Err; !errors.Is(err, context.Canceled) || time.Since(start) > maxLoneWait {
			t.Errorf("got %v after %v, want a cancellation within %v", err, time.Since(start), maxLoneWait)
		}
	})
}
