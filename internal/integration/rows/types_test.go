package rows

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/lib/pq"
	"github.com/shopspring/decimal"
	"gorm.io/datatypes"
	"gorm.io/gorm"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

// column holds a type in the two ways that generated rows do.
type column[V any] struct {
	Value   V
	Pointer *V
}

// comesBack checks the values and the type's zero value, which is its NULL,
// both alone and as fields of a row.
func comesBack[V any](t *testing.T, values ...V) {
	t.Run(reflect.TypeFor[V]().String(), func(t *testing.T) {
		var null V
		for i, value := range append([]V{null}, values...) {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				throughCache(t, value)
				throughStore(t, value)
				row := column[V]{Value: value, Pointer: &value}
				if reflect.ValueOf(&value).Elem().Kind() == reflect.Pointer {
					row.Pointer = nil // no row has a pointer to a pointer
				}
				throughCache(t, row)
				throughStore(t, row)
			})
		}
	})
}

func moment() time.Time { return time.Date(2024, 7, 9, 23, 30, 1, 123456000, time.Local) }

func someUUID() uuid.UUID { return uuid.MustParse("0190a6f2-7c3b-7def-8a41-5b6c7d8e9f00") }

func TestPgtypeValuesComeBackEqual(t *testing.T) {
	corners := [2]pgtype.Vec2{{X: 3, Y: 4.5}, {X: -1, Y: 0.1}}
	one, nine := pgtype.Int4{Int32: 1, Valid: true}, pgtype.Int4{Int32: 9, Valid: true}
	span := pgtype.Range[pgtype.Int4]{Lower: one, Upper: nine, LowerType: pgtype.Inclusive, UpperType: pgtype.Exclusive, Valid: true}
	instant := pgtype.Timestamptz{Time: moment(), Valid: true}

	comesBack(t, pgtype.Array[pgtype.Int4]{Elements: []pgtype.Int4{one, {}}, Dims: []pgtype.ArrayDimension{{Length: 2, LowerBound: -1}}, Valid: true})
	comesBack(t, pgtype.FlatArray[pgtype.Int4]{one, {}}, pgtype.FlatArray[pgtype.Int4]{})
	comesBack(t, pgtype.Bits{Bytes: []byte{0xa0}, Len: 3, Valid: true})
	comesBack(t, pgtype.Bool{Bool: true, Valid: true}, pgtype.Bool{Valid: true})
	comesBack(t, pgtype.Box{P: corners, Valid: true})
	comesBack(t, pgtype.Circle{P: corners[0], R: 2, Valid: true})
	comesBack(t, pgtype.CompositeFields{int32(1), "a", nil})
	comesBack(t, pgtype.Date{Time: time.Date(-43, 3, 15, 0, 0, 0, 0, time.UTC), Valid: true}, pgtype.Date{InfinityModifier: pgtype.Infinity, Valid: true})
	comesBack(t, pgtype.DriverBytes{0, 255})
	comesBack(t, pgtype.PreallocBytes{0, 255})
	comesBack(t, pgtype.UndecodedBytes{0, 255})
	comesBack(t, pgtype.Float4{Float32: 0.1, Valid: true}, pgtype.Float4{Float32: float32(math.NaN()), Valid: true})
	comesBack(t, pgtype.Float8{Float64: 0.1, Valid: true}, pgtype.Float8{Float64: math.Inf(-1), Valid: true})
	comesBack(t, pgtype.Hstore{"set": new("x"), "empty": new(""), "null": nil}, pgtype.Hstore{})
	comesBack(t, pgtype.Int2{Int16: math.MinInt16, Valid: true})
	comesBack(t, one, pgtype.Int4{Valid: true})
	comesBack(t, pgtype.Int8{Int64: math.MaxInt64, Valid: true})
	comesBack(t, pgtype.Interval{Microseconds: -1, Days: 2, Months: 14, Valid: true})
	comesBack(t, pgtype.Line{A: 1, B: -1, C: 0.5, Valid: true})
	comesBack(t, pgtype.Lseg{P: corners, Valid: true})
	comesBack(t, pgtype.Multirange[pgtype.Range[pgtype.Int4]]{span}, pgtype.Multirange[pgtype.Range[pgtype.Int4]]{})
	comesBack(t,
		pgtype.Numeric{Int: big.NewInt(-1500), Exp: -3, Valid: true},
		pgtype.Numeric{Int: new(big.Int).Lsh(big.NewInt(1), 200), Exp: 4, Valid: true},
		pgtype.Numeric{Int: big.NewInt(0), Valid: true},
		pgtype.Numeric{NaN: true, Valid: true},
		pgtype.Numeric{InfinityModifier: pgtype.NegativeInfinity, Valid: true})
	comesBack(t, pgtype.Path{P: corners[:], Closed: true, Valid: true})
	comesBack(t, pgtype.Point{P: corners[1], Valid: true})
	comesBack(t, pgtype.Polygon{P: corners[:], Valid: true})
	comesBack(t, span, pgtype.Range[pgtype.Int4]{LowerType: pgtype.Empty, UpperType: pgtype.Empty, Valid: true})
	comesBack(t, pgtype.Range[pgtype.Timestamptz]{Lower: instant, LowerType: pgtype.Inclusive, UpperType: pgtype.Unbounded, Valid: true})
	comesBack(t, pgtype.Text{String: "naïve", Valid: true}, pgtype.Text{Valid: true}, pgtype.Text{String: "\xff", Valid: true})
	comesBack(t, pgtype.TID{BlockNumber: 7, OffsetNumber: 3, Valid: true})
	comesBack(t, pgtype.Time{Microseconds: 86_400_000_000, Valid: true})
	comesBack(t, pgtype.Timestamp{Time: time.Date(294276, 1, 1, 0, 0, 0, 1000, time.UTC), Valid: true})
	comesBack(t, instant, pgtype.Timestamptz{InfinityModifier: pgtype.NegativeInfinity, Valid: true})
	comesBack(t, pgtype.TSVector{Valid: true, Lexemes: []pgtype.TSVectorLexeme{
		{Word: "cat", Positions: []pgtype.TSVectorPosition{{Position: 2, Weight: pgtype.TSVectorWeightA}}},
	}})
	comesBack(t, pgtype.Uint32{Uint32: math.MaxUint32, Valid: true})
	comesBack(t, pgtype.Uint64{Uint64: math.MaxUint64, Valid: true})
	comesBack(t, pgtype.UUID{Bytes: someUUID(), Valid: true}, pgtype.UUID{Valid: true})
}

type company struct {
	gorm.Model
	Name string
}

type order struct {
	gorm.Model
	CustomerID uint
	Customer   *customer
}

type customer struct {
	gorm.Model
	PasswordHash string `json:"-" cbor:"PasswordHash"`
	CompanyID    *uint
	Company      company
	Referrer     *customer
	Orders       []order    `json:",omitempty"`
	Suppliers    []*company `gorm:"many2many:customer_suppliers"`
}

type plan struct {
	Seats int      `json:"seats"`
	Addon []string `json:"addon"`
}

func TestGormValuesComeBackEqual(t *testing.T) {
	live := gorm.Model{ID: 1, CreatedAt: moment(), UpdatedAt: moment().UTC()}
	deleted := gorm.Model{ID: 2, DeletedAt: gorm.DeletedAt{Time: moment(), Valid: true}}
	link, err := url.Parse("https://ann:secret@example.com:8443/a%2Fb?q=1+2#top")
	must(t, err)

	comesBack(t, live, deleted)
	comesBack(t, customer{Orders: []order{}}, customer{
		Model: live, PasswordHash: "hash", CompanyID: new(uint(2)), Company: company{Model: deleted, Name: "Acme"},
		Referrer:  &customer{Model: deleted},
		Orders:    []order{{Model: live, CustomerID: 1, Customer: &customer{Model: live}}},
		Suppliers: []*company{{Model: live}},
	})
	comesBack(t, datatypes.Date(moment()), datatypes.Date(moment().UTC()))
	comesBack(t, datatypes.NewTime(23, 59, 58, 123456000))
	comesBack(t, datatypes.JSON(`{"b": 1.50, "a": null}`), datatypes.JSON(`null`), datatypes.JSON{})
	comesBack(t, datatypes.JSONMap{"seats": json.Number("12"), "more": []any{1.5, true, nil, map[string]any{}}}, datatypes.JSONMap{})
	comesBack(t, datatypes.JSONSlice[plan]{{Seats: 5}}, datatypes.JSONSlice[plan]{})
	comesBack(t, datatypes.NewJSONType(plan{Seats: 5, Addon: []string{}}))
	comesBack(t, datatypes.NewJSONType(&plan{Seats: 5}))
	comesBack(t, datatypes.NewJSONType(map[string]any{"seats": 5.0}))
	comesBack(t, datatypes.URL(*link), datatypes.URL{Scheme: "https", Host: "example.com"})
	comesBack(t, datatypes.UUID(someUUID()))
	comesBack(t, datatypes.BinUUID(someUUID()))
	comesBack(t, datatypes.NewNull(moment()))
}

func TestAFieldThatIsHiddenFromJSONIsRefusedRatherThanBlanked(t *testing.T) {
	type user struct {
		gorm.Model
		PasswordHash string `json:"-"`
	}
	_, err := aside.NewCache(newBackend(t), aside.CacheOptions[int, user]{Name: "user", TTL: ttl.Hot()})
	if cure := `cbor:"PasswordHash"`; err == nil || !strings.Contains(err.Error(), cure) {
		t.Errorf("got %v, want an error that suggests %s", err, cure)
	}
}

func TestOtherColumnTypesComeBackEqual(t *testing.T) {
	comesBack(t, someUUID())
	comesBack(t, uuid.NullUUID{UUID: someUUID(), Valid: true}, uuid.NullUUID{Valid: true})
	comesBack(t, decimal.RequireFromString("-1.50"), decimal.RequireFromString("123456789012345678901234567890e7"), decimal.Zero)
	comesBack(t, decimal.NewNullDecimal(decimal.RequireFromString("0.10")))

	comesBack(t, sql.NullBool{Valid: true})
	comesBack(t, sql.NullByte{Byte: 255, Valid: true})
	comesBack(t, sql.NullFloat64{Float64: 0.1, Valid: true})
	comesBack(t, sql.NullInt16{Int16: -1, Valid: true})
	comesBack(t, sql.NullInt32{Int32: -1, Valid: true})
	comesBack(t, sql.NullInt64{Int64: math.MinInt64, Valid: true})
	comesBack(t, sql.NullString{String: "a", Valid: true}, sql.NullString{Valid: true})
	comesBack(t, sql.NullTime{Time: moment(), Valid: true}, sql.NullTime{Valid: true})
	comesBack(t, sql.Null[decimal.Decimal]{V: decimal.New(150, -2), Valid: true})

	comesBack(t, pq.BoolArray{true, false}, pq.BoolArray{})
	comesBack(t, pq.ByteaArray{{1}, {}, nil}, pq.ByteaArray{})
	comesBack(t, pq.Float32Array{0.1}, pq.Float32Array{})
	comesBack(t, pq.Float64Array{0.1}, pq.Float64Array{})
	comesBack(t, pq.Int32Array{-1}, pq.Int32Array{})
	comesBack(t, pq.Int64Array{math.MaxInt64}, pq.Int64Array{})
	comesBack(t, pq.StringArray{"a,b", ""}, pq.StringArray{})

	comesBack(t, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("::ffff:192.0.2.1"), netip.MustParseAddr("fe80::1%eth0"))
	comesBack(t, netip.MustParsePrefix("192.0.2.1/24"), netip.MustParsePrefix("2001:db8::/32"))
	comesBack(t, netip.MustParseAddrPort("192.0.2.1:80"))
	comesBack(t, net.HardwareAddr{2, 0, 0, 0, 0, 1})
	comesBack(t, *big.NewRat(-1, 3))
	comesBack(t, big.NewRat(22, 7), new(big.Rat))
}

func TestANumberInAJSONColumnStaysANumber(t *testing.T) {
	const stored = `{"seats":12}`
	var settings datatypes.JSONMap
	must(t, settings.Scan(stored))

	hit, localHit := throughCache(t, settings)
	for source, got := range map[string]datatypes.JSONMap{"a hit": hit, "a local hit": localHit, "a Store": throughStore(t, settings)} {
		saved, err := got.Value()
		must(t, err)
		if saved != stored {
			t.Errorf("after %s, gorm would save %v, want %s", source, saved, stored)
		}
	}
}
