package goredis

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
)

// maxScratch keeps the buffer of a rare huge reply out of the pool.
const maxScratch = 1 << 20

// errMGETRefused tells fetch to send GETs instead, which give each key an error of its own.
var errMGETRefused = errors.New("goredis: MGET was refused")

// mget takes the reply raw, so that all its values share one allocation. The
// client would make a string of each, which then has to be copied into bytes.
func (n *node) mget(ctx context.Context, keys []string, results []backend.Result, mustAsk bool) (tripLife, error) {
	args := make([]any, 1, 1+len(keys))
	args[0] = "mget"
	for i := range keys {
		args = append(args, &keys[i]) // a pointer is boxed without allocating
	}
	scratch, _ := n.scratch.Get().(*bytes.Buffer)
	if scratch == nil {
		scratch = &bytes.Buffer{}
	}
	cmd := redis.NewRawWriteToCmd(ctx, scratch, args...)
	t, err := n.roundTrip(ctx, []redis.Cmder{cmd}, mustAsk)
	if err = cmp.Or(err, cmd.Err()); err != nil {
		return t, err
	}
	reply := scratch.Bytes()
	if scratch.Cap() <= maxScratch {
		reply = bytes.Clone(reply)
		scratch.Reset()
		n.scratch.Put(scratch)
	}
	if bytes.HasPrefix(reply, []byte("-")) {
		if bytes.Contains(reply, []byte("CROSSSLOT")) {
			n.refusesMGET.Store(true)
		}
		return t, errMGETRefused
	}
	return t, splitValues(reply, results)
}

// splitValues reads a RESP array with a bulk string or a null for each result.
func splitValues(reply []byte, results []backend.Result) error {
	line, reply, _ := bytes.Cut(reply, []byte("\r\n"))
	if string(line) != "*"+strconv.Itoa(len(results)) {
		return fmt.Errorf("redis: MGET of %d keys was answered with %.200q", len(results), line)
	}
	for i := range results {
		if line, reply, _ = bytes.Cut(reply, []byte("\r\n")); string(line) == "_" || string(line) == "$-1" {
			results[i] = backend.Result{}
			continue
		}
		digits, isString := bytes.CutPrefix(line, []byte("$"))
		size, err := strconv.Atoi(string(digits))
		if !isString || err != nil || size < 0 || size > len(reply)-2 {
			return fmt.Errorf("redis: MGET was answered with a value that starts %.20q", line)
		}
		results[i], reply = backend.Result{Value: reply[:size:size], Found: true}, reply[size+2:]
	}
	return nil
}
