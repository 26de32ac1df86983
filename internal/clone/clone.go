// Package clone copies plain data, and says when a type is not plain.
package clone

import (
	"reflect"
	"slices"
	"time"
)

// For returns a function that copies a V so that the copy shares no mutable
// memory with it. The function is nil if assignment does that. It is not ok if
// V holds an interface, a recursive type or hidden pointers, which only
// decoding afresh can copy.
func For[V any]() (copyOf func(V) V, ok bool) {
	detach, ok := plan(reflect.TypeFor[V](), nil)
	if detach == nil || !ok {
		return nil, ok
	}
	return func(v V) V {
		detach(reflect.ValueOf(&v).Elem())
		return v
	}, true
}

// A detacher turns a shallow copy into a deep one, in place.
type detacher func(reflect.Value)

func plan(t reflect.Type, within []reflect.Type) (detacher, bool) {
	if slices.Contains(within, t) {
		return nil, false
	}
	within = append(within, t)
	switch t.Kind() {
	case reflect.Struct:
		return planStruct(t, within)
	case reflect.Map:
		if key, ok := plan(t.Key(), within); key != nil || !ok {
			return nil, false
		}
		fallthrough
	case reflect.Pointer, reflect.Slice, reflect.Array:
		elem, ok := plan(t.Elem(), within)
		return planContainer(t, elem), ok
	case reflect.Interface, reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return nil, false
	}
	return nil, true
}

func planStruct(t reflect.Type, within []reflect.Type) (detacher, bool) {
	if t == reflect.TypeFor[time.Time]() {
		return nil, true // its location is immutable
	}
	var steps []detacher
	for i := range t.NumField() {
		field, ok := plan(t.Field(i).Type, within)
		if !ok || field != nil && !t.Field(i).IsExported() {
			return nil, false
		}
		if field != nil {
			steps = append(steps, func(v reflect.Value) { field(v.Field(i)) })
		}
	}
	if steps == nil {
		return nil, true
	}
	return func(v reflect.Value) {
		for _, step := range steps {
			step(v)
		}
	}, true
}

func planContainer(t reflect.Type, elem detacher) detacher {
	if t.Kind() == reflect.Array && elem == nil {
		return nil
	}
	return func(v reflect.Value) {
		if t.Kind() != reflect.Array && v.IsNil() {
			return
		}
		switch t.Kind() {
		case reflect.Pointer:
			fresh := reflect.New(t.Elem())
			fresh.Elem().Set(v.Elem())
			elem.apply(fresh.Elem())
			v.Set(fresh)
		case reflect.Map:
			fresh, key, value := reflect.MakeMapWithSize(t, v.Len()), reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			for it := v.MapRange(); it.Next(); {
				key.SetIterKey(it)
				value.SetIterValue(it)
				elem.apply(value)
				fresh.SetMapIndex(key, value)
			}
			v.Set(fresh)
		case reflect.Slice:
			if v.Cap() > 0 {
				fresh := reflect.MakeSlice(t, v.Len(), v.Len())
				reflect.Copy(fresh, v)
				v.Set(fresh)
			}
			fallthrough
		default:
			for i := 0; elem != nil && i < v.Len(); i++ {
				elem(v.Index(i))
			}
		}
	}
}

func (d detacher) apply(v reflect.Value) {
	if d != nil {
		d(v)
	}
}
