package codec

import (
	"encoding"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"reflect"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

// Shape is a fingerprint of V's structure and of the codec's type. Renaming or
// moving a type does not change it.
func Shape[V any](codec any) uint32 {
	hash := fnv.New32a()
	name, _, _ := strings.Cut(fmt.Sprintf("%T", codec), "[")
	fmt.Fprint(hash, name)
	describe(hash, pointee(reflect.TypeFor[V]()), map[reflect.Type]int{})
	return hash.Sum32()
}

func describe(w io.Writer, t reflect.Type, seen map[reflect.Type]int) {
	if n, again := seen[t]; again {
		fmt.Fprint(w, "#", n)
		return
	}
	seen[t] = len(seen)
	fmt.Fprint(w, "(", t.Kind())
	defer fmt.Fprint(w, ")")
	if implements[cbor.Marshaler](t) || implements[json.Marshaler](t) || implements[encoding.BinaryMarshaler](t) || implements[encoding.TextMarshaler](t) {
		fmt.Fprint(w, t.Name()) // its fields may say nothing of its encoding
	}
	switch t.Kind() {
	case reflect.Struct:
		for f := range t.Fields() {
			if f.IsExported() || f.Anonymous {
				fmt.Fprintf(w, "%s%q%q", f.Name, f.Tag.Get("cbor"), f.Tag.Get("json"))
				describe(w, f.Type, seen)
			}
		}
	case reflect.Map:
		describe(w, t.Key(), seen)
		describe(w, t.Elem(), seen)
	case reflect.Array:
		fmt.Fprint(w, t.Len())
		fallthrough
	case reflect.Pointer, reflect.Slice:
		describe(w, t.Elem(), seen)
	}
}
