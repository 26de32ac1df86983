package aside_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"net/netip"
	"reflect"
	"time"

	"pgregory.net/rapid"
)

func pick[T any](t *rapid.T, from ...T) T { return rapid.SampledFrom(from).Draw(t, "choice") }

func upTo(t *rapid.T, n int) int { return rapid.IntRange(0, n).Draw(t, "number") }

func typesOf(examples ...any) (types []reflect.Type) {
	for _, example := range examples {
		types = append(types, reflect.TypeOf(example))
	}
	return types
}

var (
	keyTypes  = typesOf("", 0, uint8(0), false, V1Label(""), v1Level(0), [2]byte{}, netip.Addr{}, v1Point{})
	leafTypes = append(typesOf(
		"", false, 0, int8(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint64(0), float32(0), 0.0, complex64(0),
		[]byte{}, []any{}, map[string]any{}, time.Time{}, time.Second, big.Int{}, big.Rat{}, netip.Addr{},
		json.RawMessage{}, json.Number(""), sql.NullString{}, sql.NullTime{},
		v1Level(0), v1Point{}, v1Money{}, v1Stamp{}, v1Tree{}, v1Omitted{}, v1Numbered{}, v1Array{}, v1Embedded{}, masked{}, opaque{},
	), reflect.TypeFor[any](), reflect.TypeFor[time.Time]())

	fieldTags = []reflect.StructTag{
		"", "", "", "", `json:",omitempty"`, `cbor:",omitempty"`, `json:",omitzero"`, `json:",string"`, `json:"-"`,
		`json:"same"`, `cbor:"F0"`, `cbor:"1,keyasint"`, `cbor:"2,keyasint,omitempty"`,
	}
	zones = []*time.Location{
		time.UTC, time.Local, zone("Europe/Vienna"), zone("Asia/Kathmandu"),
		time.FixedZone("", -3600), time.FixedZone("LMT", 3921), time.FixedZone("Europe/Vienna", 60), time.FixedZone("UTC", 7200),
	}
)

func drawType(t *rapid.T, depth int) reflect.Type {
	if depth <= 0 {
		return pick(t, leafTypes...)
	}
	switch pick(t, reflect.Struct, reflect.Struct, reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map, reflect.Invalid) {
	case reflect.Struct:
		return drawStruct(t, depth)
	case reflect.Pointer:
		return reflect.PointerTo(drawType(t, depth-1))
	case reflect.Slice:
		return reflect.SliceOf(drawType(t, depth-1))
	case reflect.Array:
		return reflect.ArrayOf(upTo(t, 2), drawType(t, depth-1))
	case reflect.Map:
		return reflect.MapOf(pick(t, keyTypes...), drawType(t, depth-1))
	default:
		return drawType(t, 0)
	}
}

func drawStruct(t *rapid.T, depth int) reflect.Type {
	fields := make([]reflect.StructField, upTo(t, 3))
	for i := range fields {
		fields[i] = reflect.StructField{Name: fmt.Sprint("F", i), Type: drawType(t, depth-1), Tag: pick(t, fieldTags...)}
	}
	if upTo(t, 3) == 3 {
		embedded := pick(t, reflect.TypeFor[V1Audit](), reflect.TypeFor[*V1Audit]())
		fields = append(fields, reflect.StructField{Name: "V1Audit", Type: embedded, Anonymous: true})
	}
	return reflect.StructOf(fields)
}

// drawSpecial makes the values that reflection cannot, and otherwise returns nil.
func drawSpecial(t *rapid.T, of reflect.Type) any {
	switch reflect.Zero(of).Interface().(type) {
	case time.Time:
		moment := time.Date(pick(t, 2025, 1, 1890, 9999, 10000, -44), 3, 30, upTo(t, 3), 0, 0, pick(t, 0, 1, 999999999), time.UTC)
		return pick(t, moment, moment, time.Time{}).In(pick(t, zones...))
	case big.Int:
		return *new(big.Int).Lsh(big.NewInt(pick[int64](t, 0, 1, -1)), pick[uint](t, 0, 63, 64, 100))
	case big.Rat:
		return *big.NewRat(rapid.Int64().Draw(t, "numerator"), 3)
	case netip.Addr:
		return pick(t, netip.Addr{}, netip.IPv6Loopback(), netip.MustParseAddr("::ffff:192.0.2.1"), netip.MustParseAddr("192.0.2.1"))
	case v1Level:
		return v1Level(upTo(t, 3))
	case v1Money:
		return v1Money{upTo(t, 1000)}
	case masked:
		return masked{pick(t, private, "****", "")}
	case opaque:
		return opaque{pick(t, private, "")}
	default:
		return nil
	}
}

// fill gives the zero value v a drawn one. Below depth 0 it leaves references nil.
func fill(t *rapid.T, v reflect.Value, depth int) {
	if special := drawSpecial(t, v.Type()); special != nil {
		v.Set(reflect.ValueOf(special))
		return
	}
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(rapid.Int64().Draw(t, "int"))
	case v.CanUint():
		v.SetUint(rapid.Uint64().Draw(t, "uint"))
	case v.CanFloat():
		v.SetFloat(pick(t, 0, 1, 0.1, 1e300, math.NaN(), math.Inf(-1)))
	case v.CanComplex():
		v.SetComplex(pick(t, 0, 1+2i))
	case kind == reflect.Bool:
		v.SetBool(pick(t, false, true))
	case kind == reflect.String:
		v.SetString(pick(t, "", "tea", "1", "\xff\x00", "2025-01-01T00:00:00Z", private))
	case kind == reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() {
				fill(t, field, depth)
			}
		}
	case kind == reflect.Array:
		for i := range v.Len() {
			fill(t, v.Index(i), depth)
		}
	case depth > 0 && upTo(t, 4) > 0:
		fillReference(t, v, depth-1)
	}
}

func fillReference(t *rapid.T, v reflect.Value, depth int) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(drawValue(t, v.Type().Elem(), depth).Addr())
	case reflect.Interface:
		v.Set(drawValue(t, drawType(t, pick(t, 0, 0, 1)), depth))
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		for range upTo(t, 2) {
			v.Set(reflect.Append(v, drawValue(t, v.Type().Elem(), depth)))
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range upTo(t, 2) {
			v.SetMapIndex(drawValue(t, v.Type().Key(), depth), drawValue(t, v.Type().Elem(), depth))
		}
	}
}

func drawValue(t *rapid.T, of reflect.Type, depth int) reflect.Value {
	v := reflect.New(of).Elem()
	fill(t, v, depth)
	return v
}
