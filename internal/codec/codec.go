// Package codec turns values into bytes and back without silent damage.
package codec

import (
	"encoding/json"
	"fmt"
	"reflect"
	"sync"

	"github.com/fxamacker/cbor/v2"
)

// maxDepth bounds the nesting of a value, which also catches cycles.
const maxDepth = 1000

// CBOR is the default codec.
type CBOR[V any] struct {
	encoder, utcEncoder cbor.EncMode
	decoder             cbor.DecMode
	survey              *survey
	targets             sync.Pool // zeroed *V, which spare each hit an allocation
}

// NewCBOR refuses a V that would not come back whole.
func NewCBOR[V any]() (*CBOR[V], error) {
	s, err := surveyOf(reflect.TypeFor[V]())
	if err != nil {
		return nil, err
	}
	enc := cbor.EncOptions{Time: cbor.TimeRFC3339Nano, TimeTag: cbor.EncTagRequired, OmitEmpty: cbor.OmitEmptyGoValue}
	dec := cbor.DecOptions{
		MaxNestedLevels:   2 * maxDepth,
		MaxArrayElements:  1<<31 - 1,
		MaxMapPairs:       1<<31 - 1,
		IntDec:            cbor.IntDecConvertSignedOrBigInt,
		DefaultMapType:    reflect.TypeFor[map[string]any](),
		UTF8:              cbor.UTF8DecodeInvalid,
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
	}
	c := &CBOR[V]{survey: s}
	if c.encoder, err = enc.EncMode(); err != nil {
		return nil, err
	}
	enc.Time = cbor.TimeRFC3339NanoUTC
	if c.utcEncoder, err = enc.EncMode(); err != nil {
		return nil, err
	}
	c.decoder, err = dec.DecMode()
	return c, err
}

// Marshal encodes v.
func (c *CBOR[V]) Marshal(v V) ([]byte, error) {
	walk := inspection{survey: c.survey}
	if err := walk.value(reflect.ValueOf(&v).Elem(), 0); err != nil {
		return nil, err
	}
	if walk.oddOffset {
		return c.utcEncoder.Marshal(&v)
	}
	return c.encoder.Marshal(&v)
}

// Unmarshal decodes a value that shares no memory with data.
func (c *CBOR[V]) Unmarshal(data []byte) (V, error) {
	target, reused := c.targets.Get().(*V)
	if !reused {
		target = new(V)
	}
	err := c.decoder.Unmarshal(data, target)
	var v V
	v, *target = *target, v
	c.targets.Put(target)
	return v, err
}

// JSON is encoding/json as a codec.
type JSON[V any] struct{}

// Marshal encodes v.
func (JSON[V]) Marshal(v V) ([]byte, error) { return json.Marshal(&v) }

// Unmarshal decodes a value that shares no memory with data.
func (JSON[V]) Unmarshal(data []byte) (V, error) {
	var v V
	err := json.Unmarshal(data, &v)
	return v, err
}

func refusal(path string, t reflect.Type, problem string) error {
	return fmt.Errorf("%s (%v) %s, or set another Codec", path, t, problem)
}
