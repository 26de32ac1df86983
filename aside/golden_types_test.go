package aside_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/bestby-go/bestby/aside"
)

// The types and values here are what version 0.1.0 wrote to
// testdata/store-v1-types.txt. Changing one needs a new recording.

type (
	v1Scalars struct {
		Bool bool
		I8   int8
		I16  int16
		I32  int32
		I64  int64
		U8   uint8
		U64  uint64
		F32  float32
		F64  []float64
		Wait time.Duration
	}
	v1Tags struct {
		JSON     string `json:"j"`
		CBOR     string `cbor:"c"`
		Both     string `cbor:"wins" json:"loses"`
		Kept     string `cbor:"Kept" json:"-"`
		Quoted   int    `json:"q,string"`
		Unnamed  int    `json:",omitempty"`
		Skipped  func() `cbor:"-"`
		Id, ID   int    //nolint:revive,staticcheck // names that differ only in case
		Numbered int    `json:"1"`
	}
	v1Omitted struct {
		N    int            `json:"n,omitempty"`
		List []int          `json:"list,omitempty"`
		Map  map[string]int `cbor:"map,omitempty"`
		Ptr  *int           `json:"ptr,omitempty"`
		At   time.Time      `json:"at,omitzero"`
	}
	v1Numbered struct {
		A string    `cbor:"1,keyasint"`
		B []int     `cbor:"-2,keyasint,omitempty"`
		C time.Time `cbor:"3,keyasint"`
		D any       `cbor:"4,keyasint"`
	}
	v1Array struct {
		_ struct{} `cbor:",toarray"`
		A string
		B time.Time
		C any
		D []int
		v1Base
	}
	v1Base struct {
		ID      int
		Created time.Time
	}
	V1Audit struct {
		By string
		At time.Time
	}
	V1Label    string
	v1Embedded struct {
		v1Base
		*V1Audit
		V1Label
		Name string
	}
	v1Nested struct {
		V1Audit `json:"audit"`
		Name    string
	}
	v1Tree struct {
		At       time.Time
		Extra    any
		Next     *v1Tree
		Children []v1Tree
		ByName   map[string]*v1Tree
	}
	v1Nulls struct {
		S sql.NullString
		I sql.NullInt64
		T sql.NullTime
		G sql.Null[[]byte]
	}
	v1Stamp struct{ time.Time }
	v1Bytes []byte
	v1Money struct{ cents int } // has binary methods
	v1Digit struct{ n byte }    // has CBOR methods
	v1Level int                 // has text methods, which 0.1.0 did not use
	v1Point struct{ X, Y int }  // has JSON methods, which 0.1.0 did not use
)

func (m v1Money) MarshalBinary() ([]byte, error) { return []byte(strconv.Itoa(m.cents)), nil }

func (m *v1Money) UnmarshalBinary(data []byte) (err error) {
	m.cents, err = strconv.Atoi(string(data))
	return err
}

func (d v1Digit) MarshalCBOR() ([]byte, error) { return []byte{0x81, d.n}, nil }

func (d *v1Digit) UnmarshalCBOR(data []byte) error {
	if len(data) != 2 {
		return errors.New("not a digit")
	}
	d.n = data[1]
	return nil
}

func (l v1Level) MarshalText() ([]byte, error) { return []byte(strings.Repeat("*", int(l))), nil }

func (l *v1Level) UnmarshalText(text []byte) error {
	*l = v1Level(len(text))
	return nil
}

func (p v1Point) MarshalJSON() ([]byte, error) { return json.Marshal([]int{p.X, p.Y}) }

func (p *v1Point) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &[]*int{&p.X, &p.Y}) }

func goldenValues() map[string]golden {
	utc := time.Date(2024, 2, 29, 12, 30, 45, 123456789, time.UTC)
	east := utc.In(time.FixedZone("", 5*3600+45*60))
	huge := new(big.Int).Lsh(big.NewInt(3), 100)
	base := v1Base{ID: 7, Created: east}
	return map[string]golden{
		"string":  goldenOf("tea \xff\x00 é"),
		"int":     goldenOf(-42),
		"scalars": goldenOf(v1Scalars{true, -128, 300, -70000, math.MinInt64, 255, math.MaxUint64, 0.1, []float64{0.1, math.Inf(-1), math.NaN()}, time.Hour}),
		"nothing": goldenOf(struct{}{}),
		"nil":     goldenOf[*v1Base](nil),
		"pointer": goldenOf(new(&base)),

		"bytes":       goldenOf([][]byte{nil, {}, {0, 255}}),
		"named-bytes": goldenOf([]v1Bytes{nil, {}, {1}}),
		"byte-array":  goldenOf([4]byte{1, 2, 3, 4}),
		"array":       goldenOf([2]time.Time{utc, east}),
		"slices":      goldenOf([][]*int{nil, {}, {nil, new(0)}}),
		"maps":        goldenOf(map[string]map[int]bool{"nil": nil, "empty": {}, "full": {-1: true}}),
		"array-keys":  goldenOf(map[[2]byte]time.Time{{1, 2}: east}),
		"struct-keys": goldenOf(map[v1Point]string{{1, 2}: "a"}),
		"time-keys":   goldenOf(map[time.Time]int{utc: 1}),
		"binary-keys": goldenOf(map[netip.Addr]int{netip.MustParseAddr("192.0.2.1"): 1}),
		"any-keys":    goldenOf(map[any]int{"a": 1, int64(2): 2, true: 3}),

		"tags":      goldenOf(v1Tags{JSON: "a", CBOR: "b", Both: "c", Kept: "d", Quoted: 1, Unnamed: 2, Id: 3, ID: 4, Numbered: 5}),
		"omitempty": goldenOf([]v1Omitted{{}, {1, []int{2}, map[string]int{"a": 3}, new(0), utc}}),
		"keyasint":  goldenOf([]v1Numbered{{}, {"a", []int{1}, east, int64(4)}}),
		"toarray":   goldenOf([]v1Array{{}, {A: "a", B: east, C: "c", D: []int{}, v1Base: base}}),
		"embedded":  goldenOf([]v1Embedded{{}, {base, &V1Audit{"ada", utc}, "label", "name"}}),
		"nested":    goldenOf(v1Nested{V1Audit{"ada", utc}, "name"}),
		"recursive": goldenOf(v1Tree{At: utc, Next: &v1Tree{Extra: east}, Children: []v1Tree{{Children: []v1Tree{}}}, ByName: map[string]*v1Tree{"a": {At: east}, "b": nil}}),

		"any": goldenOf[any](map[string]any{
			"nil": nil, "bool": true, "int": int64(3), "negative": int64(-3), "float": 2.0, "text": "a", "bytes": []byte{1},
			"time": east, "list": []any{int64(1), []any{}, map[string]any{}, utc}, "map": map[string]any{"a": "b"},
		}),
		"any-widened": goldenAs([]any{1, uint8(2), float32(0.5), []string{"a"}, uint64(math.MaxUint64)},
			[]any{int64(1), int64(2), 0.5, []any{"a"}, *new(big.Int).SetUint64(math.MaxUint64)}, nil),

		"times":         goldenOf([]time.Time{{}, utc, east, time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)}),
		"time-pointers": goldenOf([]*time.Time{nil, &east}),
		"odd-offset":    goldenAs(utc.In(time.FixedZone("LMT", 3921)), utc, nil),
		"embedded-time": goldenOf([]v1Stamp{{}, {utc}, {east}}),
		"nulls": goldenOf([]v1Nulls{{}, {
			sql.NullString{Valid: true}, sql.NullInt64{Int64: 1, Valid: true}, sql.NullTime{Time: east, Valid: true}, sql.Null[[]byte]{V: []byte{}, Valid: true},
		}}),

		"big-int":      goldenOf(*huge),
		"big-ints":     goldenOf([]*big.Int{nil, big.NewInt(0), big.NewInt(-5), huge, new(big.Int).Neg(huge)}),
		"binary":       goldenOf([]v1Money{{}, {1250}}),
		"binary-ptr":   goldenOf([]*v1Money{nil, {1250}}),
		"cbor":         goldenOf(map[string]v1Digit{"a": {7}}),
		"cbor-ptr":     goldenOf([]*v1Digit{nil, {7}}),
		"netip":        goldenOf([]netip.Prefix{{}, netip.MustParsePrefix("2001:db8::/32")}),
		"url":          goldenOf(&url.URL{Scheme: "https", Host: "example.com", Path: "/a", RawQuery: "b=c"}),
		"text-methods": goldenOf([]v1Level{0, 3}),
		"json-methods": goldenOf(v1Point{1, 2}),
		"ip":           goldenOf([]net.IP{nil, {192, 0, 2, 1}}),
		"raw-json":     goldenOf([]json.RawMessage{nil, []byte(`{"a": 1}`)}),
		"json-number":  goldenOf(json.Number("1.50")),
		"compressed":   goldenOf(V1Audit{strings.Repeat("tea ", 5000), utc}),

		"json-codec":            goldenJSON(v1Embedded{base, &V1Audit{"ada", utc}, "label", "name"}),
		"json-codec-any":        goldenJSON(map[string]any{"a": 1.0, "b": []any{nil, "c"}}),
		"json-codec-methods":    goldenJSON(map[v1Level]v1Point{2: {1, 2}}),
		"json-codec-rat":        goldenJSON(big.NewRat(1, 3)),
		"json-codec-compressed": goldenJSON(strings.Repeat("tea ", 5000)),
	}
}

func goldenOf[V any](v V) golden   { return goldenAs(v, v, nil) }
func goldenJSON[V any](v V) golden { return goldenAs(v, v, aside.JSON[V]()) }
