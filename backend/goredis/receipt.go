package goredis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// Replies are matched to requests by order alone. After one reply too many, as
// from a faulty proxy, a connection answers each request with the reply to an
// earlier one: another key's value, or another write's success. So each round
// trip ends with a random receipt, and counts only if that comes back in place.

var errOutOfStep = errors.New("redis: a reply belongs to another request")

// newReceipt returns 16 digits.
func newReceipt() string { return strconv.FormatUint(rand.Uint64()|1<<63, 16) }

// execChecked sends cmds to one server. Each keeps its own error, unless the receipt
// is missing: then they all fail. The client never repeats a pipeline that holds a
// raw command, so they are sent once.
func execChecked(ctx context.Context, server *redis.Client, cmds ...redis.Cmder) {
	pipe, receipt := server.Pipeline(), newReceipt()
	expected := &expectation{rest: "$16\r\n" + receipt + "\r\n"}
	echo := redis.NewRawWriteToCmd(ctx, expected, "echo", receipt)
	_ = pipe.BatchProcess(ctx, append(cmds, echo)...) // it only queues
	if _, err := pipe.Exec(ctx); expected.rest != "" {
		for _, cmd := range cmds {
			cmd.SetErr(cmp.Or(echo.Err(), err, errOutOfStep)) // a hook may fail and tell no command
		}
	}
}

// An expectation fails while the client is still reading, which makes the client
// drop the connection.
type expectation struct{ rest string }

func (e *expectation) Write(p []byte) (int, error) {
	if len(p) > len(e.rest) || string(p) != e.rest[:len(p)] {
		if len(p) > 0 && p[0] == '-' {
			return 0, fmt.Errorf("redis: ECHO was answered with %.200q", p)
		}
		return 0, errOutOfStep
	}
	e.rest = e.rest[len(p):]
	return len(p), nil
}

// withReceipt makes a script return a receipt with its reply, for when the client
// picks the server, and might send ECHO to another. The receipt is the last argument.
func withReceipt(script string) string {
	return "return {ARGV[#ARGV], (function() " + script + "\nend)()}"
}

// checkReceipt leaves in cmd the reply of a script that was run [withReceipt].
func checkReceipt(cmd *redis.Cmd) {
	if cmd.Err() != nil {
		return
	}
	if pair, _ := cmd.Val().([]any); len(pair) == 2 && pair[0] == cmd.Args()[len(cmd.Args())-1] {
		cmd.SetVal(pair[1])
	} else {
		cmd.SetVal(nil)
		cmd.SetErr(errOutOfStep)
	}
}
