package aside_test

import (
	"fmt"
	"math"
	"math/big"
	"reflect"
	"testing"
	"time"
)

// A comparison is the tests' own idea of equality. It shares no code with the
// codec's, so that one mistake cannot hide in both.
type comparison struct {
	offsetsOnly bool // a time's zone need not keep its name
}

func wantSame[V any](t *testing.T, what string, got, want V) {
	t.Helper()
	if d := (comparison{}).of(&got, &want); d != "" {
		t.Errorf("%s: %s", what, d)
	}
}

// of describes the first difference between two values, or returns "".
func (c comparison) of(got, want any) string {
	return c.at("V", reflect.ValueOf(got), reflect.ValueOf(want))
}

func (c comparison) at(path string, got, want reflect.Value) string {
	unless := func(same bool) string {
		if same {
			return ""
		}
		return fmt.Sprintf("%s: got %#v, want %#v", path, got, want)
	}
	if got.Type() != want.Type() {
		return fmt.Sprintf("%s: got the type %v, want %v", path, got.Type(), want.Type())
	}
	if want.CanInterface() && want.Kind() == reflect.Struct {
		switch w := want.Interface().(type) {
		case time.Time:
			return unless(c.sameTime(got.Interface().(time.Time), w))
		case big.Int:
			g := got.Interface().(big.Int)
			return unless(g.Cmp(&w) == 0)
		case big.Rat:
			g := got.Interface().(big.Rat)
			return unless(g.Cmp(&w) == 0)
		}
	}
	switch want.Kind() {
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map, reflect.Func, reflect.Chan:
		if got.IsNil() || want.IsNil() {
			return unless(got.IsNil() == want.IsNil())
		}
	}
	var d string
	switch want.Kind() {
	case reflect.Pointer, reflect.Interface:
		d = c.at(path, got.Elem(), want.Elem())
	case reflect.Struct:
		for i := 0; d == "" && i < want.NumField(); i++ {
			d = c.at(path+"."+want.Type().Field(i).Name, got.Field(i), want.Field(i))
		}
	case reflect.Slice, reflect.Array:
		d = unless(got.Len() == want.Len())
		for i := 0; d == "" && i < want.Len(); i++ {
			d = c.at(fmt.Sprintf("%s[%d]", path, i), got.Index(i), want.Index(i))
		}
	case reflect.Map:
		d = unless(got.Len() == want.Len())
		for it := want.MapRange(); d == "" && it.Next(); {
			if !got.MapIndex(it.Key()).IsValid() {
				return unless(false)
			}
			d = c.at(fmt.Sprintf("%s[%v]", path, it.Key()), got.MapIndex(it.Key()), it.Value())
		}
	case reflect.Float32, reflect.Float64:
		d = unless(got.Float() == want.Float() || math.IsNaN(got.Float()) && math.IsNaN(want.Float()))
	default:
		d = unless(got.Equal(want))
	}
	return d
}

func (c comparison) sameTime(got, want time.Time) bool {
	_, gotOffset := got.Zone()
	_, wantOffset := want.Zone()
	sameName := c.offsetsOnly || got.Location().String() == want.Location().String()
	return got.Equal(want) && gotOffset == wantOffset && sameName
}
