package memcached

import (
	"reflect"
	"testing"
)

func TestRenamedPrivateFieldsAreUnknownAndNoPanic(t *testing.T) {
	type list struct{ addrs any }
	type slice struct{ addrs []any }
	for name, selector := range map[string]any{
		"no selector":          nil,
		"a nil selector":       (*slice)(nil),
		"a renamed list":       &struct{ servers []any }{},
		"a retyped list":       &list{addrs: 1},
		"a nil address":        &slice{addrs: []any{nil}},
		"a renamed address":    &slice{addrs: []any{&struct{ text string }{}}},
		"a retyped address":    &slice{addrs: []any{&struct{ str int }{}}},
		"a nil embedded field": &struct{ *slice }{},
	} {
		if names, ok := serverNames(reflect.ValueOf(selector)); ok {
			t.Errorf("%s: got the servers %q, want them unknown", name, names)
		}
	}
}
