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

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/codec"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keys"
	"github.com/bestby-go/bestby/internal/keyspace"
)

type inspection struct {
	Key          string     `json:"key"`
	Kind         string     `json:"kind"`
	Deadline     time.Time  `json:"deadline,omitzero"`
	LifetimeMS   int64      `json:"server_lifetime_ms"` // -1 if it has none
	Bytes        int        `json:"bytes"`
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
	showValue := c.Bool("value", false, "print the value too")
	s, args, err := c.parseWithURL("KEY")
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.connect(ctx); err != nil {
		return err
	}
	key := args[0]
	stored, lifetime := s.read(ctx, key)
	if stored.Err != nil {
		return stored.Err
	}
	if !stored.Found {
		return failf(exitProblem, "there is no key %s; ServerKey gives the name of an application's key", printable(key))
	}

	var e entry.Entry
	fault := e.Decode(key, stored.Value)
	result := inspection{Key: key, Kind: e.Kind.String(), LifetimeMS: lifetime, Bytes: len(stored.Value)}
	if fault != nil {
		result.Kind, e.Payload = "foreign", stored.Value
	} else if e.Deadline != 0 || e.LeaseUntil != 0 {
		result.Deadline = max(e.Deadline, e.LeaseUntil).Time().UTC()
	}
	for _, stamp := range e.Stamps {
		tag, err := s.readSlot(ctx, stamp.Tag)
		if err != nil {
			return err
		}
		result.Tags = append(result.Tags, keyState{stamp.Tag, tag.Version() != 0 && tag.Version() == stamp.Version})
	}
	for _, d := range e.Dependencies {
		current, err := s.isCurrent(ctx, d)
		if err != nil {
			return err
		}
		result.Dependencies = append(result.Dependencies, keyState{d.Key, current})
	}
	if *showValue {
		result.Value = describePayload(e.Payload, fault == nil)
	}
	if err := c.print(result, result.write); err != nil || fault == nil {
		return err
	}
	return failure{fault, exitProblem}
}

// readSlot takes what is no entry for a missing key, as the library does.
func (s *server) readSlot(ctx context.Context, key string) (slot keyspace.Slot, err error) {
	stored, _ := s.read(ctx, key)
	if stored.Err != nil || slot.Decode(key, stored.Value) != nil {
		return keyspace.Slot{}, stored.Err
	}
	return slot, nil
}

// isCurrent reports whether the entry of d is unchanged, unexpired and not cleared.
func (s *server) isCurrent(ctx context.Context, d entry.Dependency) (bool, error) {
	slot, errEntry := s.readSlot(ctx, d.Key)
	marker, errMarker := s.readSlot(ctx, keys.MarkerOf(d.Key))
	inner := slot.ForShape(d.Key, d.Shape)
	current := inner.Content() == d.Content && inner.Deadline > entry.Now() && inner.Cleared >= marker.MarkerVersion()
	return current, cmp.Or(errEntry, errMarker)
}

func (r inspection) write(w io.Writer) {
	lifetime := "none"
	if r.LifetimeMS >= 0 {
		lifetime = entry.Millis(r.LifetimeMS).Duration().String()
	}
	fmt.Fprintf(w, "key\t%s\nkind\t%s\ndeadline\t%s\nserver lifetime\t%s\nsize\t%s\n", printable(r.Key), r.Kind, describeTime(r.Deadline), lifetime, byteSize(int64(r.Bytes)))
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

// read also returns the key's lifetime in ms, which is -1 if it has none.
func (s *server) read(ctx context.Context, key string) (stored backend.Result, lifetime int64) {
	if s.isMemcached() {
		return s.readMemcached(ctx, key)
	}
	if lifetime, stored.Err = s.redis.Do(ctx, "pttl", key).Int64(); stored.Err != nil {
		return stored, 0
	}
	value, err := s.redis.Get(ctx, key).Bytes()
	if redis.HasErrorPrefix(err, "WRONGTYPE") {
		err = failf(exitProblem, "%s is no entry, but a Redis %s", printable(key), cmp.Or(s.redis.Type(ctx, key).Val(), "collection"))
	}
	if err != nil && !errors.Is(err, redis.Nil) {
		return backend.Result{Err: err}, 0
	}
	return backend.Result{Value: value, Found: !errors.Is(err, redis.Nil)}, lifetime
}

// readMemcached asks each server, since it cannot know how the application hashes.
func (s *server) readMemcached(ctx context.Context, key string) (stored backend.Result, lifetime int64) {
	for _, addr := range s.Addrs {
		client, err := s.memcachedClient(addr)
		if err != nil {
			return backend.Result{Err: err}, 0
		}
		item, err := client.Get(key)
		_ = client.Close()
		switch {
		case errors.Is(err, memcache.ErrCacheMiss):
			continue
		case errors.Is(err, memcache.ErrMalformedKey):
			return backend.Result{Err: failf(exitUsage, "memcached cannot hold the key %s; ServerKey gives its hashed name", printable(key))}, 0
		}
		lines, failed := s.askMemcached(ctx, addr, "mg "+key+" t")
		if err != nil || failed != nil {
			return backend.Result{Err: cmp.Or(failed, err)}, 0
		}
		var code string
		_, _ = fmt.Sscanf(lines[0], "%s t%d", &code, &lifetime) // 0 if it has just expired
		return backend.Result{Value: item.Value, Found: true}, max(-1, lifetime*1000)
	}
	return stored, 0
}
