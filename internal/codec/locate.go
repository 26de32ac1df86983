package codec

import (
	"encoding/json"
	"iter"
	"reflect"
)

// throughJSON encodes v, and decodes the result.
func throughJSON(v reflect.Value) (data []byte, back reflect.Value, err error) {
	if data, err = json.Marshal(addressable(v).Interface()); err != nil {
		return nil, back, err
	}
	target := reflect.New(v.Type())
	return data, target.Elem(), json.Unmarshal(data, target.Interface())
}

// locateJSON adds a path to the error that v met. encoding/json gives none, so it
// follows the first part of v that also fails alone.
func locateJSON(v reflect.Value, err error, depth int) error {
	if depth == maxPath {
		return err
	}
	for step, part := range jsonParts(v) {
		if _, _, failure := throughJSON(part); failure != nil {
			return within(step, locateJSON(part, failure, depth+1))
		}
	}
	return err
}

// jsonParts yields the parts of v, each with its step in a path.
func jsonParts(v reflect.Value) iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		switch v.Kind() {
		case reflect.Pointer, reflect.Interface:
			if !v.IsNil() {
				yield("", v.Elem())
			}
		case reflect.Struct:
			for f, part := range v.Fields() {
				if f.IsExported() && f.Tag.Get("json") != "-" && !yield("."+f.Name, part) {
					return
				}
			}
		case reflect.Slice, reflect.Array, reflect.Map:
			for _, part := range v.Seq2() {
				if !yield("[]", part) {
					return
				}
			}
		}
	}
}
