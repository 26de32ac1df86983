package codec

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func planOf[V any]() *Plan {
	p, err := New(reflect.TypeFor[V](), false)
	if err != nil {
		panic(err)
	}
	return p
}

func roundTrip[V any](v V) (V, error) {
	c, err := NewCBOR[V](planOf[V]())
	if err != nil {
		return v, err
	}
	data, err := c.Marshal(v)
	if err != nil {
		return v, err
	}
	return c.Unmarshal(data)
}

type base struct{ ID int64 }

type link struct {
	Name string
	Next *link
}

func TestOrdinaryRowsComeBackEqual(t *testing.T) {
	type row struct {
		base
		Bytes, Nil, Empty []byte
		Text              string `json:"text,omitempty"`
		Zero              *int   `json:"zero,omitempty"`
		Hash              string `json:"-" cbor:"Hash"`
		Null              sql.NullString
		When              sql.Null[time.Time]
		Addr              netip.Addr
		Big               *big.Int
		Level             slog.Level
		Raw               json.RawMessage
		Counts            map[int][]float32
		Data              any
		List              link
	}
	want := row{
		base{7}, []byte{0}, nil, []byte{}, "not UTF-8: \xff", new(0), "kept", sql.NullString{Valid: true},
		sql.Null[time.Time]{V: time.Date(2040, 1, 2, 3, 4, 5, 6, time.UTC), Valid: true}, netip.MustParseAddr("fe80::1%eth0"),
		new(big.Int).Lsh(big.NewInt(1), 100), slog.LevelWarn, json.RawMessage(`{}`), map[int][]float32{-1: {0.1}},
		map[string]any{"a": []any{int64(1), 1.5, nil, true, "s"}}, link{"a", &link{Name: "b"}},
	}
	if got, err := roundTrip(want); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestATimeKeepsItsInstantAndItsOffset(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offset := rapid.IntRange(-720, 840).Draw(t, "minutes")*60 + rapid.IntRange(0, 1).Draw(t, "seconds")
		want := time.Unix(rapid.Int64Range(-1e13, 1e13).Draw(t, "unix"), rapid.Int64Range(0, 1e9-1).Draw(t, "ns")).In(time.FixedZone("", offset))
		got, err := roundTrip([]struct{ At *time.Time }{{&want}})
		if _, kept := got[0].At.Zone(); err != nil || !got[0].At.Equal(want) || kept != offset {
			t.Fatalf("got %v, %v", got[0].At, err)
		}
	})
}

func failure[V any](v V) string {
	_, err := roundTrip(v)
	return fmt.Sprint(err)
}

func TestWhatWouldBeDamagedIsRefused(t *testing.T) {
	cycle, loop := &link{}, map[string]any{}
	cycle.Next, loop["self"] = cycle, loop
	for got, want := range map[string]string{
		failure([]struct{ secret int }{{1}}): ".secret (int) is unexported",
		failure(struct {
			Hash string `json:"-"`
		}{}): "`cbor:\"Hash\"`",
		failure(map[int]struct{ Err error }{}): ".Err (error) is an interface",
		failure(struct{ F func() }{}):          ".F (func()) cannot be encoded",
		failure(struct{ Lock sync.Mutex }{}):   "V.Lock (sync.Mutex) hides state",
		failure([]any{link{}}):                 "V[] holds a codec.link",
		failure(lossy{"a", "b"}):               "lossy.lost does not come back",
		failure(cycle):                         "cyclic",
		failure(loop):                          "cyclic",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %s, want an error with %s", got, want)
		}
	}
}

func TestShapeFollowsStructureAndNotNames(t *testing.T) {
	type renamed struct{ ID int64 }
	shapes := map[uint32]bool{
		planOf[base]().Shape(nil): true, planOf[base]().Shape(JSON[base]{}): true, planOf[struct{ ID int32 }]().Shape(nil): true,
		planOf[struct{ Key int64 }]().Shape(nil): true, planOf[[]base]().Shape(nil): true, planOf[link]().Shape(nil): true,
	}
	if len(shapes) != 6 || planOf[*renamed]().Shape(JSON[*renamed]{}) != planOf[base]().Shape(JSON[base]{}) {
		t.Errorf("%d distinct shapes, or a rename changed one", len(shapes))
	}
}

// lossy marshals one of its two fields.
type lossy struct{ kept, lost string }

func (l lossy) MarshalText() ([]byte, error) { return []byte(l.kept), nil }

func (l *lossy) UnmarshalText(text []byte) error {
	l.kept = string(text)
	return nil
}

func TestAwkwardTypesComeBackEqual(t *testing.T) {
	type row struct {
		base
		netip.Addr
		ID      string
		Empty   map[string]int `json:"empty,omitempty"`
		Zero    *time.Time
		Nowhere *[]int
		Rat     *big.Rat
		Lossy   lossy
		ByPoint map[[2]float64]complex64
		Bag     map[any]any
	}
	want := row{
		base: base{7}, Addr: netip.MustParseAddr("::1"), ID: "own", Empty: map[string]int{}, Zero: &time.Time{}, Nowhere: new([]int),
		Rat: big.NewRat(2, 3), Lossy: lossy{kept: "a"}, ByPoint: map[[2]float64]complex64{{1, 2}: 3i},
		Bag: map[any]any{1: uint8(2), "n": json.Number("12"), true: []any{[16]byte{1}, []string(nil), []byte{}, map[string][]*int{"a": {new(1)}}}},
	}
	if got, err := roundTrip(want); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestATimeInAnUnexportedFieldIsReadRight(t *testing.T) {
	vienna, err := time.LoadLocation("Europe/Vienna")
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []time.Time{{}, time.Now(), time.Now().UTC(), time.Now().In(vienna), time.Now().In(time.FixedZone("", 90))} {
		if got := anyTime(reflect.ValueOf(struct{ at time.Time }{want}).Field(0)); !sameTime(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestTheCloneOfMarshalAndCloneIsWhatDecodingGivesOrNothing(t *testing.T) {
	type row struct {
		At   time.Time
		List []int
	}
	type partial struct {
		Cached int `cbor:"-"`
	}
	want := row{At: time.Unix(1, 2), List: []int{3}}
	_, twin, _ := planOf[row]().MarshalAndClone(&want)
	if got, _ := twin.(*row); got == nil || !reflect.DeepEqual(*got, want) || &got.List[0] == &want.List[0] {
		t.Errorf("got %v, want a copy of %v", twin, want)
	}
	_, monotonic, _ := planOf[row]().MarshalAndClone(&row{At: time.Now()})
	_, skipping, _ := planOf[[]partial]().MarshalAndClone(&[]partial{{1}})
	if monotonic != nil || skipping != nil {
		t.Errorf("got %v and %v, which decoding would not give", monotonic, skipping)
	}
}

func TestJSONTakesALocalTimeInEverySeason(t *testing.T) {
	london, err := time.LoadLocation("Europe/London")
	if err != nil {
		t.Fatal(err)
	}
	defer func(local *time.Location) { time.Local = local }(time.Local)
	time.Local = london

	codec := NewJSON[time.Time]()
	for _, month := range []time.Month{time.January, time.July} {
		want := time.Date(2025, month, 1, 12, 0, 0, 0, time.Local)
		data, err := codec.Marshal(want)
		if err != nil {
			t.Fatalf("Marshal(%v): %v", want, err)
		}
		if got, err := codec.Unmarshal(data); err != nil || !got.Equal(want) || got.Hour() != 12 {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
}
