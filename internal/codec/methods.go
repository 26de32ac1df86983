package codec

import (
	"encoding"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/fxamacker/cbor/v2"
)

// A methodID is stored, so the numbers must not change.
type methodID uint8

const (
	zeroValue methodID = iota // it needs no method, and many fail on it
	cborMethod
	binaryMethod
	gobMethod
	textMethod
	jsonMethod
)

type wireMarshalled struct {
	_      struct{} `cbor:",toarray"`
	Method methodID
	Data   []byte
}

// A method is a pair of marshalers. Both take a pointer.
type method struct {
	id        methodID
	marshal   func(pointer any) ([]byte, error)
	unmarshal func(pointer any, data []byte) error
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func pair[M, U any](t reflect.Type, id methodID, marshal func(M) ([]byte, error), unmarshal func(U, []byte) error) []method {
	if !implements[M](t) || !implements[U](t) {
		return nil
	}
	return []method{{
		id:        id,
		marshal:   func(pointer any) ([]byte, error) { return marshal(pointer.(M)) },
		unmarshal: func(pointer any, data []byte) error { return unmarshal(pointer.(U), data) },
	}}
}

// methodsOf returns t's pairs, in the order in which they are tried.
func methodsOf(t reflect.Type) []method {
	methods := pair(t, cborMethod, cbor.Marshaler.MarshalCBOR, cbor.Unmarshaler.UnmarshalCBOR)
	methods = append(methods, pair(t, binaryMethod, encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary)...)
	methods = append(methods, pair(t, gobMethod, gob.GobEncoder.GobEncode, gob.GobDecoder.GobDecode)...)
	methods = append(methods, pair(t, textMethod, encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText)...)
	return append(methods, pair(t, jsonMethod, json.Marshaler.MarshalJSON, json.Unmarshaler.UnmarshalJSON)...)
}

// packMarshalled uses the first pair of methods that gives v back.
func (p *Plan) packMarshalled(n *node, v reflect.Value, w *wireMarshalled) error {
	if v.IsZero() {
		return nil
	}
	failure := &flaw{}
	for _, m := range n.methods {
		data, err := m.marshal(addressable(v).Interface())
		back := reflect.New(n.typ)
		if err == nil {
			err = m.unmarshal(back.Interface(), append([]byte{}, data...))
		}
		if err != nil {
			continue
		}
		difference := p.firstDifference(n, v, back.Elem())
		if difference == nil {
			w.Method, w.Data = m.id, data
			return nil
		}
		failure = difference
	}
	failure.problem = fmt.Sprintf("does not come back whole through the marshalers of %v", n.typ)
	return failure
}

func (n *node) unpackMarshalled(w *wireMarshalled, v reflect.Value) error {
	if w.Method == zeroValue {
		return nil
	}
	for _, m := range n.methods {
		if m.id == w.Method {
			return m.unmarshal(v.Addr().Interface(), w.Data)
		}
	}
	return &flaw{problem: fmt.Sprintf("was stored by a marshaler that %v no longer has", n.typ)}
}
