package outbox

import (
	"encoding"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// columnValue is one column of a key. A trigger writes a key as a JSON array with
// one element for each column: null, "t:" and its text, or "x:" and its bytes in hex.
// The prefix is needed because Outbox.SQL does not know the types of the columns.
type columnValue struct {
	data     string
	isBinary bool
}

// No error in this file quotes a key, since keys may be secret.
var errMalformed = errors.New("the row is not a JSON array of columns as a trigger writes them")

func decodeValues(encoded string) ([]columnValue, error) {
	var columns []*string
	if !utf8.ValidString(encoded) || json.Unmarshal([]byte(encoded), &columns) != nil {
		return nil, errMalformed
	}
	values := make([]columnValue, len(columns))
	for i, column := range columns {
		if column == nil {
			return nil, fmt.Errorf("column %d is NULL", i+1)
		}
		if text, ok := strings.CutPrefix(*column, "t:"); ok {
			values[i] = columnValue{data: text}
			continue
		}
		digits, ok := strings.CutPrefix(*column, "x:")
		data, err := hex.DecodeString(digits)
		if !ok || err != nil {
			return nil, errMalformed
		}
		values[i] = columnValue{data: string(data), isBinary: true}
	}
	return values, nil
}

func withoutPadding(values []columnValue) (trimmed []columnValue, wasPadded bool) {
	trimmed = slices.Clone(values)
	for i, v := range values {
		if !v.isBinary {
			trimmed[i].data = strings.TrimRight(v.data, " ")
		}
	}
	return trimmed, !slices.Equal(trimmed, values)
}

// keyField is the part of a key that one column sets.
type keyField struct {
	path []int // through nested structs; empty for the key itself
	set  setter
}

// setter stores v in target, and reports whether v fits its type.
type setter func(target reflect.Value, v columnValue) bool

func setKey(key reflect.Value, fields []keyField, values []columnValue) error {
	if len(values) != len(fields) {
		return fmt.Errorf("the row has %d column(s), but the key needs %d", len(values), len(fields))
	}
	for i, f := range fields {
		target := key
		for _, index := range f.path {
			target = target.Field(index)
		}
		if !f.set(target, values[i]) {
			return fmt.Errorf("column %d is not a valid %v", i+1, target.Type())
		}
	}
	return nil
}

func fieldsOf(t reflect.Type, path []int) ([]keyField, error) {
	if set := setterFor(t); set != nil {
		return []keyField{{path: path, set: set}}, nil
	}
	if t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("%v cannot be part of a key: use an integer, a string, a bool, a byte array, a TextUnmarshaler or a struct of those", t)
	}
	var fields []keyField
	for f := range t.Fields() {
		if f.Name == "_" {
			continue
		}
		if !f.IsExported() {
			return nil, fmt.Errorf("the field %s of %v must be exported, so that a column can fill it", f.Name, t)
		}
		inner, err := fieldsOf(f.Type, slices.Concat(path, f.Index))
		if err != nil {
			return nil, err
		}
		fields = append(fields, inner...)
	}
	return fields, nil
}

func setterFor(t reflect.Type) setter {
	zero := reflect.Zero(t)
	switch {
	case t == reflect.TypeFor[time.Time]():
		return setTime
	case t.Kind() == reflect.String:
		return setString
	case t.Kind() == reflect.Bool:
		return setBool
	case zero.CanInt() || zero.CanUint():
		return setInteger
	case t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		return setBytes
	case hasOwnText(t):
		return setText
	}
	return nil
}

// hasOwnText reports whether one column's text can set all of t. An UnmarshalText
// that t gets from an embedded field would leave the other fields empty.
func hasOwnText(t reflect.Type) bool {
	if t.Kind() == reflect.Struct && t.NumField() > 1 {
		for f := range t.Fields() {
			if f.Anonymous && (unmarshals(f.Type) || f.Type.Kind() == reflect.Pointer) {
				return false
			}
		}
	}
	return unmarshals(t)
}

func unmarshals(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func setText(target reflect.Value, v columnValue) bool {
	u, ok := reflect.TypeAssert[encoding.TextUnmarshaler](target.Addr())
	return ok && u.UnmarshalText([]byte(v.data)) == nil
}

func setString(target reflect.Value, v columnValue) bool {
	target.SetString(v.data)
	return true
}

func setBool(target reflect.Value, v columnValue) bool {
	b, err := strconv.ParseBool(v.data)
	target.SetBool(b)
	return err == nil
}

func setInteger(target reflect.Value, v columnValue) bool {
	digits := v.data
	if whole, fraction, _ := strings.Cut(digits, "."); strings.Trim(fraction, "0") == "" {
		digits = whole // a numeric can read 3.0
	}
	if target.CanInt() {
		if n, err := strconv.ParseInt(digits, 10, target.Type().Bits()); err == nil {
			target.SetInt(n)
			return true
		}
	} else if n, err := strconv.ParseUint(digits, 10, target.Type().Bits()); err == nil {
		target.SetUint(n)
		return true
	}
	return setText(target, v) // an enumeration that is stored by name
}

// setBytes takes the bytes themselves, the type's own text, or hex as in a UUID.
func setBytes(target reflect.Value, v columnValue) bool {
	if v.isBinary && len(v.data) == target.Len() {
		copy(target.Bytes(), v.data)
		return true
	}
	if unmarshals(target.Type()) {
		return setText(target, v)
	}
	data, err := hex.DecodeString(strings.ReplaceAll(v.data, "-", ""))
	copy(target.Bytes(), data)
	return err == nil && len(data) == target.Len()
}

func setTime(target reflect.Value, v columnValue) bool {
	text := strings.Replace(v.data, " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateOnly, "2006-01-02T15:04:05 -0700 MST"} {
		if t, err := time.Parse(layout, text); err == nil {
			target.Set(reflect.ValueOf(t.UTC()))
			return true
		}
	}
	return false
}
