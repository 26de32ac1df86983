package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/fxamacker/cbor/v2"
	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/internal/codec"
	"github.com/bestby-go/bestby/internal/entry"
)

type inspection struct {
	Key          string     `json:"key"`
	Kind         string     `json:"kind"`
	Deadline     time.Time  `json:"deadline,omitzero"`
	LifetimeMS   int64      `json:"server_lifetime_ms"` // -1 if it has none
	Bytes        int        `json:"bytes"`
	Cleared      bool       `json:"cleared,omitempty"` // it is older than its Cache's last Clear
	Tags         []keyState `json:"tags,omitempty"`
	Dependencies []keyState `json:"dependencies,omitempty"`
	Value        string     `json:"value,omitempty"`
}

// A keyState says whether a tag or a dependency is as it was when the entry was loaded.
type keyState struct {
	Key     string `json:"key"`
	Current bool   `json:"current"`
}

func (k keyState) String() string {
	if k.Current {
		return printable(k.Key) + " (current)"
	}
	return printable(k.Key) + " (invalidated)"
}

func inspect(ctx context.Context, c *call) error {
	showValue := c.flags.Bool("value", false, "print the value too")
	s, args, err := c.parseWithURL("KEY")
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.connect(ctx); err != nil {
		return err
	}
	key := args[0]
	stored, err := s.read(ctx, key)
	if err != nil {
		return err
	}
	if stored == nil {
		return failf(exitProblem, "there is no key %s; ServerKey gives the name of an application's key", printable(key))
	}

	var e entry.Entry
	fault := e.Decode(key, stored.value)
	result := inspection{Key: key, Kind: e.Kind.String(), LifetimeMS: stored.lifetimeMS, Bytes: len(stored.value)}
	if fault != nil {
		result.Kind, e.Payload = "foreign", stored.value
	} else if e.Deadline != 0 || e.LeaseUntil != 0 {
		result.Deadline = max(e.Deadline, e.LeaseUntil).Time().UTC()
	}
	if err := s.checkValidity(ctx, &e, &result); err != nil {
		return err
	}
	if *showValue {
		result.Value = describePayload(e.Payload, fault == nil)
	}
	if err := c.print(result, result.write); err != nil {
		return err
	}
	if fault != nil {
		return failure{fault, exitProblem}
	}
	return nil
}

// checkValidity adds to result the state of the other keys that can invalidate e.
func (s *server) checkValidity(ctx context.Context, e *entry.Entry, result *inspection) error {
	if e.Cached() && e.Deadline != 0 { // a lease with no previous value has nothing to clear
		marker, err := s.readEntry(ctx, entry.MarkerOf(result.Key))
		if err != nil {
			return err
		}
		result.Cleared = e.Cleared < marker.MarkerVersion()
	}
	for _, stamp := range e.Stamps {
		tag, err := s.readEntry(ctx, stamp.Tag)
		if err != nil {
			return err
		}
		result.Tags = append(result.Tags, keyState{Key: stamp.Tag, Current: tag.Version() != 0 && tag.Version() == stamp.Version})
	}
	for _, d := range e.Dependencies {
		current, err := s.isCurrent(ctx, d)
		if err != nil {
			return err
		}
		result.Dependencies = append(result.Dependencies, keyState{Key: d.Key, Current: current})
	}
	return nil
}

// readEntry returns the zero Entry if the key is missing or holds something else,
// since the library treats those alike.
func (s *server) readEntry(ctx context.Context, key string) (e entry.Entry, err error) {
	stored, err := s.read(ctx, key)
	if err != nil || stored == nil || e.Decode(key, stored.value) != nil {
		return entry.Entry{}, err
	}
	return e, nil
}

// isCurrent reports whether the entry of d is unchanged, unexpired and not cleared.
func (s *server) isCurrent(ctx context.Context, d entry.Dependency) (bool, error) {
	e, errEntry := s.readEntry(ctx, d.Key)
	marker, errMarker := s.readEntry(ctx, entry.MarkerOf(d.Key))
	inner := e.ForShape(d.Key, d.Shape)
	current := inner.Content() == d.Content && inner.Deadline > entry.Now() && inner.Cleared >= marker.MarkerVersion()
	return current, cmp.Or(errEntry, errMarker)
}

func (r inspection) write(w io.Writer) {
	lifetime := "none"
	if r.LifetimeMS >= 0 {
		lifetime = entry.Millis(r.LifetimeMS).Duration().String()
	}
	fmt.Fprintf(w, "key\t%s\nkind\t%s\ndeadline\t%s\nserver lifetime\t%s\nsize\t%s\n", printable(r.Key), r.Kind, describeTime(r.Deadline), lifetime, byteSize(int64(r.Bytes)))
	if r.Cleared {
		fmt.Fprintln(w, "cleared\tyes, so it is a miss")
	}
	for _, tag := range r.Tags {
		fmt.Fprintf(w, "tag\t%v\n", tag)
	}
	for _, dependency := range r.Dependencies {
		fmt.Fprintf(w, "depends on\t%v\n", dependency)
	}
	if r.Value != "" {
		fmt.Fprintf(w, "value\t%s\n", r.Value)
	}
}

func describePayload(payload []byte, mayBeCBOR bool) string {
	quoted := strconv.Quote(string(payload))
	switch text, err := cbor.Diagnose(bytes.TrimPrefix(payload, []byte{codec.Marker})); {
	case err != nil || !mayBeCBOR:
		return quoted
	case json.Valid(payload): // an entry does not say which codec wrote it
		return fmt.Sprintf("%s in CBOR, or the JSON %s", text, quoted)
	default:
		return text
	}
}

// An item is what a server holds under a key.
type item struct {
	value      []byte
	lifetimeMS int64 // -1 if it has none
}

// read returns nil if the key is missing.
func (s *server) read(ctx context.Context, key string) (*item, error) {
	if !s.isMemcached() {
		return s.readRedis(ctx, key)
	}
	for _, addr := range s.Addrs { // any of them: we cannot know how the application hashes
		if found, err := s.readMemcached(ctx, addr, key); found != nil || err != nil {
			return found, err
		}
	}
	return nil, nil
}

func (s *server) readRedis(ctx context.Context, key string) (*item, error) {
	lifetimeMS, err := s.redis.Do(ctx, "pttl", key).Int64()
	if err != nil {
		return nil, err
	}
	value, err := s.redis.Get(ctx, key).Bytes()
	switch {
	case errors.Is(err, redis.Nil):
		return nil, nil
	case redis.HasErrorPrefix(err, "WRONGTYPE"):
		return nil, failf(exitProblem, "%s is not an entry, but a Redis %s", printable(key), cmp.Or(s.redis.Type(ctx, key).Val(), "collection"))
	case err != nil:
		return nil, err
	}
	return &item{value: value, lifetimeMS: lifetimeMS}, nil
}

func (s *server) readMemcached(ctx context.Context, addr, key string) (*item, error) {
	client, err := s.memcachedClient(addr)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	got, errGet := client.Get(key)
	switch {
	case errors.Is(errGet, memcache.ErrCacheMiss):
		return nil, nil
	case errors.Is(errGet, memcache.ErrMalformedKey):
		return nil, failf(exitUsage, "memcached cannot hold the key %s; ServerKey gives its hashed name", printable(key))
	}
	// This asks for the lifetime. If Get has failed, it also names the cause better.
	lines, errLifetime := s.askMemcached(ctx, addr, "mg "+key+" t")
	if err := cmp.Or(errLifetime, errGet); err != nil {
		return nil, err
	}
	var code string
	var seconds int64
	_, _ = fmt.Sscanf(lines[0], "%s t%d", &code, &seconds) // 0 if it has just expired
	return &item{value: got.Value, lifetimeMS: max(-1, seconds*1000)}, nil
}
