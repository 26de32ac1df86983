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
	"testing"
	"time"

	"pgregory.net/rapid"
)

func roundTrip[V any](v V) (V, error) {
	c, err := NewCBOR[V]()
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

type node struct {
	Name string
	Next *node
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
		List              node
	}
	want := row{
		base{7}, []byte{0}, nil, []byte{}, "not UTF-8: \xff", new(0), "kept", sql.NullString{Valid: true},
		sql.Null[time.Time]{V: time.Date(2040, 1, 2, 3, 4, 5, 6, time.UTC), Valid: true}, netip.MustParseAddr("fe80::1%eth0"),
		new(big.Int).Lsh(big.NewInt(1), 100), slog.LevelWarn, json.RawMessage(`{}`), map[int][]float32{-1: {0.1}},
		map[string]any{"a": []any{int64(1), 1.5, nil, true, "s"}}, node{"a", &node{Name: "b"}},
	}
	if got, err := roundTrip(want); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestATimeKeepsItsInstantAndItsOffset(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		offset := rapid.IntRange(-720, 840).Draw(t, "minutes")*60 + rapid.IntRange(0, 1).Draw(t, "seconds")
		want := time.Unix(rapid.Int64Range(-6e10, 2e11).Draw(t, "unix"), rapid.Int64Range(0, 1e9-1).Draw(t, "ns")).In(time.FixedZone("", offset))
		got, err := roundTrip([]struct{ At *time.Time }{{&want}})
		if _, kept := got[0].At.Zone(); err != nil || !got[0].At.Equal(want) || kept != offset && offset%60 == 0 {
			t.Fatalf("got %v, %v", got[0].At, err)
		}
	})
}

func failure[V any](v V) string {
	_, err := roundTrip(v)
	return fmt.Sprint(err)
}

func TestWhatWouldBeDamagedIsRefused(t *testing.T) {
	cycle, loop := &node{}, map[string]any{}
	cycle.Next, loop["self"] = cycle, loop
	for got, want := range map[string]string{
		failure([]struct{ secret int }{{1}}): ".secret (int) is unexported",
		failure(struct {
			Hash string `json:"-"`
		}{}): "`cbor:\"Hash\"`",
		failure(map[int]struct{ Err error }{}): ".Err (error) is an interface",
		failure(struct{ F func() }{}):          ".F (func()) cannot be encoded",
		failure(struct {
			base
			ID string
		}{}): "same name as V.base.ID",
		failure(struct {
			netip.Addr
			Port int
		}{}): ".Addr (netip.Addr) is embedded",
		failure([]any{node{}}):    "inside an interface (codec.node)",
		failure([]*time.Time{{}}): "zero time",
		failure(big.NewRat(2, 3)): "another Codec",
		failure(cycle):            "cyclic",
		failure(loop):             "cyclic",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("got %s, want an error with %s", got, want)
		}
	}
}

func TestShapeFollowsStructureAndNotNames(t *testing.T) {
	type renamed struct{ ID int64 }
	shapes := map[uint32]bool{
		Shape[base](nil): true, Shape[base](JSON[base]{}): true, Shape[struct{ ID int32 }](nil): true,
		Shape[struct{ Key int64 }](nil): true, Shape[[]base](nil): true, Shape[node](nil): true,
	}
	if len(shapes) != 6 || Shape[*renamed](JSON[*renamed]{}) != Shape[base](JSON[base]{}) {
		t.Errorf("%d distinct shapes, or a rename changed one", len(shapes))
	}
}
