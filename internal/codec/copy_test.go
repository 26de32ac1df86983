package codec

import (
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"
)

type plain struct {
	Lists [2][]*int
	Index map[string]map[int8][]byte
	Deep  **struct{ Flags []bool }
}

// scramble overwrites all that v can reach.
func scramble(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			scramble(v.Elem())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			scramble(v.Field(i))
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, elem := range v.Seq2() {
			scramble(elem)
		}
	}
	if v.Kind() == reflect.Map {
		v.Clear()
	} else if v.CanSet() {
		v.SetZero()
	}
}

func TestACopyIsEqualAndSharesNothing(t *testing.T) {
	p := planOf[plain]()
	for seed := range 200 {
		original, twin := rapid.Make[plain]().Example(seed), rapid.Make[plain]().Example(seed)
		copied := original
		p.Detach(&copied, &original)
		if !reflect.DeepEqual(copied, twin) {
			t.Fatalf("seed %d: the copy differs", seed)
		}
		if scramble(reflect.ValueOf(&copied)); !reflect.DeepEqual(original, twin) {
			t.Fatalf("seed %d: the original changed", seed)
		}
	}
}

func verdict[V any]() [2]bool {
	p := planOf[V]()
	return [2]bool{!p.Flat(), p.Copyable()}
}

func TestOnlyPlainDataIsCopied(t *testing.T) {
	type tree struct{ Children []tree }
	for _, got := range [][2]bool{verdict[netip.Addr](), verdict[*big.Int](), verdict[[]any](), verdict[tree](), verdict[map[*int]int]()} {
		if got[1] {
			t.Error("an opaque type is copied")
		}
	}
	if verdict[struct {
		Name string
		At   [1]time.Time
	}]() != [2]bool{false, true} {
		t.Error("assignment does not suffice for strings and times")
	}
}
