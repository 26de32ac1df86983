package sim

import (
	"context"
	"sync"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/memory"
)

// A server holds the keys of one shard, for one life. A restart replaces it.
type server struct {
	*memory.Backend
	life    uint64               // 0 if it does not tell
	expires map[string]time.Time // of each key that was ever stored; zero for never
}

func newServer(life uint64) *server {
	return &server{Backend: must(memory.New()), life: life, expires: map[string]time.Time{}}
}

func (s *server) get(keys []string) []backend.Result {
	results := make([]backend.Result, len(keys))
	s.Get(context.Background(), keys, results)
	for i := range results {
		results[i].Life = s.life
	}
	return results
}

func (s *server) apply(ops []backend.Op) []backend.Result {
	results := make([]backend.Result, len(ops))
	for i, err := range s.Apply(context.Background(), ops) {
		results[i] = backend.Result{Err: err, Life: s.life}
		switch op := ops[i]; {
		case err != nil, op.Delete:
		case op.TTL == 0:
			s.expires[op.Key] = time.Time{}
		default:
			s.expires[op.Key] = time.Now().Add(op.TTL)
		}
	}
	return results
}

// copyFor returns a server with another life, and with the keys that s has now.
func (s *server) copyFor(life uint64) *server {
	successor := newServer(life)
	for key, expires := range s.expires {
		if stored := s.get([]string{key})[0]; stored.Found {
			op := backend.Op{Key: key, Value: stored.Value}
			if !expires.IsZero() {
				op.TTL = max(1, time.Until(expires))
			}
			successor.apply([]backend.Op{op})
		}
	}
	return successor
}

// A shard leads each process to the server that has its keys.
type shard struct {
	slowDeletes chan *request // nil without AimedRestarts; see awaitSlowDelete

	mu         sync.Mutex // also guards the servers
	primary    *server
	oldPrimary *server // during a failover
	straggler  int     // the process that still talks to oldPrimary
}

// serve is the server's side of a request.
func (s *shard) serve(r *request) []backend.Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	server := s.primary
	if s.oldPrimary != nil && r.process == s.straggler {
		server = s.oldPrimary
	}
	if r.ops == nil {
		return server.get(r.keys)
	}
	if r.fault == slowReply && r.ops[0].Delete {
		select {
		case s.slowDeletes <- r:
		default:
		}
	}
	return server.apply(r.ops)
}

func (s *shard) current() *server {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.primary
}

// snapshot returns the next primary. Lives go up in steps that keep those of the shards apart.
func (s *shard) snapshot() *server {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.primary.copyFor(s.primary.life + shards)
}

// promote sends every process but the straggler to next.
func (s *shard) promote(next *server, straggler int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.primary, s.oldPrimary, s.straggler = next, s.primary, straggler
}

// retire stops the old primary, which ends its subscriptions.
func (s *shard) retire() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.oldPrimary
	s.oldPrimary = nil
	return old.Close()
}
