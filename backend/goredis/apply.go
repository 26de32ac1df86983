package goredis

import (
	_ "embed"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
)

//go:embed apply.lua
var applySource string

var applyHash = redis.NewScript(applySource).Hash()

// applyArgs returns the command that runs apply.lua, given by its hash or its source.
func applyArgs(verb, script string, ops []backend.Op) []any {
	args := append(make([]any, 0, 4+6*len(ops)), verb, script, len(ops))
	for i := range ops {
		args = append(args, &ops[i].Key) // a pointer is boxed without allocating
	}
	for i := range ops {
		op := &ops[i]
		lifetime, value := int64(-1), []byte(nil)
		if !op.Delete {
			lifetime, value = op.TTL.Milliseconds(), op.Value
			if op.TTL%time.Millisecond != 0 {
				lifetime++
			}
		}
		args = append(args, int(op.If), op.Match, lifetime, value, &op.Topic)
	}
	return args
}

// readOutcomes turns the script's reply into an error for each op.
func readOutcomes(cmd *redis.Cmd, errs []error) {
	replies, err := cmd.Slice()
	if err == nil && len(replies) != len(errs) {
		err = fmt.Errorf("%d writes gave %d outcomes", len(errs), len(replies))
	}
	for i := range errs {
		if err != nil {
			errs[i] = err
			continue
		}
		switch text, failed := replies[i].(string); {
		case failed && strings.Contains(text, "OOM "):
			errs[i] = fmt.Errorf("%w: %s", backend.ErrFull, text)
		case failed:
			errs[i] = fmt.Errorf("redis: %s", text)
		case replies[i] != int64(0):
			errs[i] = backend.ErrConflict
		default:
			errs[i] = nil
		}
	}
}
