package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/fxamacker/cbor/v2"
	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/codec"
	"github.com/bestby-go/bestby/internal/entry"
)

type inspection struct {
	Key          string      `json:"key"`
	Kind         string      `json:"kind"`
	Deadline     time.Time   `json:"deadline,omitzero"`
	LifetimeMS   int64       `json:"server_lifetime_ms"` // -1 if it has none
	Bytes        int         `json:"bytes"`
	Cleared      bool        `json:"cleared,omitempty"`   // it is older than its Cache's last Clear
	Restarted    bool        `json:"restarted,omitempty"` // it is older than its server's last restart or failover
	Tags         []basisPart `json:"tags,omitempty"`
	Dependencies []basisPart `json:"dependencies,omitempty"`
	Value        string      `json:"value,omitempty"`
}

// A basisPart says whether a tag or a dependency is as it was when the entry was loaded.
type basisPart struct {
	Key     string `json:"key"`
	Current bool   `json:"current"`
}

func (k basisPart) String() string {
	if k.Current {
		return printable(k.Key) + " (current)"
	}
	return printable(k.Key) + " (invalidated)"
}

func inspect(ctx context.Context, c *call) error {
	showValue := c.flags.Bool("value", false, "print the value too")
	hashed := c.flags.Bool("hashed", false, hashedUsage+"; give the key as namespace:name:text")
	s, args, err := c.parseWithURL("KEY")
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.connect(ctx); err != nil {
		return err
	}
	key := args[0]
	if space := entry.SpaceOf(key); *hashed {
		key = serverKey(space, strings.TrimPrefix(key, space.Key(nil)), true)
	}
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
	if err := s.checkValidity(ctx, e, &result); err != nil {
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

// checkValidity adds to result what the library would make of e. It asks about each
// part of e alone, so as to show all that is wrong, and not only the first cause.
func (s *server) checkValidity(ctx context.Context, e entry.Entry, result *inspection) error {
	known, err := s.gatherEvidence(ctx, result.Key, &e)
	if err != nil {
		return err
	}
	causeOf := func(part entry.Entry, life, marker uint64) entry.Cause {
		stored := entry.Stored{Entry: part, ServerLife: life}
		return stored.Validity(marker, known, entry.Now()).Cause
	}
	if e.Cached() {
		own := e
		own.Stamps, own.Dependencies = nil, nil
		result.Restarted = causeOf(own, known[result.Key].ServerLife, 0) == entry.Restarted
		result.Cleared = causeOf(own, 0, known.Marker(entry.SpaceOf(result.Key))) == entry.Cleared
	}
	for _, stamp := range e.Stamps {
		cause := causeOf(entry.Entry{Stamps: []entry.Stamp{stamp}}, 0, 0)
		result.Tags = append(result.Tags, basisPart{Key: stamp.Tag, Current: cause == entry.Valid})
	}
	for _, d := range e.Dependencies {
		cause := causeOf(entry.Entry{Dependencies: []entry.Dependency{d}}, 0, 0)
		result.Dependencies = append(result.Dependencies, basisPart{Key: d.Key, Current: cause == entry.Valid})
	}
	return nil
}

// evidence is an [entry.Evidence]: the keys that have been read.
type evidence map[string]*entry.Stored

func (e evidence) Stored(key string) *entry.Stored { return e[key] }
func (e evidence) Marker(of entry.Space) uint64    { return e[of.Marker()].MarkerVersion() }

// Lifetime has the entry's own deadline, since the command does not know the application's
// policy. It has no grace, since an expired dependency makes no hit.
func (evidence) Lifetime(_ entry.Space, inner *entry.Entry) (deadline, grace entry.Millis) {
	return inner.Deadline, 0
}

// gatherEvidence reads all the keys that can end e, which is under key.
func (s *server) gatherEvidence(ctx context.Context, key string, e *entry.Entry) (evidence, error) {
	var names []string
	if e.Cached() {
		names = append(names, key, entry.SpaceOf(key).Marker())
	}
	for _, stamp := range e.Stamps {
		names = append(names, stamp.Tag)
	}
	for _, d := range e.Dependencies {
		names = append(names, d.Key, entry.SpaceOf(d.Key).Marker())
	}
	results, err := s.readAll(ctx, names)
	if err != nil {
		return nil, err
	}
	known := evidence{}
	for i, name := range names {
		stored := &entry.Stored{}
		_ = stored.Decode(name, results[i].Value) // the library takes what is no entry for a missing key
		if e.Cached() {                           // a Store's entries outlast a restart
			stored.ServerLife = results[i].Life
		}
		known[name] = stored
	}
	return known, nil
}

// readAll reads from Redis as the library does, so as to learn the life of each server.
func (s *server) readAll(ctx context.Context, names []string) ([]backend.Result, error) {
	results := make([]backend.Result, len(names))
	if s.isMemcached() {
		for i, name := range names {
			raw, err := s.read(ctx, name)
			if err != nil {
				return nil, err
			}
			if raw != nil {
				results[i].Value = raw.value
			}
		}
		return results, nil
	}
	b, err := goredis.New(s.redis, goredis.WithTimeout(timeout), goredis.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return nil, err
	}
	defer b.Close()
	b.Get(ctx, names, results)
	for _, result := range results {
		err = cmp.Or(err, result.Err)
	}
	return results, err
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
	if r.Restarted {
		fmt.Fprintln(w, "before a restart\tyes, so it is a miss unless the backend has WithWarmFailover")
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
	switch text, err := cbor.Diagnose(bytes.TrimPrefix(payload, []byte{codec.Prefix})); {
	case err != nil || !mayBeCBOR:
		return quoted
	case json.Valid(payload): // an entry does not say which codec wrote it
		return fmt.Sprintf("%s in CBOR, or the JSON %s", text, quoted)
	default:
		return text
	}
}

// A rawValue is what a server has under a key.
type rawValue struct {
	value      []byte
	lifetimeMS int64 // -1 if it has none
}

// read returns nil if the key is missing.
func (s *server) read(ctx context.Context, key string) (*rawValue, error) {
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

func (s *server) readRedis(ctx context.Context, key string) (*rawValue, error) {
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
	return &rawValue{value: value, lifetimeMS: lifetimeMS}, nil
}

func (s *server) readMemcached(ctx context.Context, addr, key string) (*rawValue, error) {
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
	return &rawValue{value: got.Value, lifetimeMS: max(-1, seconds*1000)}, nil
}
