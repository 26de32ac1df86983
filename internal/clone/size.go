package clone

import "reflect"

// Size estimates the memory of plain data, given by a pointer to it.
func Size(pointer any) int { return reached(reflect.ValueOf(pointer)) }

// reached is the memory that v refers to, without that of v itself.
func reached(v reflect.Value) (size int) {
	switch v.Kind() {
	case reflect.String:
		return v.Len()
	case reflect.Pointer:
		if !v.IsNil() && v.CanInterface() { // a hidden one is a time's location
			size = int(v.Type().Elem().Size()) + reached(v.Elem())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			size += reached(v.Field(i))
		}
	case reflect.Map:
		size = 2 * v.Len() * int(v.Type().Key().Size()+v.Type().Elem().Size())
		for it := v.MapRange(); it.Next(); {
			size += reached(it.Key()) + reached(it.Value())
		}
	case reflect.Slice:
		size = v.Cap() * int(v.Type().Elem().Size())
		fallthrough
	case reflect.Array:
		for i := 0; v.Type().Elem().Kind() > reflect.Complex128 && i < v.Len(); i++ {
			size += reached(v.Index(i))
		}
	}
	return size
}
