package memcached

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

const (
	// casLifetime bounds the age of a CAS id. Ids start again when the server
	// restarts, so an old one could match a new item.
	casLifetime = time.Second

	// maxRelative is the longest expiry in seconds; a larger number is a Unix time.
	maxRelative = 30 * day
	day         = 24 * 60 * 60

	// expired is a date in 1970. A cas with that expiry is a conditional delete. A negative
	// expiry would do as well, but twemproxy refuses it.
	expired = maxRelative + 1
)

var errOldCAS = errors.New("memcached: the CAS id is too old to trust")

type server struct {
	client *memcache.Client
	budget budget
	mux    *coalesce.Mux // to batch the reads that writes need
	early  *earlyReads
}

func (s server) Read(ctx context.Context, keys []string, results []backend.Result) {
	var items map[string]*memcache.Item
	fetch := func() (err error) {
		items, err = s.fetch(keys)
		return err
	}
	err := s.call(ctx, fetch)
	if isBroken(err) {
		err = s.call(ctx, fetch)
	}
	for i, key := range keys {
		results[i] = resultOf(items[key], err) // a partial reply does not say which keys failed
	}
}

func (s server) fetch(keys []string) (map[string]*memcache.Item, error) {
	if len(keys) > 1 {
		return s.client.GetMulti(keys)
	}
	item, err := s.client.Get(keys[0]) // GetMulti would start a goroutine
	return map[string]*memcache.Item{keys[0]: item}, err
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

// call makes one request. When its connection proves dead, the idle ones would each
// fail once too, so it closes them; the client stays usable.
func (s server) call(ctx context.Context, request func() error) error {
	err := s.budget.spend(ctx, request)
	if isBroken(err) || errors.Is(err, os.ErrDeadlineExceeded) {
		_ = s.client.Close()
	}
	return err
}

// isBroken reports whether err is from a connection that the other end closed.
func isBroken(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op != "dial" && !op.Timeout()
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func (s server) Write(ctx context.Context, ops []backend.Op, errs []error) {
	for i := range ops {
		errs[i] = explain(s.apply(ctx, &ops[i]))
	}
}

// apply never uses set, which drops the old value when the new one is refused.
func (s server) apply(ctx context.Context, op *backend.Op) error {
	if op.Delete && op.If == backend.Always {
		if err := s.call(ctx, func() error { return s.client.Delete(op.Key) }); !errors.Is(err, memcache.ErrCacheMiss) {
			return err
		}
		return nil
	}
	item := &memcache.Item{Key: op.Key, Expiration: expired}
	if !op.Delete {
		item.Value, item.Expiration = op.Value, expiration(op.TTL, time.Now())
	}
	if op.If == backend.IfAbsent && !op.Delete {
		return s.add(ctx, op, item)
	}
	return s.readThenWrite(ctx, op, item)
}

// add also starts an early read if a later write will replace the value. That write needs
// the CAS id, which the reply to add does not give.
func (s server) add(ctx context.Context, op *backend.Op, item *memcache.Item) error {
	err := s.call(ctx, func() error { return s.client.Add(item) })
	if errors.Is(err, memcache.ErrNotStored) {
		return backend.ErrConflict
	}
	if err == nil && op.WillReplace {
		asked := time.Now()
		if reply, err := coalesce.StartRead(s.mux, op.Key); err == nil {
			s.early.put(op.Key, earlyRead{asked: asked, reply: reply})
		}
	}
	return err
}

// readStored returns what op would replace, and when that read began. An early read may be
// out of date. So it is used only if a cas follows, which fails if the key has changed since.
func (s server) readStored(ctx context.Context, op *backend.Op) (backend.Result, time.Time) {
	if early, found := s.early.take(op.Key, time.Now()); found && op.If == backend.IfHead {
		if result := early.reply.Wait(ctx); result.Err == nil && op.Allows(result.Value, result.Found) {
			return result, early.asked
		}
	}
	asked := time.Now()
	return s.readForWrite(ctx, op.Key), asked
}

// readThenWrite tries again only when it is certain that nothing was written.
func (s server) readThenWrite(ctx context.Context, op *backend.Op, item *memcache.Item) error {
	maxAge := max(casLifetime, s.mux.Timeout())
	for {
		stored, asked := s.readStored(ctx, op)

		var write func(*memcache.Item) error
		switch {
		case stored.Err != nil:
			return stored.Err
		case !op.Allows(stored.Value, stored.Found):
			return backend.ErrConflict
		case !stored.Found && op.Delete:
			return nil
		case !stored.Found:
			write = s.client.Add
		case op.If == backend.Always:
			write = s.client.Replace
		case stored.Version == 0:
			return errors.New("memcached: the server has CAS disabled; start it without -C")
		default:
			item.CasID = stored.Version
			write = func(item *memcache.Item) error {
				if time.Since(asked) > maxAge {
					return errOldCAS
				}
				return s.client.CompareAndSwap(item)
			}
		}

		switch err := s.call(ctx, func() error { return write(item) }); {
		case errors.Is(err, errOldCAS):
			maxAge *= 2 // else a server that is always this slow would never be written
		case errors.Is(err, memcache.ErrNotStored), errors.Is(err, memcache.ErrCASConflict), errors.Is(err, memcache.ErrCacheMiss):
			// The key has changed since it was read.
		default:
			return err
		}
	}
}

// readForWrite repeats a failed read as a patient one. Otherwise no write would ever
// reach a slow server. By then the caller of Apply has already got a [backend.LateError].
func (s server) readForWrite(ctx context.Context, key string) backend.Result {
	var read [1]backend.Result
	s.mux.Get(ctx, []string{key}, read[:])
	if read[0].Err != nil && !backend.Patient(ctx) {
		s.mux.Get(backend.WithPatience(ctx), []string{key}, read[:])
	}
	return read[0]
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
	const coarseClock = 2 // an item set for N seconds can go after N-2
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
