package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// Rule says which keys to invalidate when a table changes. [Watch] makes one.
type Rule struct {
	name    string
	table   string
	columns []string // of the key

	// onChangeOf is nil if every UPDATE counts.
	onChangeOf []string

	newBatch func() keyBatch
	err      error // reported by New
}

// Watch makes a rule: whenever a row of table is inserted, updated or deleted,
// invalidate receives the key made from its columns, both before and after the
// change. Pass a Cache's Delete or DeleteTag. It must return nil only once the keys
// are invalidated, and may get a key more than once, and from several goroutines.
//
// K is an integer, a string, a bool, a byte array, an encoding.TextUnmarshaler such
// as a UUID, or a struct of those. A struct takes one column for each field, in
// order, and its fields must be exported. A string takes a binary column's bytes as
// they are. A time.Time is in UTC. Text that ends in spaces is delivered both with
// and without them, because char(n) pads.
//
// A row is deleted by the first process that has a rule of its name. So give a rule
// a new name when its columns change, and give each deployment that has its own
// cache its own Options.Table.
//
// Names of tables and columns are quoted, so spell them as the database stores them.
// On PostgreSQL, table may be written as schema.table. [New] reports a bad rule.
func Watch[K comparable](name string, invalidate func(context.Context, ...K) error, table string, columns ...string) Rule {
	fields, err := fieldsOf(reflect.TypeFor[K](), nil)
	switch {
	case invalidate == nil:
		err = errors.New("the function that invalidates is nil")
	case len(columns) == 0:
		err = errors.New("it names no column")
	case err == nil && len(fields) != len(columns):
		err = fmt.Errorf("a key of type %v needs %d column(s), but the rule names %d", reflect.TypeFor[K](), len(fields), len(columns))
	}
	return Rule{name: name, table: table, columns: slices.Clone(columns), err: err, newBatch: func() keyBatch {
		return &typedBatch[K]{fields: fields, invalidate: invalidate, rowsOf: map[K][]int64{}}
	}}
}

// OnChangeOf makes the rule ignore an UPDATE that changes neither these columns nor
// those of the key. Use it if the table has a busy column that the cache does not keep,
// such as the time of the last login. Name every column that the cached value shows.
//
// Values are compared exactly, whatever the column's collation. With no columns, only a
// change of the key counts. A second call adds to the first.
func (r Rule) OnChangeOf(columns ...string) Rule {
	r.onChangeOf = append(append([]string{}, r.onChangeOf...), columns...)
	return r
}

// allColumns are those of the key, and then those of OnChangeOf.
func (r Rule) allColumns() []string { return slices.Concat(r.columns, r.onChangeOf) }

func (r Rule) validate() error {
	faults := []error{r.err, validateName("its name", r.name), validateName("its table", r.table)}
	for _, column := range r.allColumns() {
		faults = append(faults, validateName("a column", column))
	}
	return errors.Join(faults...)
}

func validateName(what, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("%s is empty", what)
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return fmt.Errorf("%s is not valid text: %q", what, name)
	}
	return nil
}

// keyBatch gathers the keys of one rule, and hides their type.
type keyBatch interface {
	add(r row) error

	// invalidateAll returns the ids of the rows that are not delivered, and why.
	invalidateAll(ctx context.Context) (failed map[int64]bool, err error)
}

type typedBatch[K comparable] struct {
	fields     []keyField
	invalidate func(context.Context, ...K) error
	keys       []K
	rowsOf     map[K][]int64
}

// add takes a key as a trigger wrote it. Trailing spaces may be the padding of a
// char(n) or part of the key, so it adds both forms, and either one is enough.
func (b *typedBatch[K]) add(r row) error {
	values, err := decodeValues(r.keyColumns)
	if err != nil {
		return err
	}
	err = b.addKey(r.id, values)
	if trimmed, wasPadded := withoutPadding(values); wasPadded && b.addKey(r.id, trimmed) == nil {
		return nil
	}
	return err
}

func (b *typedBatch[K]) addKey(id int64, values []columnValue) error {
	var key K
	if err := setKey(reflect.ValueOf(&key).Elem(), b.fields, values); err != nil {
		return err
	}
	if b.rowsOf[key] == nil {
		b.keys = append(b.keys, key)
	}
	b.rowsOf[key] = append(b.rowsOf[key], id)
	return nil
}

func (b *typedBatch[K]) invalidateAll(ctx context.Context) (failed map[int64]bool, err error) {
	if len(b.keys) == 0 {
		return nil, nil
	}
	if err = b.invalidate(ctx, slices.Clone(b.keys)...); err == nil {
		return nil, nil
	}
	failedKeys := b.keys
	if len(b.keys) > 1 {
		failedKeys = b.invalidateEach(ctx)
	}
	if len(failedKeys) == 0 {
		return nil, nil
	}
	failed = map[int64]bool{}
	for _, key := range failedKeys {
		for _, id := range b.rowsOf[key] {
			failed[id] = true
		}
	}
	return failed, err
}

// keysAtOnce is how many keys invalidateEach tries side by side.
const keysAtOnce = 16

// invalidateEach finds the keys that have failed a call, since its error does not say.
// Otherwise the others would be invalidated again at every pass. It gives up when some
// random keys all fail, as they do when the whole cache is down.
func (b *typedBatch[K]) invalidateEach(ctx context.Context) (failed []K) {
	rest := b.keys
	rand.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
	for anyLanded := true; anyLanded && len(rest) > 0 && ctx.Err() == nil; {
		some := rest[:min(len(rest), keysAtOnce)]
		errs := b.invalidateSideBySide(ctx, some)
		for i, err := range errs {
			if err != nil {
				failed = append(failed, some[i])
			}
		}
		rest, anyLanded = rest[len(some):], slices.Contains(errs, nil)
	}
	return append(failed, rest...)
}

// invalidateSideBySide makes one call for each key, and returns their errors. It moves a
// panic to the goroutine of Run or Drain, whose caller can recover it.
func (b *typedBatch[K]) invalidateSideBySide(ctx context.Context, keys []K) []error {
	errs, panics := make([]error, len(keys)), make([]string, len(keys))
	var all sync.WaitGroup
	for i, key := range keys {
		all.Go(func() {
			defer func() {
				if cause := recover(); cause != nil {
					panics[i] = fmt.Sprintf("%v\n\n%s", cause, debug.Stack())
				}
			}()
			errs[i] = b.invalidate(ctx, key)
		})
	}
	all.Wait()
	if first := cmp.Or(panics...); first != "" {
		panic(first)
	}
	return errs
}
