package goredis

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

const (
	maxRedirects  = 4
	redirectPause = 10 * time.Millisecond // grows, while the nodes disagree about a hash slot
)

// traffic is what redirection must know about reads, or about writes.
type traffic[In, Out any] interface {
	key(In) string
	errOf(Out) error
	failure(error) Out
	send(context.Context, *node, []In, []Out)

	// script and replyOf are for a request that the client routes by itself. Even a read
	// is then a script, because the client never sends a script to a replica.
	script(In) []any
	replyOf(cmd *redis.Cmd, life uint64) Out
}

type reading struct{}

func (reading) key(key string) string            { return key }
func (reading) errOf(r backend.Result) error     { return r.Err }
func (reading) failure(err error) backend.Result { return backend.Result{Err: err} }

func (reading) send(ctx context.Context, n *node, keys []string, results []backend.Result) {
	n.read(ctx, keys, results)
}

func (reading) script(key string) []any {
	return []any{"eval", "return redis.call('MGET', KEYS[1])[1]", 1, key}
}

func (reading) replyOf(cmd *redis.Cmd, life uint64) backend.Result {
	text, err := cmd.Text()
	result := resultOf([]byte(text), err)
	result.Life = life
	return result
}

type writing struct{}

func (writing) key(op backend.Op) string { return op.Key }
func (writing) errOf(err error) error    { return err }
func (writing) failure(err error) error  { return err }

func (writing) send(ctx context.Context, n *node, ops []backend.Op, errs []error) {
	n.write(ctx, ops, errs)
}

func (writing) script(op backend.Op) []any             { return applyScript.args(&op, true) }
func (writing) replyOf(cmd *redis.Cmd, _ uint64) error { return applyScript.errorOf(cmd) }

// dispatch finds the primary of each request, and delivers to all of them at once.
func dispatch[In, Out any](ctx context.Context, c *cluster, t traffic[In, Out], in []In, out []Out, redirects int) {
	indexes := map[*member][]int{}
	var err error
	for i := range in {
		var m *member
		if err == nil || c.mapped.Load() { // one failure to fetch the map is enough
			m, err = c.primary(ctx, t.key(in[i]))
		}
		if err != nil {
			out[i] = t.failure(err)
			continue
		}
		indexes[m] = append(indexes[m], i)
	}
	var all sync.WaitGroup
	for m, itsIndexes := range indexes {
		all.Go(func() {
			withSubset(itsIndexes, in, out, func(in []In, out []Out) { deliver(ctx, m, t, in, out, redirects) })
		})
	}
	all.Wait()
}

// deliver sends requests to m, and follows those that it redirects.
func deliver[In, Out any](ctx context.Context, m *member, t traffic[In, Out], in []In, out []Out, redirects int) {
	t.send(ctx, m.node, in, out)
	var moved, migrating []int
	for i := range out {
		err := t.errOf(out[i])
		_, hasRound := errors.AsType[*awaitsRound](err)
		switch {
		case hasRound, coalesce.IsAnswer(err):
		case isMoved(err):
			moved = append(moved, i)
		case hasCode(err, "ASK "), redis.IsTryAgainError(err):
			migrating = append(migrating, i)
		default:
			m.cluster.client.ReloadState(ctx) // the map of hash slots may be out of date
		}
	}
	if len(migrating) > 0 {
		withSubset(migrating, in, out, func(in []In, out []Out) { followMigration(ctx, m, t, in, out) })
	}
	if len(moved) > 0 && redirects < maxRedirects && m.cluster.refreshMap(ctx, time.Duration(redirects)*redirectPause) {
		withSubset(moved, in, out, func(in []In, out []Out) { dispatch(ctx, m.cluster, t, in, out, redirects+1) })
	}
}

// refreshMap pauses, reads the map of hash slots again, and reports whether that worked.
func (c *cluster) refreshMap(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pause):
	}
	// Unlike ReloadState, this waits for the new map.
	return c.client.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil }) == nil
}

// followMigration leaves routing to the client, since a hash slot may be moving to a node
// that the map does not list yet. Until the move ends, replies carry the old owner's life.
func followMigration[In, Out any](ctx context.Context, owner *member, t traffic[In, Out], in []In, out []Out) {
	cmds, pipe := make([]*redis.Cmd, len(in)), owner.cluster.client.Pipeline()
	for i := range in {
		cmds[i] = redis.NewCmd(ctx, t.script(in[i])...)
		cmds[i].SetFirstKeyPos(3)
		_ = pipe.Process(ctx, sentOnce{cmds[i]}) // it only queues
	}
	_, err := pipe.Exec(ctx)
	var unsent []int
	for i, cmd := range cmds {
		if cmd.Err() == nil && cmd.Val() == nil {
			cmd.SetErr(err) // a hook that fails may leave no error in the command
		}
		out[i] = t.replyOf(cmd, owner.node.lives.last())
		if isUnsent(cmd.Err()) {
			unsent = append(unsent, i)
		}
	}
	if len(unsent) > 0 && ctx.Err() == nil {
		withSubset(unsent, in, out, func(in []In, out []Out) { followMigration(ctx, owner, t, in, out) })
	}
}

// withSubset lets f answer the requests at the given indexes.
func withSubset[In, Out any](indexes []int, in []In, out []Out, f func([]In, []Out)) {
	requests, replies := make([]In, len(indexes)), make([]Out, len(indexes))
	for i, index := range indexes {
		requests[i] = in[index]
	}
	f(requests, replies)
	for i, index := range indexes {
		out[index] = replies[i]
	}
}
