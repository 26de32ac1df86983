// Package keyspace is what Cache and Store share: entries on a backend, one
// compare-and-swap loop, tags, the breaker, and server lives.
package keyspace

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/report"
	"github.com/bestby-go/bestby/internal/task"
)

// Package aside exports and documents these errors.
var (
	ErrUnavailable = errors.New("bestby: the backend is unavailable")
	ErrClosed      = errors.New("bestby: use after Close")
)

const (
	// padding keeps the server from dropping an entry before its deadline.
	padding = 100 * time.Millisecond

	firstBackoff = 100 * time.Microsecond
	maxBackoff   = 50 * time.Millisecond
)

// Keyspace reads and writes entries for one Cache or Store.
type Keyspace struct {
	Backend backend.Backend
	Report  *report.Reporter
	Space   entry.Space

	use     Use
	breaker *Breaker       // the backend's
	mortal  backend.Mortal // nil unless the lives of its servers matter
}

// Use says what a Keyspace is for.
type Use uint8

// The uses.
const (
	// Inspecting reads entries as they are.
	Inspecting Use = iota

	// Caching notes the life of the server in each cell, and in each entry that it writes.
	Caching

	// Storing waits for a slow server, since there is no database to turn to.
	Storing
)

// New returns a Keyspace. It does no I/O.
func New(b backend.Backend, breaker *Breaker, space entry.Space, r *report.Reporter, use Use) *Keyspace {
	if warm, ok := backend.As[backend.Warm](b); ok && use == Caching && warm.KeepsWarm() {
		use = Inspecting
	}
	k := &Keyspace{Backend: b, Report: r, Space: space, use: use, breaker: breaker}
	if use == Caching {
		k.mortal, _ = backend.As[backend.Mortal](b)
	}
	return k
}

// Cell is what a key held when it was read. The zero Cell is a missing key.
type Cell struct {
	entry.Stored
	Err   error // the read failed
	Fault error // the key holds something that is no entry

	found bool
	head  []byte
}

// decode puts the result of reading key into cell.
func (k *Keyspace) decode(cell *Cell, key string, result *backend.Result) {
	*cell = Cell{found: result.Found, head: backend.Head(result.Value)}
	if result.Err != nil {
		cell.Err = k.failure(result.Err)
		return
	}
	if result.Found {
		cell.Fault = cell.Decode(key, result.Value)
	}
	if k.use == Caching {
		cell.ServerLife = result.Life
	}
}

// Vacant is the cell that a read of key would give if the key were missing.
func (k *Keyspace) Vacant(key string) (cell Cell) {
	if k.mortal != nil {
		cell.ServerLife = k.mortal.Life(key)
	}
	return cell
}

// Found reports whether the key held anything.
func (cell *Cell) Found() bool { return cell.found }

func (k *Keyspace) contextFor(ctx context.Context) context.Context {
	if k.use == Storing {
		return backend.WithPatience(ctx)
	}
	return ctx
}

func (k *Keyspace) failure(err error) error {
	if !errors.Is(err, context.Canceled) {
		k.Report.Count(report.BackendError, 1)
	}
	if errors.Is(err, backend.ErrTooLarge) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// Batch is the memory of a read, which a frequent reader can use again.
type Batch struct {
	Keys    []string
	Cells   []Cell
	results []backend.Result
}

// Reset empties b, and lets go of what it read.
func (b *Batch) Reset() {
	clear(b.Keys)
	clear(b.Cells)
	clear(b.results)
	b.Keys, b.Cells, b.results = b.Keys[:0], b.Cells[:0], b.results[:0]
}

// ReadBatch gives b a cell for each of its keys.
func (k *Keyspace) ReadBatch(ctx context.Context, b *Batch) {
	n := len(b.Keys)
	b.Cells, b.results = slices.Grow(b.Cells[:0], n)[:n], slices.Grow(b.results[:0], n)[:n]
	if n == 0 {
		return
	}
	k.Backend.Get(k.contextFor(ctx), b.Keys, b.results)
	for i, key := range b.Keys {
		k.note(ctx, key, reading, b.results[i].Err)
		k.decode(&b.Cells[i], key, &b.results[i])
	}
}

// Read returns a cell for each key.
func (k *Keyspace) Read(ctx context.Context, keys []string) []Cell {
	b := Batch{Keys: keys}
	k.ReadBatch(ctx, &b)
	return b.Cells
}

// Apply is [backend.Backend.Apply], whose failures it counts and wraps in
// [ErrUnavailable].
func (k *Keyspace) Apply(ctx context.Context, ops ...backend.Op) []error {
	if len(ops) == 0 {
		return nil
	}
	if k.use == Storing {
		for i := range ops {
			ops[i].Irreplaceable = true
		}
	}
	errs := k.Backend.Apply(k.contextFor(ctx), ops)
	for i, err := range errs {
		k.note(ctx, ops[i].Key, writing, err)
		if err != nil && !errors.Is(err, backend.ErrConflict) && !errors.Is(err, backend.ErrUnheard) {
			errs[i] = k.failure(err)
		}
	}
	return errs
}

// ApplySome applies the ops that are not nil. It sets their errors in errs, and
// leaves the others alone.
func (k *Keyspace) ApplySome(ctx context.Context, ops []*backend.Op, errs []error) {
	some := make([]backend.Op, 0, len(ops))
	for _, op := range ops {
		if op != nil {
			some = append(some, *op)
		}
	}
	applied := k.Apply(ctx, some...)
	for i, op := range ops {
		if op != nil {
			errs[i], applied = applied[0], applied[1:]
		}
	}
}

// Put returns an op that stores e, or that deletes key if e is nil or of no
// more use. It gives e a token if it has none.
func Put(key string, e *entry.Entry) (op backend.Op, err error) {
	now := entry.Now()
	if e == nil || e.UsefulUntil() <= now {
		return backend.Op{Key: key, Delete: true}, nil
	}
	if e.Token == 0 {
		e.Token = entry.NewToken()
	}
	if until := e.UsefulUntil(); until != entry.Forever {
		op.TTL = (until - now).Duration() + padding
	}
	// A Cache's tags can be as many as its entries, and losing one only causes misses.
	op.Key, op.Irreplaceable = key, e.Kind == entry.Hold || e.Kind == entry.Marker
	op.Value, err = e.Encode(key)
	return op, err
}

// Replace is [Put], provided that key still holds what cell saw. It gives e the life
// in which cell was read.
func (cell *Cell) Replace(key string, e *entry.Entry) (*backend.Op, error) {
	if e != nil {
		e.Life = cell.ServerLife
	}
	op, err := Put(key, e)
	if err != nil {
		return nil, err
	}
	if op.If = backend.IfAbsent; cell.found {
		op.If, op.Match = backend.IfHead, cell.head
	}
	return &op, nil
}

// Remove is [Cell.Replace] with nothing, which cannot fail.
func (cell *Cell) Remove(key string) backend.Op {
	op, _ := cell.Replace(key, nil)
	return *op
}

// Written returns the cell that an applied op for e leaves.
func Written(op *backend.Op, e *entry.Entry) Cell {
	return Cell{Stored: entry.Stored{Entry: *e, ServerLife: e.Life}, found: true, head: backend.Head(op.Value)}
}

// Swap asks decide for a conditional op on each key and applies it. After a
// conflict it reads that key and asks again. A nil op or an error ends a key's
// turn. If cells is not nil, it stands in for the first read.
func (k *Keyspace) Swap(ctx context.Context, keys []string, cells []Cell, decide func(i int, cell *Cell) (*backend.Op, error)) []error {
	errs := make([]error, len(keys))
	var places []int // of the keys that are left, after the first round
	for backoff := time.Duration(0); ; backoff = min(max(2*backoff, firstBackoff), maxBackoff) {
		if cells == nil {
			cells = k.Read(ctx, keys)
		}
		var ops []backend.Op
		var sent []int
		for i := range cells {
			place := i
			if places != nil {
				place = places[i]
			}
			var op *backend.Op
			if errs[place] = cells[i].Err; errs[place] == nil {
				op, errs[place] = decide(place, &cells[i])
			}
			if op != nil && errs[place] == nil {
				ops, sent = append(ops, *op), append(sent, place)
			}
		}

		keys, places, cells = nil, nil, nil
		for i, err := range k.Apply(ctx, ops...) {
			if errs[sent[i]] = err; errors.Is(err, backend.ErrConflict) {
				keys, places = append(keys, ops[i].Key), append(places, sent[i])
			}
		}
		if keys == nil {
			return errs
		}
		if backoff > 0 {
			task.Sleep(ctx, rand.N(backoff)) // if ctx ends, the next read says so
		}
	}
}
