package codec

import (
	"fmt"
	"reflect"
	"time"
)

// An inspection looks in one value for the damage that its type cannot show.
type inspection struct {
	*survey

	// oddOffset is set by a time whose offset has seconds, as many had before
	// 1972. RFC 3339 would move that instant.
	oddOffset bool
}

func (in *inspection) value(v reflect.Value, depth int) error {
	fields, watched := in.watched[v.Type()]
	if !watched {
		return nil
	}
	if v.Kind() == reflect.Interface || v.Type() == reflect.TypeFor[time.Time]() {
		return in.dynamic(v, depth)
	}
	for _, i := range fields {
		if err := in.value(v.Field(i), depth+1); err != nil {
			return err
		}
	}
	return descend(v, depth, in.value)
}

// dynamic admits to an interface only what decodes without a type to go by.
func (in *inspection) dynamic(v reflect.Value, depth int) error {
	t, isTime := timeIn(v)
	switch kind := v.Kind(); {
	case isTime:
		_, offset := t.Zone()
		in.oddOffset = in.oddOffset || offset%60 != 0
		return nil
	case kind == reflect.Struct, kind == reflect.Map && v.Type().Key().Kind() != reflect.String:
		return refusal("a value inside an interface", v.Type(), "would not come back as that type: keep only JSON-like data there, use the type itself")
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return nil
	}
	return descend(v, depth, in.dynamic)
}

func timeIn(v reflect.Value) (time.Time, bool) {
	if v.Type() != reflect.TypeFor[time.Time]() || !v.CanInterface() {
		return time.Time{}, false
	}
	return reflect.TypeAssert[time.Time](v)
}

// descend visits what a pointer, an interface or a collection holds.
func descend(v reflect.Value, depth int, visit func(reflect.Value, int) error) (err error) {
	if depth++; depth > maxDepth {
		return fmt.Errorf("the value is cyclic, or nested more than %d deep, at a %v", maxDepth, v.Type())
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if v.IsNil() {
			break
		}
		if t, ok := timeIn(v.Elem()); ok && t.IsZero() {
			return refusal("a reference to the zero time", v.Type(), "would come back as nil: use nil or a time.Time")
		}
		err = visit(v.Elem(), depth)
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && err == nil; i++ {
			err = visit(v.Index(i), depth)
		}
	case reflect.Map:
		for it := v.MapRange(); err == nil && it.Next(); {
			if err = visit(it.Key(), depth); err == nil {
				err = visit(it.Value(), depth)
			}
		}
	}
	return err
}
