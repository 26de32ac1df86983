package goredis

import (
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
)

// A form is the command that carries an op. Each names one key, so that a Cluster
// and any proxy can route it.
type form int

const (
	applyScript form = iota // does everything; the others are quicker
	swapScript
	plainSet
	tellingAdd // SET NX GET, which tells a conflict from a key of another type; since Redis 7
	plainDelete

	scriptCount = swapScript + 1
)

var (
	//go:embed apply.lua
	applySource string
	//go:embed swap.lua
	swapSource string

	// These are boxed once, and not for each command.
	sources = [scriptCount]any{applySource, swapSource}
	hashes  = [scriptCount]any{redis.NewScript(applySource).Hash(), redis.NewScript(swapSource).Hash()}
)

func quickestForm(op *backend.Op) form {
	switch {
	case op.Topic != "":
		return applyScript
	case op.Delete && op.If == backend.Always:
		return plainDelete
	case op.Delete:
		return applyScript
	case op.If == backend.Always:
		return plainSet
	case op.If == backend.IfAbsent:
		return tellingAdd
	case op.If == backend.IfHead && len(op.Match) > 0 && op.TTL > 0:
		return swapScript
	default:
		return applyScript
	}
}

func (f form) isScript() bool { return f < scriptCount }

// args returns op's command. A script is named by its hash, unless withSource is set.
func (f form) args(op *backend.Op, withSource bool) []any {
	key := &op.Key // a pointer is boxed without allocating
	switch f {
	case plainDelete:
		return []any{"del", key}
	case plainSet, tellingAdd:
		args := append(make([]any, 0, 7), "set", key, op.Value)
		if op.TTL > 0 {
			args = append(args, "px", milliseconds(op.TTL))
		}
		if op.If == backend.IfAbsent {
			args = append(args, "nx")
		}
		if f == tellingAdd {
			args = append(args, "get")
		}
		return args
	}
	verb, script := any("evalsha"), hashes[f]
	if withSource {
		verb, script = "eval", sources[f]
	}
	switch {
	case f == swapScript:
		return []any{verb, script, 1, key, op.Match, op.Value, milliseconds(op.TTL)}
	case op.Delete:
		return []any{verb, script, 1, key, int(op.If), op.Match, -1, "", &op.Topic}
	default:
		return []any{verb, script, 1, key, int(op.If), op.Match, milliseconds(op.TTL), op.Value, &op.Topic}
	}
}

// milliseconds rounds up.
func milliseconds(d time.Duration) int64 {
	if d%time.Millisecond != 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

// outcome turns the reply to a command of this form into the op's error.
func (f form) outcome(cmd *redis.Cmd) error {
	reply, err := cmd.Result()
	switch {
	case err == nil && reply == nil:
		return errors.New("goredis: a write got no reply")
	case f == tellingAdd && errors.Is(err, redis.Nil): // there was no old value
		return nil
	case err == nil && f == tellingAdd:
		return backend.ErrConflict
	case err == nil && f.isScript() && reply == int64(0):
		return backend.ErrConflict
	case err == nil:
		return nil
	case errors.Is(err, redis.Nil):
		return backend.ErrConflict
	case says(err, "OOM "):
		return fmt.Errorf("%w: %w", backend.ErrFull, err)
	default:
		return err
	}
}

// leavesOpen reports whether err means that nothing was written, but that
// [applyScript] may succeed: it can write to a full server, and over a key of another type.
func (f form) leavesOpen(err error) bool {
	switch {
	case f == applyScript:
		return false
	case errors.Is(err, backend.ErrConflict):
		return f == plainSet
	default:
		return errors.Is(err, backend.ErrFull) || says(err, "WRONGTYPE ")
	}
}

// says looks for an error's code anywhere in it, since Redis 6 wraps the errors of a script.
func says(err error, code string) bool {
	return isReply(err) && (strings.HasPrefix(err.Error(), code) || strings.Contains(err.Error(), " "+code) || strings.Contains(err.Error(), "-"+code))
}
