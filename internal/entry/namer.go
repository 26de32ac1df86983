package entry

import (
	"cmp"
	"encoding"
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
)

// Form says how a key's text goes into its server key.
type Form uint8

// The forms.
const (
	Readable Form = iota // as it is, unless it is long or has awkward bytes
	Hashed               // always as those are
	Secret               // hashed, for a Store
	verbatim             // see ServerKey
)

// ServerKey is a key type whose text is its whole server key. With it the command can
// delete a key of which only the hash is known.
type ServerKey string

// Namer turns a K into its server key.
type Namer[K comparable] struct{ namer }

// namer is the part of a Namer that is compiled only once.
type namer struct {
	space    Space
	form     Form
	compound appender // nil for a scalar, whose text needs no allocation
}

// NewNamer refuses a K whose equal values might differ in text, or the reverse.
func NewNamer[K comparable](space Space, form Form) (n Namer[K], err error) {
	if reflect.TypeFor[K]() == reflect.TypeFor[ServerKey]() {
		form = verbatim
	}
	n.namer = namer{space: space, form: form}
	if t := reflect.TypeFor[K](); !scalar(t) {
		n.compound, err = appenderFor(t, cmp.Or(t.Name(), "K"), true)
	}
	return n, err
}

// Name fails only if the key's own MarshalText does.
func (n *Namer[K]) Name(key K) (string, error) {
	name, err := n.Append(make([]byte, 0, MaxKey), key)
	return string(name), err
}

// Append is Name into the caller's memory.
func (n *Namer[K]) Append(name []byte, key K) ([]byte, error) {
	if n.compound == nil {
		return n.appendScalarName(name, reflect.ValueOf(key)), nil
	}
	addressable := key
	return n.appendCompoundName(name, reflect.ValueOf(&addressable).Elem())
}

// Text returns the text of a *K that has a name, as it is before any hashing.
func (n *namer) Text(pointer any) string {
	key := reflect.ValueOf(pointer).Elem()
	if n.compound == nil {
		return string(appendScalar(nil, key))
	}
	text, _ := n.compound(nil, key)
	return string(text)
}

func (n *namer) appendScalarName(name []byte, key reflect.Value) []byte {
	return n.place(name, appendScalar(make([]byte, 0, 64), key))
}

func (n *namer) appendCompoundName(name []byte, key reflect.Value) ([]byte, error) {
	text, err := n.compound(make([]byte, 0, 64), key)
	switch {
	case err != nil && n.form != Readable:
		return nil, fmt.Errorf("bestby: the MarshalText of a %v key failed", key.Type()) // its error may quote the key
	case err != nil:
		return nil, fmt.Errorf("bestby: the MarshalText of a %v key failed: %w", key.Type(), err)
	}
	return n.place(name, text), nil
}

func (n *namer) place(name, text []byte) []byte {
	switch n.form {
	case Hashed:
		return appendHashed(name, n.space.prefix, 'k', text)
	case Secret:
		return appendHashed(name, n.space.prefix, 's', text)
	case verbatim:
		return append(name, text...)
	default:
		return appendReadable(name, n.space.prefix, text)
	}
}

func scalar(t reflect.Type) bool {
	return t.Kind() == reflect.String || reflect.Bool <= t.Kind() && t.Kind() <= reflect.Uint64
}

func appendScalar(text []byte, v reflect.Value) []byte {
	switch {
	case v.Kind() == reflect.String:
		return append(text, v.String()...)
	case v.CanInt():
		return strconv.AppendInt(text, v.Int(), 10)
	case v.CanUint():
		return strconv.AppendUint(text, v.Uint(), 10)
	}
	return strconv.AppendBool(text, v.Bool())
}

type appender func(text []byte, v reflect.Value) ([]byte, error)

// appenderFor can call methods only on what is exported all the way.
func appenderFor(t reflect.Type, path string, exported bool) (appender, error) {
	switch {
	case scalar(t):
		return func(text []byte, v reflect.Value) ([]byte, error) { return appendScalar(text, v), nil }, nil
	case exported && hasOwnText(t):
		return func(text []byte, v reflect.Value) ([]byte, error) {
			own, err := v.Addr().Interface().(encoding.TextMarshaler).MarshalText()
			return append(text, own...), err
		}, nil
	case t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		return func(text []byte, v reflect.Value) ([]byte, error) { return hex.AppendEncode(text, v.Bytes()), nil }, nil
	case t.Kind() == reflect.Struct:
		return structAppender(t, path, exported)
	}
	return nil, fmt.Errorf("%s (%v) cannot be part of a key: use a string, an integer, a bool, a byte array, an exported TextMarshaler or a struct of those", path, t)
}

// hasOwnText discounts a MarshalText that is promoted from one field of many.
func hasOwnText(t reflect.Type) bool {
	marshals := func(t reflect.Type) bool {
		return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextMarshaler]())
	}
	if t.Kind() == reflect.Struct && t.NumField() > 1 {
		for f := range t.Fields() {
			if f.Anonymous && (marshals(f.Type) || f.Type.Implements(reflect.TypeFor[encoding.TextMarshaler]())) {
				return false
			}
		}
	}
	return marshals(t)
}

// structAppender joins the fields with colons, and escapes those within them.
func structAppender(t reflect.Type, path string, exported bool) (appender, error) {
	var fields []appender
	var places []int
	for i := range t.NumField() {
		if f := t.Field(i); f.Name != "_" {
			field, err := appenderFor(f.Type, path+"."+f.Name, exported && f.IsExported())
			if err != nil {
				return nil, err
			}
			fields, places = append(fields, field), append(places, i)
		}
	}
	return func(text []byte, v reflect.Value) (_ []byte, err error) {
		var part []byte
		for i, field := range fields {
			if part, err = field(part[:0], v.Field(places[i])); err != nil {
				return nil, err
			}
			if i > 0 {
				text = append(text, ':')
			}
			for _, c := range part {
				if c == ':' || c == '\\' {
					text = append(text, '\\')
				}
				text = append(text, c)
			}
		}
		return text, nil
	}, nil
}
