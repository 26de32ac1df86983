// Package memcached is the bestby backend for one memcached server or many,
// over a gomemcache client. The servers must have CAS enabled, as they do by
// default.
//
// Concurrent reads are coalesced into batches. memcached cannot announce
// writes, so this backend is no [backend.Watcher].
package memcached

import (
	"errors"
	"fmt"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

const (
	// defaultConnections lets 100 processes fit in a server's default of 1,024.
	defaultConnections = 8
	minConnections     = 3
	maxConnections     = 64

	// defaultClientTimeout lets a Store outwait a stall of two seconds on a slow network.
	// It is no longer, because a dead connection stays in use for this long.
	defaultClientTimeout = 3 * time.Second
)

// Backend implements [backend.Backend].
type Backend struct {
	*mux
	loneServers []*loneServer
}

// mux lets Backend embed a Mux without exporting the field.
type mux = coalesce.Mux

var _ backend.Backend = (*Backend)(nil)

// Option configures a [Backend].
type Option func(*settings)

type settings struct {
	timeout  time.Duration
	selector memcache.ServerSelector
}

// WithTimeout sets how long a server may answer nothing before a Cache turns
// to its database. The default is 250 ms. A Store waits for the client's Timeout.
func WithTimeout(d time.Duration) Option { return func(s *settings) { s.timeout = d } }

// WithSelector names the selector of a client that was made with your own, so
// that one dead server is not taken for an outage of all. Clients from
// [NewClient] and memcache.New do not need it.
func WithSelector(selector memcache.ServerSelector) Option {
	return func(s *settings) { s.selector = selector }
}

// New returns a backend over client, which stays the application's to close.
// It does no I/O, and so succeeds while the servers are down.
//
// The backend uses up to client.MaxIdleConns connections to a server, but no fewer
// than 3 and no more than 64. New sets an unset MaxIdleConns to 8, and an unset
// client.Timeout to 3 s or that of [WithTimeout], whichever is longer. It also wraps
// client.DialContext, to replace connections that the server closed as idle. So call
// New before other goroutines use the client.
func New(client *memcache.Client, options ...Option) (*Backend, error) {
	if client == nil {
		return nil, errors.New("memcached: the client is nil")
	}
	s := settings{timeout: coalesce.DefaultTimeout}
	for _, option := range options {
		option(&s)
	}
	names, pick := placement(client, s.selector)
	if len(names) == 0 {
		return nil, errors.New("memcached: the client has no servers; memcache.New drops them all if one address is wrong, and NewClient says which")
	}
	shards := make([]*coalesce.Shard, len(names))
	m, err := coalesce.New(s.timeout, func(key string) *coalesce.Shard { return shards[pick(key)] })
	if err != nil {
		return nil, fmt.Errorf("memcached: %w", err)
	}

	if client.MaxIdleConns <= 0 {
		client.MaxIdleConns = defaultConnections
	}
	if client.Timeout == 0 {
		client.Timeout = max(defaultClientTimeout, s.timeout)
	}
	isFirstBackend := reopenIdleConnections(client)
	readsAlone := isFirstBackend && canCopy(client) // a client that is in use cannot be copied

	connections := min(max(client.MaxIdleConns, minConnections), maxConnections)
	if readsAlone {
		connections-- // reads that come alone have one of their own
	}
	limits := coalesce.Limits{ReadLanes: min(connections/2, coalesce.ReadLanes), WriteLanes: connections, WriteBatch: 1}
	b := &Backend{mux: m}
	for i, name := range names {
		plain := server{client: client, budget: newBudget(connections), mux: m, early: &earlyReads{}}
		var served coalesce.Server = plain
		if readsAlone {
			lone := newLoneServer(plain)
			served, b.loneServers = lone, append(b.loneServers, lone)
		}
		shards[i] = coalesce.NewShard(m, name, served, limits)
	}
	return b, nil
}

// Close fails the requests that are waiting, and stops the backend's goroutines.
// The client stays open.
func (b *Backend) Close() error {
	err := b.mux.Close()
	for _, lone := range b.loneServers {
		lone.close()
	}
	return err
}
