package memcached

import (
	"context"
	"errors"
	"net"
	"reflect"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
	"github.com/bestby-go/bestby/internal/task"
)

var errDialling = errors.New("memcached: the connection for lone reads is not open yet")

// A loneServer also reads on callers' goroutines. gomemcache has one timeout for all
// calls, and a lone read needs a shorter one. So it uses a twin: a clone of the
// application's client, with that timeout and one connection.
type loneServer struct {
	server
	twin        *memcache.Client
	dial        dialFunc
	dialTimeout time.Duration
	tasks       *task.Group

	mu       sync.Mutex
	dialling bool
	spare    net.Conn // dialled, and not yet taken by the twin
	spareTo  string
}

// canCopy reports whether a clone of client would share no connection with it.
func canCopy(client *memcache.Client) bool {
	idle := field(reflect.ValueOf(client), "freeconn")
	return idle.Kind() == reflect.Map && idle.IsNil()
}

func newLoneServer(s server) *loneServer {
	l := &loneServer{
		server:      s,
		twin:        new(memcache.Client),
		dial:        s.client.DialContext,
		dialTimeout: s.client.Timeout,
		tasks:       coalesce.Tasks(s.mux),
	}
	// Only a clone has the same private selector, and so follows a change of servers.
	reflect.ValueOf(l.twin).Elem().Set(reflect.ValueOf(s.client).Elem())
	l.twin.Timeout = coalesce.LoneWait(s.mux)
	l.twin.MaxIdleConns = 1
	l.twin.DialContext = l.takeSpare
	return l
}

func (l *loneServer) ReadAlone(_ context.Context, key string) (backend.Result, bool) {
	result := resultOf(l.twin.Get(key))
	if l.tasks.Context().Err() != nil {
		_ = l.twin.Close() // close may have come while the connection was in use
	}
	return result, result.Err == nil
}

// takeSpare is the twin's DialContext, and never waits. If there is no spare connection it
// fails, and starts to dial one for the next read.
func (l *loneServer) takeSpare(_ context.Context, network, address string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if conn := l.spare; conn != nil && l.spareTo == address {
		l.spare = nil
		return conn, nil
	}
	if !l.dialling {
		l.dropSpareLocked()
		l.dialling = l.tasks.Go(func() { l.dialSpare(network, address) })
	}
	return nil, errDialling
}

func (l *loneServer) dialSpare(network, address string) {
	ctx, cancel := context.WithTimeout(l.tasks.Context(), l.dialTimeout)
	defer cancel()
	conn, err := l.dial(ctx, network, address)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dialling = false
	if err == nil {
		l.spare, l.spareTo = conn, address
	}
}

func (l *loneServer) dropSpareLocked() {
	if l.spare != nil {
		_ = l.spare.Close()
		l.spare = nil
	}
}

// close must be called after the tasks have stopped, so that no spare comes later.
func (l *loneServer) close() {
	l.mu.Lock()
	l.dropSpareLocked()
	l.mu.Unlock()
	_ = l.twin.Close()
}
