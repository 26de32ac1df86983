// Package codec turns values into bytes and back without silent damage.
//
// One walk over a type makes its plan: a node for each type within it. The check,
// the fingerprint, the conversions, cloning and the comparison all follow the plan.
//
// The CBOR library writes the bytes. It is given a wire type. That is the user's own
// type if the library would restore it exactly, and otherwise a plain stand-in.
package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

const (
	// maxDepth bounds the nesting of a value, which also catches cycles.
	maxDepth = 1000

	// maxSteps bounds the work on a value whose pointers share one target many
	// times. An entry could not contain the result anyway.
	maxSteps = 32 << 20

	// maxPooled keeps the buffer of a rare huge value out of the pool.
	maxPooled = 64 << 10

	// Prefix starts each payload. It cannot start CBOR, so a payload without it is
	// from version 0.1, which gave the library the user's type itself.
	Prefix = 0xff
)

// CBOR is the default codec.
type CBOR[V any] struct {
	plan    *Plan
	targets sync.Pool // zeroed *V, which spare each hit an allocation
}

// NewCBOR refuses a V that would not come back whole.
func NewCBOR[V any](p *Plan) (*CBOR[V], error) { return &CBOR[V]{plan: p}, p.Check() }

// Marshal encodes v, unless it would not come back whole.
func (c *CBOR[V]) Marshal(v V) ([]byte, error) { return c.plan.Marshal(&v) }

// Unmarshal decodes a value that shares no memory with data.
func (c *CBOR[V]) Unmarshal(data []byte) (V, error) {
	target, reused := c.targets.Get().(*V)
	if !reused {
		target = new(V)
	}
	err := c.plan.Unmarshal(data, target)
	var v V
	v, *target = *target, v
	c.targets.Put(target)
	return v, err
}

// modes are the settings of the CBOR library.
type modes struct {
	encoder         cbor.UserBufferEncMode
	decoder, legacy cbor.DecMode
}

func newModes() (m modes, err error) {
	enc := cbor.EncOptions{
		Sort:            cbor.SortBytewiseLexical, // so that equal values have equal bytes
		NaNConvert:      cbor.NaNConvertNone,
		InfConvert:      cbor.InfConvertNone,
		BinaryMarshaler: cbor.BinaryMarshalerNone,
	}
	dec := cbor.DecOptions{
		MaxNestedLevels:   4 * maxDepth,
		MaxArrayElements:  1<<31 - 1,
		MaxMapPairs:       1<<31 - 1,
		IntDec:            cbor.IntDecConvertSignedOrBigInt,
		DefaultMapType:    reflect.TypeFor[map[string]any](),
		UTF8:              cbor.UTF8DecodeInvalid,
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
	}
	var errs [3]error
	m.encoder, errs[0] = enc.UserBufferEncMode()
	m.legacy, errs[1] = dec.DecMode()
	dec.BinaryUnmarshaler = cbor.BinaryUnmarshalerNone
	m.decoder, errs[2] = dec.DecMode()
	return m, errors.Join(errs[:]...)
}

// Marshal encodes what pointer points to as CBOR. The plan must have passed Check.
func (p *Plan) Marshal(pointer any) ([]byte, error) {
	c := conversion{plan: p}
	return c.marshal(pointer)
}

// MarshalAndClone encodes as Marshal does. It also returns a deep clone of the value, which saves
// decoding the bytes. The clone is nil unless it is sure to equal what Unmarshal would return.
func (p *Plan) MarshalAndClone(pointer any) (data []byte, clone any, err error) {
	c := conversion{plan: p}
	if data, err = c.marshal(pointer); err != nil || c.altered || !p.Copyable() {
		return data, nil, err
	}
	clone = addressable(reflect.ValueOf(pointer).Elem()).Interface()
	p.Detach(clone, pointer)
	return data, clone, nil
}

func (c *conversion) marshal(pointer any) (data []byte, err error) {
	defer c.plan.explain(&err)
	buffer, reused := c.plan.buffers.Get().(*bytes.Buffer)
	if !reused {
		buffer = &bytes.Buffer{}
	}
	buffer.Reset()
	buffer.WriteByte(Prefix)
	err = c.encode(c.plan.root, reflect.ValueOf(pointer).Elem(), buffer)
	if buffer.Cap() > maxPooled {
		return buffer.Bytes(), err
	}
	defer c.plan.buffers.Put(buffer)
	return bytes.Clone(buffer.Bytes()), err
}

// Unmarshal decodes CBOR into the zero value that pointer points to.
func (p *Plan) Unmarshal(data []byte, pointer any) (err error) {
	defer p.explain(&err)
	if len(data) == 0 || data[0] != Prefix {
		return p.modes.legacy.Unmarshal(data, pointer)
	}
	c := conversion{plan: p}
	return c.decode(p.root, data[1:], reflect.ValueOf(pointer).Elem())
}

// JSON is encoding/json as a codec.
type JSON[V any] struct{ plan func() (*Plan, error) }

// NewJSON returns a JSON codec.
func NewJSON[V any]() *JSON[V] {
	t := reflect.TypeFor[V]()
	return &JSON[V]{plan: sync.OnceValues(func() (*Plan, error) { return New(t, false) })}
}

// Marshal encodes v, unless it would not come back whole.
func (j *JSON[V]) Marshal(v V) ([]byte, error) {
	p, err := j.plan()
	if err != nil {
		return nil, err
	}
	return p.marshalJSON(&v)
}

// Unmarshal decodes a value that shares no memory with data.
func (*JSON[V]) Unmarshal(data []byte) (V, error) {
	var v V
	err := json.Unmarshal(data, &v)
	return v, Redact(err)
}

func (p *Plan) marshalJSON(pointer any) (data []byte, err error) {
	defer p.explain(&err)
	v := reflect.ValueOf(pointer).Elem()
	data, back, err := throughJSON(v)
	if err != nil {
		return nil, locateJSON(v, err, 0)
	}
	c := comparison{plan: p, json: true}
	if f := c.compare(p.root, v, back); f != nil {
		f.problem = "does not come back whole from JSON: keep times in UTC, or use the default codec"
		return nil, f
	}
	return data, nil
}

// explain must be deferred, since it recovers from a marshaler's panic. It starts the error's
// path with the type's name, and keeps values out of the error.
func (p *Plan) explain(err *error) {
	if cause := recover(); cause != nil {
		*err = &flaw{problem: fmt.Sprintf("caused a panic (%T)", cause)}
	}
	if *err != nil {
		*err = within(p.name, *err)
	}
}
