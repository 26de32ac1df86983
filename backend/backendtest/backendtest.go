// Package backendtest checks that a [backend.Backend] keeps its contract. Call [Run]
// from a test, with a function that opens your backend on a real server.
package backendtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bestby-go/bestby/backend"
)

// Run tests the backends that open returns, one for each subtest. They may share
// a server with others: the suite uses keys of its own, and flushes nothing.
func Run(t *testing.T, open func(*testing.T) backend.Backend) {
	for name, test := range map[string]func(suite){
		"values come back whole":               values,
		"conditions decide what is applied":    conditions,
		"a batch has a result for each key":    batches,
		"compare-and-swap is atomic":           atomicity,
		"lifetimes are never cut short":        lifetimes,
		"a refused value leaves the old one":   tooLarge,
		"an ended context fails at once":       endedContext,
		"applied ops are announced":            announcements,
		"its description does not change":      description,
		"a read sees each write that preceded": readsFollowWrites,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(suite{T: t, b: open(t), prefix: "backendtest:" + rand.Text() + ":"})
		})
	}
}

type suite struct {
	*testing.T
	b      backend.Backend
	prefix string
}

func (s suite) get(keys ...string) []backend.Result {
	s.Helper()
	results, full := make([]backend.Result, len(keys)), make([]string, len(keys))
	for i, key := range keys {
		full[i] = s.prefix + key
		results[i] = backend.Result{Value: []byte("left over"), Found: true}
	}
	s.b.Get(s.Context(), full, results)
	for i, result := range results {
		if result.Err != nil {
			s.Errorf("Get %s: %v", keys[i], result.Err)
		}
	}
	return results
}

// apply gives a lifetime to ops without one, so that nothing stays behind.
func (s suite) apply(ops ...backend.Op) []error {
	for i := range ops {
		ops[i].Key = s.prefix + ops[i].Key
		if ops[i].TTL == 0 {
			ops[i].TTL = 10 * time.Minute
		}
	}
	return s.b.Apply(s.Context(), ops)
}

func (s suite) must(ops ...backend.Op) {
	s.Helper()
	if err := errors.Join(s.apply(ops...)...); err != nil {
		s.Errorf("Apply: %v", err)
	}
}

// want takes nil for a missing key.
func (s suite) want(key string, value []byte) {
	s.Helper()
	if got := s.get(key)[0]; got.Found != (value != nil) || !bytes.Equal(got.Value, value) {
		s.Errorf("%s holds %.40q (found: %v), want %.40q", key, got.Value, got.Found, value)
	}
}

func noise(size int) []byte {
	value := make([]byte, size)
	_, _ = rand.Read(value) // it never fails
	return value
}

func values(s suite) {
	longest := strings.Repeat("k", 250-len(s.prefix))
	for key, value := range map[string][]byte{"empty": {}, "lines": []byte("\r\nEND\r\n\x00"), `*?[\"'`: noise(3), longest: noise(900 << 10)} {
		s.want(key, nil)
		s.must(backend.Op{Key: key, Value: value})
		s.want(key, value)
		s.must(backend.Op{Key: key, Delete: true})
		s.want(key, nil)
	}
}

func conditions(s suite) {
	long, fresh := []byte("0123456789abcdef"), []byte("fresh")
	for i, stored := range [][]byte{nil, {}, long[:5], long[:backend.HeadSize], long} {
		for _, condition := range []backend.Condition{backend.Always, backend.IfAbsent, backend.IfHead, backend.UnlessPrefix} {
			for j, match := range [][]byte{{}, long[:4], long[:5], long[:backend.HeadSize], long[:14], []byte("other")} {
				for _, remove := range []bool{false, true} {
					op := backend.Op{Key: fmt.Sprintf("%d-%d-%d-%v", i, condition, j, remove), Value: fresh, Delete: remove, If: condition, Match: match}
					if stored != nil {
						s.must(backend.Op{Key: op.Key, Value: stored})
					}
					wantErr, want := error(nil), fresh
					if !op.Allows(stored, stored != nil) {
						wantErr, want = backend.ErrConflict, stored
					} else if remove {
						want = nil
					}
					if err := s.apply(op)[0]; !errors.Is(err, wantErr) {
						s.Errorf("%+v on %q: got %v, want %v", op, stored, err, wantErr)
					}
					s.want(op.Key, want)
				}
			}
		}
	}
}

func batches(s suite) {
	s.get()
	s.must()
	var keys []string
	var ops []backend.Op
	for i := range 1500 {
		keys = append(keys, strconv.Itoa(i))
		ops = append(ops, backend.Op{Key: keys[i], Value: []byte(keys[i]), If: []backend.Condition{backend.IfAbsent, backend.IfHead}[i%2], Match: []byte("x")})
	}
	for i, err := range s.apply(ops...) {
		if !errors.Is(err, []error{nil, backend.ErrConflict}[i%2]) {
			s.Fatalf("op %d: %v", i, err)
		}
	}
	keys = append(keys, "0", "1")
	for i, got := range s.get(keys...) {
		if got.Found != (i%2 == 0) || got.Found && string(got.Value) != keys[i] {
			s.Fatalf("key %s: %+v", keys[i], got)
		}
	}
}

func atomicity(s suite) {
	const callers, each = 8, 10
	s.must(backend.Op{Key: "n", Value: []byte("0")})
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for done := 0; done < each && !s.Failed(); {
				old := s.get("n")[0].Value
				n, _ := strconv.Atoi(string(old))
				if err := s.apply(backend.Op{Key: "n", Value: []byte(strconv.Itoa(n + 1)), If: backend.IfHead, Match: old})[0]; err == nil {
					done++
				} else if !errors.Is(err, backend.ErrConflict) {
					s.Error(err)
				}
			}
		})
	}
	all.Wait()
	s.want("n", []byte(strconv.Itoa(callers*each)))
}

// readsFollowWrites catches a read that joins one already sent, or asks a replica.
func readsFollowWrites(s suite) {
	var all sync.WaitGroup
	for caller := range 16 {
		all.Go(func() {
			for i := range 30 {
				own, value := strconv.Itoa(caller), []byte(strconv.Itoa(i))
				s.must(backend.Op{Key: own, Value: value})
				s.want(own, value)
				s.get(strconv.Itoa((caller + 1) % 16))
			}
		})
	}
	all.Wait()
}

func lifetimes(s suite) {
	const day = 24 * time.Hour
	value := []byte("v")
	for _, lifetime := range []time.Duration{0, 30*day - time.Second, 30 * day, 30*day + time.Second, 365 * day, 100 * 365 * day} {
		if err := s.b.Apply(s.Context(), []backend.Op{{Key: s.prefix + "long", Value: value, TTL: lifetime}})[0]; err != nil {
			s.Errorf("a lifetime of %v: %v", lifetime, err)
		}
		s.want("long", value)
		s.must(backend.Op{Key: "long", Delete: true})
	}
	if s.apply(backend.Op{Key: "negative", Value: value, TTL: -1})[0] == nil {
		s.Error("a negative lifetime was accepted")
	}
	s.want("negative", nil)

	start, short := time.Now(), []time.Duration{time.Microsecond, 500 * time.Millisecond, time.Second}
	for _, lifetime := range short {
		s.must(backend.Op{Key: strconv.Itoa(int(lifetime)), Value: value, TTL: lifetime})
	}
	for _, lifetime := range short {
		for s.get(strconv.Itoa(int(lifetime)))[0].Found {
			time.Sleep(20 * time.Millisecond)
			if time.Since(start) > time.Minute {
				s.Fatalf("a value with a lifetime of %v is never freed", lifetime)
			}
		}
		if age := time.Since(start); age < lifetime {
			s.Errorf("a value with a lifetime of %v went after %v", lifetime, age)
		}
	}
}

func tooLarge(s suite) {
	old, huge := []byte("old"), noise(2<<20)
	for _, condition := range []backend.Condition{backend.Always, backend.IfHead} {
		s.must(backend.Op{Key: "k", Value: old})
		switch err := s.apply(backend.Op{Key: "k", Value: huge, If: condition, Match: old})[0]; {
		case err == nil:
			s.want("k", huge)
		case errors.Is(err, backend.ErrTooLarge):
			s.want("k", old)
		default:
			s.Error(err)
		}
	}
	s.must(backend.Op{Key: "k", Delete: true})
}

func endedContext(s suite) {
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	results := make([]backend.Result, 1)
	s.b.Get(ctx, []string{s.prefix + "k"}, results)
	for _, err := range append(s.b.Apply(ctx, []backend.Op{{Key: s.prefix + "k", Delete: true}}), results[0].Err) {
		if !errors.Is(err, context.Canceled) {
			s.Errorf("got %v, want context.Canceled", err)
		}
	}
}

func description(s suite) {
	s.get("k") // a Cluster learns its shards
	shard, shared := s.b.Shard("k"), s.b.Shared()
	if shard == "" || shard != s.b.Shard("k") || shared == nil || shared != s.b.Shared() || s.b.Timeout() < 0 {
		s.Errorf("Shard: %q, Shared: %p, Timeout: %v", shard, shared, s.b.Timeout())
	}
}

// A listener sends each key that it hears of, and "" for a heartbeat.
type listener struct{ heard chan string }

func (l listener) Announced(key string) { l.heard <- key }

func (l listener) Alive(time.Time) {
	if len(l.heard) == 0 {
		l.heard <- ""
	}
}

func announcements(s suite) {
	watcher, ok := s.b.(backend.Watcher)
	if !ok {
		s.must(backend.Op{Key: "k", Delete: true, Topic: "ignored"})
		return
	}
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	l, ended := listener{make(chan string, 16)}, make(chan error, 1)
	go func() { ended <- watcher.Watch(ctx, []string{s.prefix + "a", s.prefix + "b"}, l) }()
	next := func() (key string) {
		select {
		case key = <-l.heard:
		case err := <-ended:
			s.Fatalf("Watch ended: %v", err)
		}
		return key
	}
	next() // the first heartbeat: the subscription is in place
	for _, topic := range []string{"a", "b"} {
		s.apply(backend.Op{Key: "refused", If: backend.IfHead, Match: []byte("x"), Topic: s.prefix + topic})
		s.must(backend.Op{Key: "elsewhere", Delete: true, Topic: s.prefix + "c"})
		s.must(backend.Op{Key: topic, Delete: topic == "a", Topic: s.prefix + topic})
		key := next()
		for key == "" {
			key = next()
		}
		if key != s.prefix+topic {
			s.Errorf("heard of %s, want %s", key, topic)
		}
	}
	cancel()
	if <-ended == nil {
		s.Error("Watch ended without an error")
	}
}
