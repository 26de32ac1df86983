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

// casLifetime bounds the age of a CAS id. Ids start again when the server
// restarts, so an old one could match a new item.
const casLifetime = time.Second

// errOutOfStep is for a connection that has had one reply too many, as from a
// faulty proxy, and now answers each request with the reply to an earlier one.
var errOutOfStep = errors.New("memcached: a reply holds a key that was not asked for")

type server struct {
	client *memcache.Client
	reads  backend.Backend // to batch the reads that writes need
}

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

func (s server) Write(ctx context.Context, ops []backend.Op, errs []error) {
	for i := range ops {
		errs[i] = explain(s.apply(ctx, &ops[i]))
		s.dropIdleAfter(errs[i])
	}
}

// apply never uses set, which drops the old value when the new one is refused.
// It tries again only when the server says that nothing was written.
func (s server) apply(ctx context.Context, op *backend.Op) error {
	if op.Delete && op.If == backend.Always {
		if err := s.client.Delete(op.Key); !errors.Is(err, memcache.ErrCacheMiss) {
			return err
		}
		return nil
	}
	item := &memcache.Item{Key: op.Key, Expiration: -1} // with cas, a conditional delete
	if !op.Delete {
		item.Value, item.Expiration = op.Value, expiration(op.TTL, time.Now())
	}
	if op.If == backend.IfAbsent && !op.Delete {
		if err := s.client.Add(item); !errors.Is(err, memcache.ErrNotStored) {
			return err
		}
		return backend.ErrConflict
	}

	for {
		var read [1]backend.Result
		asked := time.Now()
		s.reads.Get(ctx, []string{op.Key}, read[:])
		stored := read[0]

		var err error
		switch {
		case stored.Err != nil:
			return stored.Err
		case !op.Allows(stored.Value, stored.Found):
			return backend.ErrConflict
		case !stored.Found && op.Delete:
			return nil
		case !stored.Found:
			err = s.client.Add(item)
		case op.If == backend.Always:
			err = s.client.Replace(item)
		case stored.Version == 0:
			return errors.New("memcached: the server has CAS disabled; start it without -C")
		case time.Since(asked) > max(casLifetime, s.reads.Timeout()):
			continue
		default:
			item.CasID = stored.Version
			err = s.client.CompareAndSwap(item)
		}
		if !errors.Is(err, memcache.ErrNotStored) && !errors.Is(err, memcache.ErrCASConflict) && !errors.Is(err, memcache.ErrCacheMiss) {
			return err
		}
	}
}

// explain gives types to the refusals that gomemcache reports as text.
func explain(err error) error {
	switch {
	case err == nil || errors.Is(err, backend.ErrConflict):
		return err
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
