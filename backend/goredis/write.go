package goredis

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
)

// A command says how to send one op of a batch next.
type command struct {
	index      int // of the op
	form       form
	withSource bool
}

// write takes one round trip, as a rule. An op is sent again only after a reply
// which proves that it did nothing.
func (n *node) write(ctx context.Context, ops []backend.Op, errs []error) {
	commands := make([]command, len(ops))
	for i := range ops {
		commands[i] = n.newCommand(i, quickestForm(&ops[i]))
	}
	for len(commands) > 0 {
		commands = n.sendCommands(ctx, commands, ops, errs)
	}
}

func (n *node) newCommand(index int, f form) command {
	if f == setNXGet && n.refusesNXGET.Load() {
		f = plainSet
	}
	return command{index: index, form: f, withSource: f == applyScript && !n.hasScript.Load()}
}

// sendCommands makes one round trip and sets errs. It returns a new command for each op
// that must be sent again.
func (n *node) sendCommands(ctx context.Context, commands []command, ops []backend.Op, errs []error) (next []command) {
	cmds := make([]redis.Cmder, len(commands))
	for i, c := range commands {
		cmds[i] = redis.NewCmd(ctx, c.form.args(&ops[c.index], c.withSource)...)
	}
	_, tripErr := n.roundTrip(ctx, cmds, false)
	for i, c := range commands {
		err := c.form.errorOf(cmds[i].(*redis.Cmd))
		if tripErr != nil && !isMoved(err) {
			errs[c.index] = tripErr
			continue
		}
		if c.withSource && !hasFailed(cmds[i]) {
			n.hasScript.Store(true)
		}
		errs[c.index] = err
		switch {
		case err == nil:
		case c.form.needsApplyScript(err):
			next = append(next, n.newCommand(c.index, applyScript))
		case c.form == setNXGet && hasCode(err, "syntax error"):
			n.refusesNXGET.Store(true)
			next = append(next, n.newCommand(c.index, plainSet))
		case c.form == applyScript && !c.withSource && hasCode(err, "NOSCRIPT "):
			n.hasScript.Store(false)
			next = append(next, command{index: c.index, form: applyScript, withSource: true})
		case hasCode(err, "READONLY "):
			errs[c.index] = n.noteFailure(fmt.Errorf("%w (%w)", errReplica, err))
		}
	}
	return next
}
