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

	at        time.Time // when the lifetimes were read
	lifetimes []int64   // of each key, in ms
	sizes     []int64   // of each key, in bytes
	given     int64     // how many keys got a lifetime
	deleted   int64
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
	if w.plan.DeleteExpired {
		err = w.deleteExpired(ctx, n, p)
	}
	if err == nil && !w.plan.SetTTL.IsZero() {
		err = w.giveLifetimes(ctx, n, p)
	}
	if err == nil {
		close(p.done)
	}
	return err
}

// pipelineInts sends one command for each key, and returns the replies. For a key that has
// expired or moved to another node, it returns the constant gone. command gets a pointer,
// which goes into an any without an allocation.
func pipelineInts(ctx context.Context, n node, keys []string, command func(key *string) []any) (replies []int64, err error) {
	pipe, cmds := n.Pipeline(), make([]*redis.IntCmd, len(keys))
	for i := range keys {
		cmds[i] = redis.NewIntCmd(ctx, command(&keys[i])...)
		_ = pipe.Process(ctx, cmds[i]) // it only queues
	}
	_, _ = pipe.Exec(ctx) // each command keeps its error
	replies = make([]int64, len(keys))
	for i, cmd := range cmds {
		switch {
		case cmd.Err() == nil:
			replies[i] = cmd.Val()
		case errors.Is(cmd.Err(), redis.Nil), isRedirect(cmd.Err()):
			replies[i] = gone
		default:
			replies[i], err = gone, cmd.Err()
		}
	}
	return replies, err
}

// isEntry is Lua that is true if the key's value is a bestby entry.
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
	lifetime := float64(w.plan.SetTTL.Deadline(now).UnixMilli() - now.UnixMilli())
	if lifetime <= 0 {
		return failf(exitUsage, "--set-ttl: %v has passed", w.plan.SetTTL)
	}
	replies, err := pipelineInts(ctx, n, keys, func(key *string) []any {
		jittered := lifetime * (1 - w.plan.SetTTL.Jitter()*rand.Float64())
		return []any{"eval", giveLifetime, 1, key, int64(math.Ceil(jittered)), w.plan.Apply}
	})
	for _, reply := range replies {
		p.given += max(0, reply)
	}
	return err
}

// prefixOf returns the first two parts of a key, or only the first if the second
// looks like an id. It returns "" for a key that has no prefix.
func prefixOf(key string) string {
	const longestFirst, longestSecond = 64, 24
	first, rest, found := strings.Cut(key, ":")
	if !found || len(first) > longestFirst {
		return ""
	}
	second, _, found := strings.Cut(rest, ":")
	startsWithDigit := second != "" && '0' <= second[0] && second[0] <= '9'
	if !found || startsWithDigit || len(second) > longestSecond {
		return key[:len(first)+1]
	}
	return key[:len(first)+len(second)+2]
}
