package goredis

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

// node is one address that should be a primary. Each batch is one pipeline to it.
type node struct {
	client  *redis.Client
	bounded func() *redis.Client // the client with a short timeout, for all but patient requests
	idle    *idleHook
	lives   lives
	rounds  rounds

	warnOfPublish func()

	inCluster bool // if it becomes a replica it redirects, so its connections need not be closed
	readOnly  bool // the application has put its connections in READONLY mode

	refusesMGET     atomic.Bool
	refusesNXGET    atomic.Bool
	hasScript       atomic.Bool // the server is known to have apply.lua, so its hash is enough
	hasPermitScript atomic.Bool // the same for permit.lua
	scratch         sync.Pool   // of *bytes.Buffer, for replies to MGET
}

func (b *Backend) newNode(client *redis.Client) *node {
	// The bounded client shares the client's pool, and gives up on a dead connection
	// some time after the callers have. It is made at first use, so that it has the
	// hooks that the application adds while it starts.
	n := &node{client: client, idle: addIdleHook(client)}
	n.bounded = sync.OnceValue(func() *redis.Client {
		bounded := client.WithTimeout(max(time.Second, 4*b.Timeout()))
		bounded.Options().ContextTimeoutEnabled = true // for lone reads; it does not share the client's options
		return bounded
	})
	warn := func(once *sync.Once, message string, args ...any) {
		once.Do(func() {
			b.settings.logger.Warn("bestby: "+message, append([]any{"server", client.Options().Addr}, args...)...)
		})
	}
	n.lives.warn = func(cause error) {
		warn(&b.warnedOfLives, "Redis does not tell of restarts and failovers, so deleted entries can return after one", "cause", cause)
	}
	n.lives.changed = func() {
		effect := "so its Cache entries were emptied"
		if b.settings.keepWarm {
			effect = "and its Cache entries are kept, so one whose invalidation was lost can be served"
		}
		b.settings.logger.Warn("bestby: Redis has a new master_replid, "+effect, "server", client.Options().Addr, "likely_causes", causesOfNewLife)
	}
	n.rounds.tasks, n.rounds.waiting = coalesce.Tasks(b.mux), map[string][]*round{}
	n.rounds.warn = func(cause error) {
		warn(&b.warnedOfRounds, "local tiers cannot be asked whether they have heard, so each invalidation waits half a second; run bestby doctor", "cause", cause)
	}
	n.warnOfPublish = func() {
		warn(&b.warnedOfPublish, "Redis refuses PUBLISH, so no local tier hears this process's invalidations; grant +publish and the namespace's channels")
	}
	return n
}

// sentOnce is a command that the client does not send again after a lost reply. Nor
// does it send again a pipeline that contains one.
type sentOnce struct{ redis.Cmder }

func (sentOnce) NoRetry() bool { return true }

// A tripLife says in which life of the server a round trip was answered.
type tripLife struct {
	life  uint64
	asked bool // this round trip included INFO; otherwise life is from an earlier one
}

// roundTrip sends cmds once. It puts INFO in front of them if the node's life is due to
// be checked, or if mustAsk is set. If it returns nil, each command has its own reply.
// After an error, only a redirection among the replies can be trusted.
func (n *node) roundTrip(ctx context.Context, cmds []redis.Cmder, mustAsk bool) (tripLife, error) {
	sent := time.Now()
	life, due := n.lives.known(sent)
	if !due && !mustAsk {
		return tripLife{life: life}, n.noteFailure(n.send(ctx, cmds))
	}
	answer := &info{dropReplica: !n.inCluster}
	question := redis.NewRawWriteToCmd(ctx, answer, "info", "replication")
	err := n.send(ctx, slices.Concat([]redis.Cmder{question}, cmds))
	if err == nil {
		err = question.Err()
	}
	if err == nil {
		err = answer.failure()
	}
	if err != nil {
		return tripLife{}, n.noteFailure(err)
	}
	return tripLife{life: n.lives.learn(answer, sent), asked: true}, nil
}

func (n *node) noteFailure(err error) error {
	if err != nil {
		n.lives.fail(err, time.Now())
	}
	return err
}

func (n *node) send(ctx context.Context, cmds []redis.Cmder) error {
	if len(cmds) == 0 {
		return nil
	}
	client := n.client
	if !backend.Patient(ctx) {
		client = n.bounded()
	}
	if n.readOnly { // if the node has become a replica, it must redirect and not answer
		cmds = slices.Concat([]redis.Cmder{redis.NewCmd(ctx, "readwrite")}, cmds, []redis.Cmder{redis.NewCmd(ctx, "readonly")})
	}
	n.idle.dropOlder(ctx, n.bounded)
	err := execOnce(ctx, client, cmds)
	for isUnsent(err) && ctx.Err() == nil { // each turn rids the pool of one closed connection
		for _, cmd := range cmds {
			cmd.SetErr(nil)
		}
		err = execOnce(ctx, client, cmds)
	}
	if isReply(err) && slices.ContainsFunc(cmds, hasFailed) {
		return nil // the command that failed has the error
	}
	return err // the connection failed, or a hook did, which may leave no error in any command
}

func execOnce(ctx context.Context, client *redis.Client, cmds []redis.Cmder) error {
	pipe := client.Pipeline()
	_ = pipe.Process(ctx, sentOnce{cmds[0]}) // it only queues
	_ = pipe.BatchProcess(ctx, cmds[1:]...)
	_, err := pipe.Exec(ctx)
	return err
}

func hasFailed(cmd redis.Cmder) bool { return cmd.Err() != nil }

// isReply reports whether err is the server's answer to one command.
func isReply(err error) bool {
	if err == nil {
		return false
	}
	_, is := errors.AsType[redis.Error](err)
	return is
}

func isMoved(err error) bool {
	if err == nil {
		return false
	}
	_, moved := redis.IsMovedError(err)
	return moved
}
