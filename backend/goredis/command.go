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
	plainSet
	setNXGet // since Redis 7; unlike SET NX, it tells a conflict from a key of another type
	plainDelete
)

// A script is Lua code. Its fields are boxed once, and not for each command.
type script struct{ source, hash any }

func newScript(source string) script {
	return script{source: source, hash: redis.NewScript(source).Hash()}
}

// name returns the first two words of a command that runs s.
func (s script) name(withSource bool) (verb, which any) {
	if withSource {
		return "eval", s.source
	}
	return "evalsha", s.hash
}

var (
	//go:embed apply.lua
	applySource string
	applyLua    = newScript(applySource)
)

// unannounced is apply.lua's reply for an op that it has applied, but could not publish.
const unannounced = int64(2)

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
		return setNXGet
	default:
		return applyScript
	}
}

// args returns op's command. The script is named by its hash, unless withSource is set.
func (f form) args(op *backend.Op, withSource bool) []any {
	key := &op.Key // a pointer is boxed without allocating
	switch f {
	case plainDelete:
		return []any{"del", key}
	case plainSet, setNXGet:
		args := append(make([]any, 0, 7), "set", key, op.Value)
		if op.TTL > 0 {
			args = append(args, "px", milliseconds(op.TTL))
		}
		if op.If == backend.IfAbsent {
			args = append(args, "nx")
		}
		if f == setNXGet {
			args = append(args, "get")
		}
		return args
	}
	verb, script := applyLua.name(withSource)
	const deleteKey = -1 // as a lifetime; see apply.lua
	if op.Delete {
		return []any{verb, script, 1, key, int(op.If), op.Match, deleteKey, "", &op.Topic}
	}
	return []any{verb, script, 1, key, int(op.If), op.Match, milliseconds(op.TTL), op.Value, &op.Topic}
}

// milliseconds rounds up.
func milliseconds(d time.Duration) int64 {
	if d%time.Millisecond != 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}

// errorOf turns the reply to a command of this form into the op's error.
func (f form) errorOf(cmd *redis.Cmd) error {
	reply, err := cmd.Result()
	isNull := errors.Is(err, redis.Nil)
	switch {
	case isNull && f == setNXGet: // there was no old value
		return nil
	case isNull: // SET NX found the key
		return backend.ErrConflict
	case hasCode(err, "OOM "):
		return fmt.Errorf("%w: %w", backend.ErrFull, err)
	case err != nil:
		return err
	case reply == nil:
		return errors.New("goredis: a write got no reply")
	case f == setNXGet: // the reply is the old value
		return backend.ErrConflict
	case f == applyScript && reply == int64(0):
		return backend.ErrConflict
	default:
		return nil
	}
}

// needsApplyScript reports whether err means that nothing was written, but that
// [applyScript] may succeed: it can write to a full server, and over a key of another type.
func (f form) needsApplyScript(err error) bool {
	switch {
	case f == applyScript:
		return false
	case errors.Is(err, backend.ErrConflict):
		return f == plainSet // SET NX also refuses a key of another type
	default:
		return errors.Is(err, backend.ErrFull) || hasCode(err, "WRONGTYPE ")
	}
}

// hasCode looks for an error's code anywhere in it, since Redis 6 wraps the errors of a script.
func hasCode(err error, code string) bool {
	if !isReply(err) {
		return false
	}
	text := err.Error()
	return strings.HasPrefix(text, code) || strings.Contains(text, " "+code) || strings.Contains(text, "-"+code)
}
