package memcached

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/bestby-go/bestby/backend"
)

// casLifetime bounds the age of a CAS id. Ids start again when the server
// restarts, so an old one could match a new item.
const casLifetime = time.Second

// Apply implements [backend.Backend]. memcached cannot check most conditions, so it
// reads those keys in one batch, and writes each only if it is unchanged. It tries
// again only when the server says that nothing was written.
func (b *Backend) Apply(ctx context.Context, ops []backend.Op) []error {
	errs, places := make([]error, len(ops)), make([]int, 0, len(ops))
	for i := range ops {
		if errs[i] = ops[i].Validate(); errs[i] == nil {
			places = append(places, i)
		}
	}
	for len(places) > 0 {
		places = b.attempt(ctx, ops, errs, places)
	}
	return errs
}

// attempt returns the places of the ops whose keys changed after they were read.
func (b *Backend) attempt(ctx context.Context, ops []backend.Op, errs []error, places []int) (again []int) {
	var keys []string
	for _, i := range places {
		if needsRead(&ops[i]) {
			keys = append(keys, ops[i].Key)
		}
	}
	stored, idsLapse := make([]backend.Result, len(keys)), time.Now().Add(max(casLifetime, b.Timeout()))
	b.Get(ctx, keys, stored)

	commands, sent := make([]backend.Op, 0, len(places)), places[:0]
	for _, i := range places {
		command, send := ops[i], true
		if needsRead(&command) {
			send, errs[i] = narrow(&command, &stored[0], idsLapse)
			stored = stored[1:]
		}
		if send {
			commands, sent = append(commands, command), append(sent, i)
		}
	}
	for n, err := range b.mux.Apply(ctx, commands) {
		i := sent[n]
		if errs[i] = err; errors.Is(err, backend.ErrConflict) && needsRead(&ops[i]) {
			again = append(again, i)
		}
	}
	return again
}

// needsRead is false for what is one command as it stands: a delete, or an add.
func needsRead(op *backend.Op) bool {
	if op.Delete {
		return op.If != backend.Always
	}
	return op.If != backend.IfAbsent
}

// narrow turns op into the command that suits what is stored, or gives its outcome.
func narrow(op *backend.Op, stored *backend.Result, idsLapse time.Time) (send bool, err error) {
	switch {
	case stored.Err != nil:
		return false, stored.Err
	case !op.Allows(stored.Value, stored.Found):
		return false, backend.ErrConflict
	case !stored.Found:
		op.If = backend.IfAbsent
		return !op.Delete, nil
	case op.If == backend.Always:
		return true, nil
	case stored.Version == 0:
		return false, errors.New("memcached: the server has CAS disabled; start it without -C")
	}
	op.If, op.Match = ifUnchanged, casMatch(stored.Version, idsLapse)
	return true, nil
}

// ifUnchanged marks a cas on its way to a lane. Its Match is a casMatch.
const ifUnchanged backend.Condition = 255

func casMatch(id uint64, lapses time.Time) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(make([]byte, 0, 16), id), uint64(lapses.UnixNano()))
}

func casID(match []byte) (id uint64, lapsed bool) {
	return binary.LittleEndian.Uint64(match), time.Now().UnixNano() > int64(binary.LittleEndian.Uint64(match[8:]))
}
