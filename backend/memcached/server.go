package memcached

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/bestby-go/bestby/backend"
)

// errOutOfStep is for a connection that has had one reply too many, as from a
// faulty proxy, and now answers each request with the reply to an earlier one.
var errOutOfStep = errors.New("memcached: a reply holds a key that was not asked for")

type server struct{ client *memcache.Client }

func (s server) Read(ctx context.Context, keys []string, results []backend.Result) {
	if s.dropIdleAfter(s.fetch(keys, results)) && ctx.Err() == nil {
		_ = s.fetch(keys, results) // the results keep the error
	}
}

func (s server) fetch(keys []string, results []backend.Result) error {
	if len(keys) == 1 { // GetMulti would start a goroutine
		item, err := s.client.Get(keys[0])
		if item != nil && item.Key != keys[0] {
			item, err = nil, errOutOfStep
		}
		results[0] = resultOf(item, err)
		return err
	}
	items, err := s.client.GetMulti(keys)
	for i, key := range keys {
		results[i] = resultOf(items[key], err) // a partial reply does not say which keys failed
	}
	for _, key := range keys {
		delete(items, key)
	}
	if len(items) > 0 {
		err = errOutOfStep
		for i := range results {
			results[i] = backend.Result{Err: err}
		}
	}
	return err
}

func resultOf(item *memcache.Item, err error) backend.Result {
	switch {
	case item != nil:
		return backend.Result{Value: item.Value, Found: true, Version: item.CasID}
	case errors.Is(err, memcache.ErrCacheMiss):
		return backend.Result{}
	}
	return backend.Result{Err: err}
}

// dropIdleAfter reports whether err is a broken connection. After a restart every
// idle one would fail once, so it closes them; the client stays usable.
func (s server) dropIdleAfter(err error) (broken bool) {
	broken = errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, errOutOfStep)
	if op, ok := errors.AsType[*net.OpError](err); ok {
		broken = op.Op != "dial" && !op.Timeout()
	}
	if broken {
		_ = s.client.Close()
	}
	return broken
}

func (s server) Write(_ context.Context, commands []backend.Op, errs []error) {
	for i := range commands {
		errs[i] = explain(s.send(&commands[i]))
		s.dropIdleAfter(errs[i])
	}
}

// send runs a command that [Backend.Apply] has chosen. None is a set, which drops the
// old value when the new one is refused.
func (s server) send(command *backend.Op) error {
	item := &memcache.Item{Key: command.Key, Expiration: -1} // with cas, a conditional delete
	if !command.Delete {
		item.Value, item.Expiration = command.Value, expiration(command.TTL, time.Now())
	}
	switch {
	case command.If == ifUnchanged:
		var lapsed bool
		if item.CasID, lapsed = casID(command.Match); lapsed {
			return backend.ErrConflict
		}
		return s.client.CompareAndSwap(item)
	case command.If == backend.IfAbsent:
		return s.client.Add(item)
	case !command.Delete:
		return s.client.Replace(item)
	}
	if err := s.client.Delete(command.Key); !errors.Is(err, memcache.ErrCacheMiss) {
		return err
	}
	return nil
}

// explain turns refusals into the errors of package backend.
func explain(err error) error {
	switch {
	case err == nil || errors.Is(err, backend.ErrConflict):
		return err
	case errors.Is(err, memcache.ErrNotStored), errors.Is(err, memcache.ErrCASConflict), errors.Is(err, memcache.ErrCacheMiss):
		return backend.ErrConflict
	case strings.Contains(err.Error(), "SERVER_ERROR object too large"):
		return fmt.Errorf("%w for memcached's item size limit (-I)", backend.ErrTooLarge)
	case strings.Contains(err.Error(), "SERVER_ERROR out of memory"):
		return fmt.Errorf("%w: memcached can evict nothing", backend.ErrFull)
	default:
		return err
	}
}

// expiration converts a lifetime into one that memcached never cuts short.
func expiration(lifetime time.Duration, now time.Time) int32 {
	const (
		day         = 24 * 60 * 60
		maxRelative = 30 * day // a larger number is a Unix time
		coarseClock = 2        // an item set for N seconds can go after N-2
	)
	if lifetime == 0 {
		return 0
	}
	seconds := int64((lifetime-1)/time.Second) + 1 + coarseClock
	if seconds <= maxRelative {
		return int32(seconds)
	}
	// The extra day covers a server whose clock is ahead.
	if unix := now.Unix() + seconds + day; unix <= math.MaxInt32 {
		return int32(unix)
	}
	return 0 // the protocol ends in 2038
}
