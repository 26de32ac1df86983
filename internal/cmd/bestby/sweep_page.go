package main

import (
	"context"
	"errors"
	"math"
	"math/bits"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/internal/entry"
)

// The replies of PTTL that are no lifetime.
const (
	noLifetime = -1
	gone       = -2
)

// A page is one reply to SCAN, and what became of its keys.
type page struct {
	keys []string
	next uint64
	done chan struct{} // closed only if all went well

	at               time.Time
	lifetimes, sizes []int64
	given, deleted   int64
}

func (w *sweeper) scan(ctx context.Context, n node, cursor uint64, size int) (p *page, err error) {
	p = &page{done: make(chan struct{})}
	p.keys, p.next, err = n.Scan(ctx, cursor, w.Match, int64(size)).Result()
	return p, err
}

// fractionOf estimates progress: a cursor counts up with its bits reversed.
func fractionOf(cursor uint64) float64 {
	return float64(bits.Reverse64(cursor)) / math.MaxUint64
}

func (w *sweeper) process(ctx context.Context, n node, p *page) (err error) {
	if p.lifetimes, err = pipelineInts(ctx, n, p.keys, func(key *string) []any { return []any{"pttl", key} }); err != nil {
		return err
	}
	p.at = time.Now()
	// Some hosts forbid MEMORY; sizes are then unknown.
	p.sizes, _ = pipelineInts(ctx, n, p.keys, func(key *string) []any { return []any{"memory", "usage", key} })
	if w.DeleteExpired {
		err = w.deleteExpired(ctx, n, p)
	}
	if err == nil && !w.SetTTL.IsZero() {
		err = w.giveLifetimes(ctx, n, p)
	}
	if err == nil {
		close(p.done)
	}
	return err
}

// pipelineInts answers gone for a key that has expired or moved to another node.
func pipelineInts(ctx context.Context, n node, keys []string, command func(key *string) []any) (replies []int64, err error) {
	pipe, cmds := n.Pipeline(), make([]*redis.IntCmd, len(keys))
	for i := range keys {
		cmds[i] = redis.NewIntCmd(ctx, command(&keys[i])...)
		_ = pipe.Process(ctx, cmds[i]) // it only queues
	}
	_, _ = pipe.Exec(ctx) // each command keeps its error
	replies = make([]int64, len(keys))
	for i, cmd := range cmds {
		if replies[i] = cmd.Val(); cmd.Err() == nil {
			continue
		}
		if replies[i] = gone; !errors.Is(cmd.Err(), redis.Nil) && !redis.HasErrorPrefix(cmd.Err(), "MOVED") && !redis.HasErrorPrefix(cmd.Err(), "ASK") {
			err = cmd.Err()
		}
	}
	return replies, err
}

// isEntry is Lua that is true if the key holds anything of bestby's.
const isEntry = `(redis.call('TYPE', KEYS[1]).ok == 'string' and redis.call('GETRANGE', KEYS[1], 0, 1) == '` + entry.Magic + `')`

// giveLifetime decides on the server, so that it never replaces a lifetime that
// the key got meanwhile. bestby's entries keep their own deadlines.
const giveLifetime = `if redis.call('PTTL', KEYS[1]) ~= -1 or ` + isEntry + ` then return 0 end
if ARGV[2] == '1' then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return 1`

func (w *sweeper) giveLifetimes(ctx context.Context, n node, p *page) error {
	var keys []string
	for i, key := range p.keys {
		if p.lifetimes[i] == noLifetime {
			keys = append(keys, key)
		}
	}
	now := time.Now()
	lifetime := float64(w.SetTTL.Deadline(now).UnixMilli() - now.UnixMilli())
	if lifetime <= 0 {
		return failf(exitUsage, "--set-ttl: %v has passed", w.SetTTL)
	}
	replies, err := pipelineInts(ctx, n, keys, func(key *string) []any {
		return []any{"eval", giveLifetime, 1, key, int64(math.Ceil(lifetime * (1 - w.SetTTL.Jitter()*rand.Float64()))), w.Apply}
	})
	for _, reply := range replies {
		p.given += max(0, reply)
	}
	return err
}

// prefixOf returns up to two parts of a key, without one that looks like an id.
func prefixOf(key string) string {
	first, rest, found := strings.Cut(key, ":")
	if !found || len(first) > 64 {
		return ""
	}
	if second, _, found := strings.Cut(rest, ":"); found && len(second) <= 24 && (second == "" || second[0] < '0' || second[0] > '9') {
		return key[:len(first)+len(second)+2]
	}
	return key[:len(first)+1]
}
