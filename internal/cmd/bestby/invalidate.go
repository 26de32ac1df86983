package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"sync"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/ttl"
)

// anyCache can invalidate for a Cache of any type.
type anyCache = aside.Cache[entry.ServerKey, []byte]

const hashedUsage = "the Cache has HashKeys, so hash the text of each key"

var hashedKey = regexp.MustCompile(`^#k[\w-]{43}$`)

// serverKey returns the name of a key on the server. Text that is a hash already, as the
// end of ServerKey's result can be, stays as it is.
func serverKey(space entry.Space, text string, hashed bool) string {
	switch {
	case hashedKey.MatchString(text):
		return space.Key(nil) + text
	case hashed:
		return space.Hashed([]byte(text))
	default:
		return space.Key([]byte(text))
	}
}

// A namedCache is the Cache that the command line names.
type namedCache struct {
	namespace, name string
	space           entry.Space
	replicaLag      time.Duration
}

// parse reads a command line that starts with a URL and a Cache's name.
func (t *namedCache) parse(c *call, more ...string) (s *server, args []string, err error) {
	c.flags.StringVar(&t.namespace, "namespace", "bb", "the Cache's `namespace`")
	if s, args, err = c.parseWithURL(append([]string{"NAME"}, more...)...); err != nil {
		return nil, nil, err
	}
	t.name = args[0]
	if t.space, err = entry.NewSpace(t.namespace, t.name); err != nil {
		return nil, nil, failure{err, exitUsage}
	}
	return s, args[1:], nil
}

// invalidated lists the keys as they are named on the server. Deleting a misspelt key
// succeeds too, so only the user can notice the mistake.
type invalidated struct {
	Deleted []string `json:"deleted,omitempty"`
	Cleared string   `json:"cleared,omitempty"`
}

func (r invalidated) write(w io.Writer) {
	for _, key := range r.Deleted {
		fmt.Fprintln(w, "deleted", printable(key))
	}
	if r.Cleared != "" {
		fmt.Fprintln(w, "cleared", printable(r.Cleared))
	}
}

func deleteEntries(ctx context.Context, c *call) error {
	var t namedCache
	c.flags.DurationVar(&t.replicaLag, "replica-lag", 0, "keep the keys uncached for this `duration`, as the option ReplicaLag does")
	areTags := c.flags.Bool("tags", false, "the arguments are tags, which all Caches of the namespace share")
	hashed := c.flags.Bool("hashed", false, hashedUsage)
	s, texts, err := t.parse(c, "KEY...")
	if err != nil {
		return err
	}
	defer s.close()
	if t.replicaLag < 0 {
		return failf(exitUsage, "--replica-lag is negative")
	}

	var result invalidated
	var keys []entry.ServerKey
	for _, text := range texts {
		if *areTags {
			result.Deleted = append(result.Deleted, t.space.Tag(text))
			continue
		}
		name := serverKey(t.space, text, *hashed)
		result.Deleted, keys = append(result.Deleted, name), append(keys, entry.ServerKey(name))
	}
	err = s.invalidate(ctx, t, func(cache *anyCache) error {
		if *areTags {
			return cache.DeleteTag(ctx, texts...)
		}
		return cache.Delete(ctx, keys...)
	})
	if err != nil {
		return err
	}
	return c.print(result, result.write)
}

func clearCache(ctx context.Context, c *call) error {
	var t namedCache
	s, _, err := t.parse(c)
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.invalidate(ctx, t, func(cache *anyCache) error { return cache.Clear(ctx) }); err != nil {
		return err
	}
	result := invalidated{Cleared: t.space.Key(nil) + "*"}
	return c.print(result, result.write)
}

// invalidate calls do once for Redis, and once for each memcached server, since it
// cannot know how the application hashes.
func (s *server) invalidate(ctx context.Context, t namedCache, do func(*anyCache) error) error {
	if err := s.connect(ctx); err != nil {
		return err
	}
	if !s.isMemcached() {
		b, err := goredis.New(s.redis, goredis.WithTimeout(timeout), goredis.WithLogger(slog.New(slog.DiscardHandler)))
		if err != nil {
			return err
		}
		defer b.Close()
		return s.explainFailure(s.Addrs[0], t.apply(b, do))
	}
	errs := make([]error, len(s.Addrs))
	var servers sync.WaitGroup
	for i, addr := range s.Addrs {
		servers.Go(func() { errs[i] = s.invalidateMemcached(ctx, addr, t, do) })
	}
	servers.Wait()
	return errors.Join(errs...)
}

func (s *server) invalidateMemcached(ctx context.Context, addr string, t namedCache, do func(*anyCache) error) error {
	// This names a wrong address, password or protocol better than the backend can.
	if _, err := s.askMemcached(ctx, addr, "get "+t.space.Probe(0)); err != nil {
		return err
	}
	client, err := s.memcachedClient(addr)
	if err != nil {
		return err
	}
	defer client.Close()
	b, err := memcached.New(client, memcached.WithTimeout(timeout))
	if err != nil {
		return err
	}
	defer b.Close()
	return s.explainFailure(addr, t.apply(b, do))
}

func (t namedCache) apply(b backend.Backend, do func(*anyCache) error) error {
	cache, err := aside.NewCache(b, aside.CacheOptions[entry.ServerKey, []byte]{
		Namespace: t.namespace, Name: t.name, ReplicaLag: t.replicaLag,
		TTL:    ttl.Hot(), // required, though nothing is stored
		Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	err = do(cache)
	// Give Close an ended context. It then retries a failed invalidation, which do has
	// already reported, for one second and not five.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = cache.Close(ended)
	return err
}

// explainFailure corrects the library's error, which says that the invalidation will be retried.
func (s *server) explainFailure(addr string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w; this command does not retry, so run it again", s.explain(addr, err))
}
