package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"
)

// wireType returns the type that the CBOR library is given for n. It is n's own
// type if all within it is direct, and the library gives it no special treatment.
func (n *node) wireType() reflect.Type {
	t := n.typ
	plain := !implements[cbor.Marshaler](t) && !implements[cbor.Unmarshaler](t)
	switch n.form {
	case asScalar:
		if t.Kind() == reflect.Uintptr {
			return reflect.TypeFor[uint64]()
		}
		if !plain {
			return basicType(t.Kind())
		}
	case asComplex:
		return reflect.TypeFor[[2]float64]()
	case asTime:
		return reflect.TypeFor[wireTime]()
	case byMethods:
		return reflect.TypeFor[wireMarshalled]()
	case asRecursion:
		return reflect.TypeFor[cbor.RawMessage]()
	case asDynamic:
		return reflect.TypeFor[wireDynamic]()
	case asPairs:
		return reflect.SliceOf(reflect.StructOf([]reflect.StructField{{Name: "K", Type: n.key.wire}, {Name: "V", Type: n.elem.wire}}))
	case asStruct:
		if !plain || slices.ContainsFunc(n.fields, needsStandIn) || n.renamesColumns() {
			return n.structStandIn()
		}
	default:
		if !plain || !n.elem.direct() || n.boxes() {
			return n.containerStandIn()
		}
	}
	return t
}

// wireDynamic differs from any, so that a type that contains an any is never direct.
type wireDynamic any

// needsStandIn reports whether f keeps its struct from being given to the library as it is.
// Any option in a struct tag does, since omitempty would turn an empty value into nil.
func needsStandIn(f field) bool {
	return f.role != stored || f.Anonymous || !f.node.direct() || strings.Contains(f.structTag(), ",")
}

func (n *node) renamesColumns() bool {
	return slices.ContainsFunc(n.columns, func(c column) bool { return c.name == c.path })
}

func (n *node) structStandIn() reflect.Type {
	fields := make([]reflect.StructField, len(n.columns))
	for i, c := range n.columns {
		fields[i] = reflect.StructField{Name: fmt.Sprint("Column", i), Type: c.node.wire, Tag: reflect.StructTag(fmt.Sprintf("cbor:%q", c.name))}
	}
	return reflect.StructOf(fields)
}

func (n *node) containerStandIn() reflect.Type {
	switch elem := n.elem.wire; {
	case n.boxes():
		return reflect.PointerTo(reflect.StructOf([]reflect.StructField{{Name: "To", Type: elem}}))
	case n.form == asPointer:
		return reflect.PointerTo(elem)
	case n.form == asMap:
		return reflect.MapOf(n.key.wire, elem)
	case n.typ.Kind() == reflect.Array:
		return reflect.ArrayOf(n.typ.Len(), elem)
	default:
		return reflect.SliceOf(elem)
	}
}

// boxes reports whether n points to something that can be nil, which CBOR could
// not tell from a nil pointer.
func (n *node) boxes() bool { return n.form == asPointer && nullable(n.elem.typ) }

func nullable(t reflect.Type) bool {
	kind := t.Kind()
	return kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map || kind == reflect.Interface
}

// newWire returns a pointer to a zero wire value, to be given back to freeWire.
func (n *node) newWire() reflect.Value {
	if spare := n.spares.Get(); spare != nil {
		return reflect.ValueOf(spare)
	}
	return reflect.New(n.wire)
}

func (n *node) freeWire(pointer reflect.Value) {
	pointer.Elem().SetZero()
	n.spares.Put(pointer.Interface())
}

// at returns a pointer to the addressable v, whose type is T.
func at[T any](v reflect.Value) *T {
	pointer, _ := reflect.TypeAssert[*T](v.Addr())
	return pointer
}

// addressable returns a pointer to a shallow clone of v.
func addressable(v reflect.Value) reflect.Value {
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	return pointer
}
