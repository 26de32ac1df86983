package goredis

import (
	"context"
	"errors"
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
	var starts roundStarts
	cmds := make([]redis.Cmder, len(commands), len(commands)+1)
	for i, c := range commands {
		cmds[i] = redis.NewCmd(ctx, c.form.args(&ops[c.index], c.withSource)...)
		starts.add(ctx, n, ops[c.index].Topic)
	}
	for _, start := range starts { // a round must follow the announcements
		cmds = append(cmds, start.call.Cmd)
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
		case c.form == applyScript && cmds[i].(*redis.Cmd).Val() == unannounced:
			n.warnOfPublish()
			if start := starts.of(ops[c.index].Topic); start != nil {
				start.refused = true
			}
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
	if tripErr == nil && starts != nil {
		n.attachRounds(ctx, starts, commands, ops, errs)
	}
	return next
}

// attachRounds makes the callers of ops wait for their rounds. So does an op that found a
// conflict: the write that came before it may not have been heard yet.
func (n *node) attachRounds(ctx context.Context, starts roundStarts, commands []command, ops []backend.Op, errs []error) {
	for _, start := range starts {
		n.begin(ctx, start)
	}
	for _, c := range commands {
		start, err := starts.of(ops[c.index].Topic), errs[c.index]
		if start != nil && start.round != nil && (err == nil || errors.Is(err, backend.ErrConflict)) {
			errs[c.index] = &awaitsRound{result: err, round: start.round}
		}
	}
}
