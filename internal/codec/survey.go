package codec

import (
	"cmp"
	"encoding"
	"fmt"
	"math/big"
	"reflect"
	"strings"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// A survey is what the CBOR codec must know of a type and all within it.
type survey struct {
	// watched holds the types whose values need inspection: times, interfaces,
	// recursive types and what contains them. For a struct it lists the fields.
	watched map[reflect.Type][]int

	finished map[reflect.Type]bool // false while a type is being visited
}

func surveyOf(t reflect.Type) (*survey, error) {
	s := &survey{watched: map[reflect.Type][]int{}, finished: map[reflect.Type]bool{}}
	return s, s.visit(t, cmp.Or(t.Name(), "V"))
}

func (s *survey) watches(t reflect.Type) bool {
	_, ok := s.watched[t]
	return ok
}

func (s *survey) watch(t reflect.Type, fields ...int) { s.watched[t] = append(s.watched[t], fields...) }

func (s *survey) visit(t reflect.Type, path string) error {
	if finished, seen := s.finished[t]; seen {
		if !finished {
			s.watch(t)
		}
		return nil
	}
	s.finished[t] = false
	defer func() { s.finished[t] = true }()

	if t == reflect.TypeFor[time.Time]() {
		s.watch(t)
		return nil
	}
	if own, err := encodesItself(t, path); own {
		return err
	}
	var parts []reflect.Type
	switch t.Kind() {
	case reflect.Struct:
		return s.visitStruct(t, path)
	case reflect.Map:
		parts = []reflect.Type{t.Key(), t.Elem()}
	case reflect.Pointer, reflect.Slice, reflect.Array:
		parts = []reflect.Type{t.Elem()}
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return refusal(path, t, "is an interface with methods, and would lose its concrete type: use that type, or skip it with the tag `cbor:\"-\"`")
		}
		s.watch(t)
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.Uintptr, reflect.UnsafePointer:
		return refusal(path, t, "cannot be encoded: skip it with the tag `cbor:\"-\"`")
	}
	for _, part := range parts {
		if err := s.visit(part, path); err != nil {
			return err
		}
		if s.watches(part) {
			s.watch(t)
		}
	}
	return nil
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// encodesItself reports whether the encoder leaves t to t's own methods. It does
// not use MarshalText, which for enums and secrets is often lossy.
func encodesItself(t reflect.Type, path string) (bool, error) {
	if t == reflect.TypeFor[big.Int]() {
		return true, nil
	}
	for _, pair := range []struct {
		format        string
		writes, reads func(reflect.Type) bool
	}{
		{"CBOR", implements[cbor.Marshaler], implements[cbor.Unmarshaler]},
		{"Binary", implements[encoding.BinaryMarshaler], implements[encoding.BinaryUnmarshaler]},
	} {
		if !pair.writes(t) {
			continue
		}
		if !pair.reads(t) {
			return true, refusal(path, t, fmt.Sprintf("has Marshal%s but no Unmarshal%[1]s: add it", pair.format))
		}
		if t.Kind() == reflect.Struct && t.NumField() > 1 {
			for f := range t.Fields() {
				if f.Anonymous && pair.writes(pointee(f.Type)) {
					return true, refusal(path+"."+f.Name, f.Type, fmt.Sprintf("is embedded, so its Marshal%s would drop the other fields: give it a name", pair.format))
				}
			}
		}
		return true, nil
	}
	return false, nil
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// fieldName returns the name that the encoder gives f; "" if its fields are
// promoted, and "-" if it is skipped.
func fieldName(f reflect.StructField) string {
	name, _, _ := strings.Cut(cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json")), ",")
	if name == "" && (!f.Anonymous || pointee(f.Type).Kind() != reflect.Struct) {
		return f.Name
	}
	return name
}

func skipped(f reflect.StructField) bool { return f.Name == "_" || f.Tag.Get("cbor") == "-" }

func (s *survey) visitStruct(t reflect.Type, path string) error {
	for i := range t.NumField() {
		f := t.Field(i)
		at := path + "." + f.Name
		switch {
		case skipped(f):
			continue
		case !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct):
			return refusal(at, f.Type, "is unexported, and would come back empty: export it, skip it with the tag `cbor:\"-\"`")
		case f.Tag.Get("cbor") == "" && f.Tag.Get("json") == "-":
			return refusal(at, f.Type, fmt.Sprintf("has the tag `json:\"-\"`, and would come back empty: keep it with `cbor:%q`, skip it with `cbor:\"-\"`", f.Name))
		}
		if err := s.visit(f.Type, at); err != nil {
			return err
		}
		if s.watches(f.Type) {
			s.watch(t, i)
		}
	}
	return distinctNames(t, path, map[string]string{})
}

// distinctNames refuses a field that another hides, which the encoder drops.
func distinctNames(t reflect.Type, path string, taken map[string]string) error {
	for f := range t.Fields() {
		name, at := fieldName(f), path+"."+f.Name
		if skipped(f) {
			continue
		}
		id := cmp.Or(name, "embedded "+pointee(f.Type).String())
		if other := taken[id]; other != "" {
			return refusal(at, f.Type, fmt.Sprintf("has the same name as %s, and one would come back empty: rename it with a `cbor` tag", other))
		}
		taken[id] = at
		if name == "" {
			if err := distinctNames(pointee(f.Type), at, taken); err != nil {
				return err
			}
		}
	}
	return nil
}
