package goredis

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
)

// An attempt is the next command for one op of a batch.
type attempt struct {
	index      int
	form       form
	withSource bool
}

// write takes one round trip, as a rule. An op is sent again only after a reply
// which proves that it did nothing.
func (n *node) write(ctx context.Context, ops []backend.Op, errs []error) {
	attempts := make([]attempt, len(ops))
	for i := range ops {
		attempts[i] = n.newAttempt(i, quickestForm(&ops[i]))
	}
	for len(attempts) > 0 {
		attempts = n.try(ctx, attempts, ops, errs)
	}
}

func (n *node) newAttempt(index int, f form) attempt {
	if f == setNXGet && n.refusesNXGET.Load() {
		f = plainSet
	}
	return attempt{index: index, form: f, withSource: f == applyScript && !n.hasScript.Load()}
}

// try returns the attempts that must follow.
func (n *node) try(ctx context.Context, attempts []attempt, ops []backend.Op, errs []error) (next []attempt) {
	cmds := make([]redis.Cmder, len(attempts))
	for i, a := range attempts {
		cmds[i] = redis.NewCmd(ctx, a.form.args(&ops[a.index], a.withSource)...)
	}
	_, tripErr := n.roundTrip(ctx, cmds, false)
	for i, a := range attempts {
		err := a.form.outcome(cmds[i].(*redis.Cmd))
		if tripErr != nil && !isMoved(err) {
			errs[a.index] = tripErr
			continue
		}
		if a.withSource && !hasFailed(cmds[i]) {
			n.hasScript.Store(true)
		}
		errs[a.index] = err
		switch {
		case err == nil:
		case a.form.needsApplyScript(err):
			next = append(next, n.newAttempt(a.index, applyScript))
		case a.form == setNXGet && hasCode(err, "syntax error"):
			n.refusesNXGET.Store(true)
			next = append(next, n.newAttempt(a.index, plainSet))
		case a.form == applyScript && !a.withSource && hasCode(err, "NOSCRIPT "):
			n.hasScript.Store(false)
			next = append(next, attempt{index: a.index, form: applyScript, withSource: true})
		case hasCode(err, "READONLY "):
			errs[a.index] = n.noteFailure(fmt.Errorf("%w (%w)", errReplica, err))
		}
	}
	return next
}
