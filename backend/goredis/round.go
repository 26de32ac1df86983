package goredis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/task"
)

// This file is the writer's side of permits; see permit.go.

// Listeners usually answer within a round trip, so the first polls follow each other at
// once. After that the pause is a fraction of the time that the newest round has waited.
const (
	pollFraction = 8
	minPollPause = 500 * time.Microsecond
	maxPollPause = 10 * time.Millisecond
)

// A round is a writer's wait for the listeners of one namespace.
type round struct {
	id      roundID // zero if it could not be started, and so only time ends it
	started time.Time
	heard   chan struct{} // closed when every listener with a permit has heard it
}

// wait returns once no listener can serve a copy from before r.
func (r *round) wait(ctx context.Context) error {
	select {
	case <-r.heard:
		return nil
	default:
	}
	timer := time.NewTimer(permitTime - time.Since(r.started))
	defer timer.Stop()
	select {
	case <-r.heard:
	case <-timer.C:
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", backend.ErrUnheard, ctx.Err())
	}
	return nil
}

// awaitsRound stands in for the result of an op, until its round has been waited for. It
// lets the caller wait, and not the lane that sent the op.
type awaitsRound struct {
	result error // nil, or a conflict
	round  *round
}

func (*awaitsRound) Error() string { return "goredis: the op's round has not been heard yet" }

// Apply implements [backend.Backend]. On one primary, an op with a Topic returns only when
// no local tier can serve what was there before.
func (b *Backend) Apply(ctx context.Context, ops []backend.Op) []error {
	errs := b.mux.Apply(ctx, ops)
	for i, err := range errs {
		if err != nil {
			errs[i] = afterRound(ctx, err)
		}
	}
	return errs
}

// afterRound returns the true result of an op.
func afterRound(ctx context.Context, err error) error {
	if pending, ok := errors.AsType[*awaitsRound](err); ok {
		if err := pending.round.wait(ctx); err != nil {
			return err
		}
		return pending.result
	}
	if late, ok := errors.AsType[*backend.LateError](err); ok {
		return &backend.LateError{Err: late.Err, Outcome: func(ctx context.Context) error { return afterRound(ctx, late.Outcome(ctx)) }}
	}
	return err
}

// A roundStart is the call that starts a round, after the ops of one pipeline.
type roundStart struct {
	key     string // of the hash
	call    permitCall
	refused bool // the server refused to announce one of those ops
	round   *round
}

// roundStarts is one for each namespace in a pipeline.
type roundStarts []*roundStart

// of returns nil if there is none for a topic.
func (all roundStarts) of(topic string) *roundStart {
	if topic == "" || all == nil {
		return nil
	}
	key := permitsOf(topic)
	if i := slices.IndexFunc(all, func(s *roundStart) bool { return s.key == key }); i >= 0 {
		return all[i]
	}
	return nil
}

// add makes sure that there is one for a topic.
func (all *roundStarts) add(ctx context.Context, n *node, topic string) {
	if topic != "" && !n.inCluster && all.of(topic) == nil {
		key := permitsOf(topic)
		*all = append(*all, &roundStart{key: key, call: n.newPermitCall(ctx, key, "round")})
	}
}

// rounds is those that one node's writers wait for.
type rounds struct {
	tasks *task.Group
	warn  func(cause error) // logs that a round could not be started

	mu      sync.Mutex
	waiting map[string][]*round // by the key of their hash; a key is there while it is polled
}

// begin reads the reply to s, and sets its round if there is anybody to wait for.
func (n *node) begin(ctx context.Context, s *roundStart) {
	id, err := n.roundOf(ctx, s.call)
	if err == nil && id == (roundID{}) {
		return // the namespace has no local tier
	}
	if isMoved(err) {
		return // a Cluster gives no permits; its client may not say that it is one
	}
	if s.refused {
		// No listener has heard of the op, so each must lose its permit, and with it its copies.
		revoke := permitCmd(ctx, true, 1, s.key, "revoke", permitTime.Milliseconds())
		_, _ = n.roundTrip(ctx, []redis.Cmder{revoke}, false)
	}
	s.round = &round{started: time.Now(), heard: make(chan struct{})}
	switch {
	case s.refused:
	case err != nil:
		n.rounds.warn(err)
	default:
		s.round.id = id
		n.await(s.key, s.round)
	}
}

// await has r polled for. One goroutine does that for all the rounds of a hash.
func (n *node) await(key string, r *round) {
	all := &n.rounds
	all.mu.Lock()
	defer all.mu.Unlock()
	others, isPolled := all.waiting[key]
	all.waiting[key] = append(others, r)
	if !isPolled && !all.tasks.Go(func() { n.poll(key) }) {
		delete(all.waiting, key) // the backend has closed
	}
}

func (n *node) poll(key string) {
	for ctx := n.rounds.tasks.Context(); ctx.Err() == nil; {
		// Only a poll that was sent after a round began can show that nobody lacks it.
		waiting := n.rounds.unheard(key)
		if len(waiting) == 0 {
			return
		}
		if pause := time.Since(waiting[len(waiting)-1].started) / pollFraction; pause >= minPollPause {
			task.Sleep(ctx, min(pause, maxPollPause))
		}
		call := n.newPermitCall(ctx, key, "poll")
		_, err := n.roundTrip(ctx, []redis.Cmder{call.Cmd}, false)
		var lowest roundID
		if err == nil {
			lowest, err = n.roundOf(ctx, call)
		}
		for _, r := range waiting {
			// Its hash goes when the last listener has, or else when the server loses data.
			if err == nil && (lowest == roundID{} || lowest.hash != r.id.hash || lowest.number >= r.id.number) {
				close(r.heard)
			}
		}
	}
}

// unheard returns the rounds of a hash that are still waited for. If there are none, the
// polling ends.
func (all *rounds) unheard(key string) []*round {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.waiting[key] = slices.DeleteFunc(all.waiting[key], func(r *round) bool {
		select {
		case <-r.heard:
			return true
		default:
			return time.Since(r.started) >= permitTime
		}
	})
	if len(all.waiting[key]) == 0 {
		delete(all.waiting, key)
	}
	return slices.Clone(all.waiting[key])
}
