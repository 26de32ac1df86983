package goredis

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// Permits keep local copies from ever being old, on one primary. This file is the
// listener's side, round.go is the writer's, and permit.lua runs on the server.
//
//  1. A listener may serve copies only while it has a permit, which it keeps renewing.
//  2. After its announcements, a writer starts a round: it publishes the next number.
//  3. A listener that hears the round has heard those announcements. It says so.
//  4. The writer waits until each listener has said so, or has lost its permit.
//
// A renewal counts only once a later ping is answered, and the round that the renewal
// returned has been heard. So a permit that outlasts a writer's wait proves that its
// listener has heard that writer too.
const (
	permitTime = 500 * time.Millisecond
	renewEvery = permitTime / 3

	// permitMargin is for clocks that run at different speeds, and the script's rounding.
	permitMargin = permitTime / 100
)

var (
	//go:embed permit.lua
	permitSource string
	permitScript = newScript(permitSource)

	errPermitGone  = errors.New("goredis: the server has lost this process's permit")
	errRoundMissed = errors.New("goredis: an invalidation was not heard; does every writer have +publish and the namespace's channels?")
)

// permitsOf returns the key of the hash that has the permits for a topic.
func permitsOf(topic string) string {
	namespace, _, _ := strings.Cut(topic, ":")
	return namespace + ":#local"
}

// A roundID names a round. Numbers alone would repeat, since a hash can be evicted and
// made again, and since a channel is heard in every database. The zero roundID is none.
type roundID struct {
	hash   string // its random id
	number uint64
}

func (r roundID) String() string { return r.hash + ":" + strconv.FormatUint(r.number, 10) }

func parseRound(text string) (roundID, error) {
	if text == "" {
		return roundID{}, nil
	}
	hash, digits, _ := strings.Cut(text, ":")
	number, err := strconv.ParseUint(digits, 10, 64)
	if err != nil {
		return roundID{}, fmt.Errorf("goredis: %.40q is no round", text)
	}
	return roundID{hash: hash, number: number}, nil
}

// A permitCall is one call of permit.lua.
type permitCall struct {
	*redis.Cmd
	args []any // the number of keys, the key, the verb, and that verb's arguments
}

func (n *node) newPermitCall(ctx context.Context, key string, args ...any) permitCall {
	args = append([]any{1, key}, args...)
	return permitCall{Cmd: permitCmd(ctx, !n.hasPermitScript.Load(), args...), args: args}
}

func permitCmd(ctx context.Context, withSource bool, args ...any) *redis.Cmd {
	verb, script := permitScript.name(withSource)
	return redis.NewCmd(ctx, append([]any{verb, script}, args...)...)
}

// roundOf returns the reply to a call that has been sent. If the server lacked the script,
// it sends the call again.
func (n *node) roundOf(ctx context.Context, call permitCall) (roundID, error) {
	if hasCode(call.Err(), "NOSCRIPT ") {
		call.Cmd = permitCmd(ctx, true, call.args...)
		if _, err := n.roundTrip(ctx, []redis.Cmder{call.Cmd}, false); err != nil {
			return roundID{}, err
		}
	}
	text, err := call.Text()
	if err != nil {
		return roundID{}, err
	}
	n.hasPermitScript.Store(true)
	return parseRound(text)
}

// A permitHolder is one subscription's name in the hashes of the namespaces that it hears.
// Its methods do I/O, one at a time.
type permitHolder struct {
	name   string
	keys   []string // of the hashes
	joined bool     // it has asked for its permits
}

func newPermitHolder(topics []string) *permitHolder {
	h := &permitHolder{name: rand.Text()}
	for _, topic := range topics {
		if key := permitsOf(topic); !slices.Contains(h.keys, key) {
			h.keys = append(h.keys, key)
		}
	}
	return h
}

// renew gets or renews each permit, and returns the last round of each hash.
func (h *permitHolder) renew(ctx context.Context, s subscription) ([]roundID, error) {
	verb := "renew"
	if !h.joined {
		verb, h.joined = "join", true
	}
	rounds, err := h.callEach(ctx, s, verb, permitTime.Milliseconds())
	switch {
	case redis.IsPermissionError(err) || hasCode(err, "can't run this command") || hasCode(err, "permissions to run"):
		return nil, fmt.Errorf("goredis: Local needs further permissions, which bestby doctor names: %w", err)
	case err != nil:
		return nil, err
	case slices.Contains(rounds, roundID{}):
		return nil, errPermitGone // writers have not waited for it meanwhile
	}
	return rounds, nil
}

// acknowledge tells the writers which round of each hash has been heard.
func (h *permitHolder) acknowledge(ctx context.Context, s subscription, heard []roundID) error {
	cmds := make([]redis.Cmder, len(h.keys))
	for i, key := range h.keys {
		cmds[i] = redis.NewCmd(ctx, "hset", key, "heard:"+h.name, heard[i].String())
	}
	// Every listener does this for every round, so the check of the server is left to the
	// renewals. If one of these commands is refused, so is the next renewal.
	return s.node.send(ctx, cmds)
}

// leave gives the permits back. If that fails, they end by themselves.
func (h *permitHolder) leave(ctx context.Context, s subscription) {
	if h.joined {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), permitTime)
		defer cancel()
		_, _ = h.callEach(ctx, s, "leave")
	}
}

func (h *permitHolder) callEach(ctx context.Context, s subscription, verb string, args ...any) ([]roundID, error) {
	calls, cmds := make([]permitCall, len(h.keys)), make([]redis.Cmder, len(h.keys))
	for i, key := range h.keys {
		calls[i] = s.node.newPermitCall(ctx, key, append([]any{verb, h.name}, args...)...)
		cmds[i] = calls[i].Cmd
	}
	if err := s.send(ctx, cmds); err != nil {
		return nil, err
	}
	rounds := make([]roundID, len(calls))
	for i, call := range calls {
		var err error
		if rounds[i], err = s.node.roundOf(ctx, call); err != nil {
			return nil, err
		}
	}
	return rounds, nil
}

// A roundLog is the rounds that a subscription has heard, for each of its hashes.
type roundLog struct {
	heard   []roundID // nil until its first renewal
	renewed []roundID // what the last renewal returned
}

// noteRenewal starts the log, if that was the first renewal.
func (l *roundLog) noteRenewal(rounds []roundID) {
	if l.renewed = rounds; l.heard == nil {
		l.heard = slices.Clone(rounds)
	}
}

// hear notes a message on the channel of the ith hash, and reports whether that was news.
func (l *roundLog) hear(i int, message string) (news bool, err error) {
	round, err := parseRound(message)
	switch {
	case err != nil || l.heard == nil || round.hash != l.heard[i].hash || round.number <= l.heard[i].number:
		return false, nil // it is another hash's, or from before the first renewal
	case round.number > l.heard[i].number+1:
		return false, errRoundMissed
	}
	l.heard[i] = round
	return true, nil
}

// checkCaughtUp is for when the ping after a renewal has been answered. All that was
// published before the renewal has then arrived.
func (l *roundLog) checkCaughtUp() error {
	for i, round := range l.renewed {
		if round.hash != l.heard[i].hash || round.number > l.heard[i].number {
			return errRoundMissed
		}
	}
	return nil
}
