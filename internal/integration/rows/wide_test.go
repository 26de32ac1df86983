package rows

import (
	"database/sql"
	"encoding/json"
	"net"
	"net/netip"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/lib/pq"
	"github.com/shopspring/decimal"
	"gorm.io/datatypes"
	"gorm.io/gorm"
)

// wideTable has a row of values (1) and a row of NULLs (2). The clock has whole
// seconds, because datatypes.Time misreads a fraction even without a cache.
const wideTable = `
CREATE TEMPORARY TABLE wide (
	id bigint PRIMARY KEY, created_at timestamptz, updated_at timestamptz, deleted_at timestamptz,
	flag boolean, small smallint, medium integer, large bigint, single real, double double precision, price numeric(30,4),
	name text, code char(4), password_hash varchar(60), picture bytea, token uuid, link text,
	day date, clock time, wall timestamp, instant timestamptz, pause interval,
	settings jsonb, plan jsonb, plans jsonb, document json,
	labels text[], no_labels text[], counts bigint[],
	address inet, network cidr, mac macaddr, bits varbit, place point, span int4range, period tstzrange
);
INSERT INTO wide VALUES (
	1, '2024-01-09 01:02:03.456789Z', '2024-07-09 01:02:03Z', NULL,
	true, -32768, 2147483647, 9007199254740993, 0.1, 0.1, 12345678901234567890.5000,
	'naïve', 'ab', '$2a$10$hash', '\x00ff', '0190a6f2-7c3b-7def-8a41-5b6c7d8e9f00', 'https://ann:secret@example.com/a%2Fb?q=1#top',
	'2024-02-29', '23:59:58', '2024-03-10 02:30:00', '1883-11-18 12:00:00Z', '14 months 2 days 00:00:01.5',
	'{"seats": 5, "more": [1.5, true, null, {}]}', '{"seats": 5, "addon": []}', '[{"seats": 1, "addon": null}]', '{"a":[1,"2"]}',
	'{"a,b",""}', '{}', '{1,9007199254740993}',
	'192.0.2.1', '2001:db8::/32', '02:00:00:00:00:01', '101', '(1.5,-2)', '[1,9)', '[2024-01-01 00:00Z,)'
);
INSERT INTO wide (id) VALUES (2)`

// pgxRow is the table as sqlc would declare it.
type pgxRow struct {
	ID                              int64
	CreatedAt, UpdatedAt, DeletedAt pgtype.Timestamptz

	Flag   pgtype.Bool
	Small  pgtype.Int2
	Medium pgtype.Int4
	Large  pgtype.Int8
	Single pgtype.Float4
	Double pgtype.Float8
	Price  pgtype.Numeric

	Name, Code, Link pgtype.Text
	PasswordHash     pgtype.Text `json:"-" cbor:"PasswordHash"`
	Picture          []byte
	Token            pgtype.UUID

	Day     pgtype.Date
	Clock   pgtype.Time
	Wall    pgtype.Timestamp
	Instant *time.Time
	Pause   pgtype.Interval

	Settings map[string]any
	Plan     *plan
	Plans    []byte
	Document json.RawMessage

	Labels   []string
	NoLabels []string `json:",omitempty"`
	Counts   []int64

	Address *netip.Addr
	Network *netip.Prefix
	Mac     net.HardwareAddr
	Bits    pgtype.Bits
	Place   pgtype.Point
	Span    pgtype.Range[pgtype.Int4]
	Period  pgtype.Range[pgtype.Timestamptz]
}

// gormRow is the table as a user of gorm would declare it.
type gormRow struct {
	gorm.Model

	Flag   sql.NullBool
	Small  sql.NullInt16
	Medium sql.NullInt32
	Large  sql.NullInt64
	Single *float32
	Double sql.NullFloat64
	Price  decimal.NullDecimal

	Name, Code   sql.NullString
	PasswordHash *string `json:"-" cbor:"PasswordHash"`
	Picture      []byte
	Token        uuid.NullUUID
	Link         *datatypes.URL

	Day     *datatypes.Date
	Clock   *datatypes.Time
	Wall    sql.NullTime
	Instant *time.Time
	Pause   *string

	Settings datatypes.JSONMap
	Plan     *datatypes.JSONType[plan]
	Plans    *datatypes.JSONSlice[plan]
	Document *datatypes.JSON

	Labels   pq.StringArray `gorm:"type:text[]"`
	NoLabels pq.StringArray `gorm:"type:text[]" json:",omitempty"`
	Counts   pq.Int64Array  `gorm:"type:bigint[]"`

	Address, Network, Mac, Bits, Place, Span, Period *string
}

func (gormRow) TableName() string { return "wide" }
