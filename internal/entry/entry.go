// Package entry is the one format of all that bestby keeps on a server.
// docs/format.md describes it; version 1 must stay readable for ever.
package entry

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"

	"github.com/klauspost/compress/s2"

	"github.com/bestby-go/bestby/backend"
)

const (
	// Magic starts every entry, of any version.
	Magic   = "\xbe\x57"
	version = 1

	// MaxPayload is the largest payload, before compression.
	MaxPayload   = 32 << 20
	compressFrom = 4 << 10

	checksumEnd = backend.HeadSize + 4
	fixedSize   = checksumEnd + 5 // then the flags and the shape

	flagStamps     = 1 << 6
	flagCompressed = 1 << 7
)

// Errors of [Entry.Decode].
var (
	ErrForeign = errors.New("the value was not written by bestby")
	ErrCorrupt = errors.New("the entry is corrupt")
	ErrNewer   = errors.New("the entry was written by a newer bestby")
)

// Kind says what an entry stands for.
type Kind byte

// The kinds. None is never stored.
const (
	None   Kind = iota
	Value       // a cached value
	Absent      // a row that does not exist
	Lease       // a load in progress; it carries the previous value if it has a Deadline
	Hold        // a write in progress
	Tag         // the current version of a tag
	Record      // a value of a Store
)

func (k Kind) String() string {
	return [...]string{"none", "value", "absent", "lease", "hold", "tag", "record"}[k]
}

// Prefix is what every entry of this kind starts with.
func (k Kind) Prefix() []byte { return []byte{Magic[0], Magic[1], version, byte(k)} }

// Stamp is the version of a tag that an entry depends on.
type Stamp struct {
	Tag     string // its server key
	Version uint64
}

// Entry is a decoded entry.
type Entry struct {
	Kind  Kind
	Token uint64 // with Kind, it identifies one write
	Shape uint32

	Deadline   Millis
	RefreshAt  Millis // when to load it again, or 0; past Deadline only after a failed load
	Grace      Millis // how long past Deadline it may be served if its load fails
	Idle       Millis // 0 unless it slides
	Limit      Millis // how far it can slide
	LeaseUntil Millis

	Stamps  []Stamp
	Payload []byte // read-only
}

// NewToken returns a random token or version, never 0.
func NewToken() uint64 { return rand.Uint64() | 1 }

func (e *Entry) times() [6]*Millis {
	return [...]*Millis{&e.Deadline, &e.RefreshAt, &e.Grace, &e.Idle, &e.Limit, &e.LeaseUntil}
}

// UsefulUntil is when no reader has any more use for e.
func (e *Entry) UsefulUntil() Millis { return max(e.Deadline.Plus(e.Grace), e.LeaseUntil) }

// Encode fails only with [backend.ErrTooLarge].
func (e *Entry) Encode() ([]byte, error) {
	payload, flags := e.Payload, byte(0)
	if len(payload) > MaxPayload {
		return nil, fmt.Errorf("%w: it takes %d bytes, and the limit is 32 MiB", backend.ErrTooLarge, len(payload))
	}
	if len(payload) >= compressFrom {
		if packed := s2.Encode(nil, payload); len(packed) <= len(payload)/8*7 {
			payload, flags = packed, flagCompressed
		}
	}

	b := append(make([]byte, 0, fixedSize+27+len(payload)), e.Kind.Prefix()...)
	b = binary.LittleEndian.AppendUint64(b, e.Token)
	b = binary.LittleEndian.AppendUint32(append(b, 0, 0, 0, 0, 0), e.Shape)
	for i, m := range e.times() {
		if *m != 0 {
			flags |= 1 << i
			b = binary.AppendUvarint(b, uint64(max(*m, 0)))
		}
	}
	if len(e.Stamps) > 0 {
		flags |= flagStamps
		b = binary.AppendUvarint(b, uint64(len(e.Stamps)))
		for _, stamp := range e.Stamps {
			b = append(append(b, byte(len(stamp.Tag))), stamp.Tag...)
			b = binary.LittleEndian.AppendUint64(b, stamp.Version)
		}
	}
	b = append(b, payload...)
	b[checksumEnd] = flags
	binary.LittleEndian.PutUint32(b[backend.HeadSize:], checksum(b))
	return b, nil
}

func checksum(b []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli) // the same table each time
	return crc32.Update(crc32.Update(0, table, b[:backend.HeadSize]), table, b[checksumEnd:])
}

// Decode reads b into e, whose payload may then share it. After an error e is
// the zero Entry.
func (e *Entry) Decode(b []byte) error {
	*e = Entry{}
	switch {
	case len(b) < len(Magic) || string(b[:len(Magic)]) != Magic:
		return ErrForeign
	case len(b) > len(Magic) && b[2] > version:
		return ErrNewer
	case len(b) < fixedSize || b[2] != version || binary.LittleEndian.Uint32(b[backend.HeadSize:]) != checksum(b), !e.decodeChecked(b):
		*e = Entry{}
		return ErrCorrupt
	}
	return nil
}

func (e *Entry) decodeChecked(b []byte) bool {
	e.Kind, e.Token = Kind(b[3]), binary.LittleEndian.Uint64(b[4:])
	flags := b[checksumEnd]
	e.Shape, b = binary.LittleEndian.Uint32(b[checksumEnd+1:]), b[fixedSize:]
	for i, m := range e.times() {
		if flags&(1<<i) != 0 {
			value, size := binary.Uvarint(b)
			if size <= 0 || value > math.MaxInt64 {
				return false
			}
			*m, b = Millis(value), b[size:]
		}
	}
	if flags&flagStamps != 0 {
		count, size := binary.Uvarint(b)
		if size <= 0 {
			return false
		}
		for b = b[size:]; count > 0; count-- {
			if len(b) == 0 || len(b) < 1+int(b[0])+8 {
				return false
			}
			end := 1 + int(b[0])
			e.Stamps, b = append(e.Stamps, Stamp{string(b[1:end]), binary.LittleEndian.Uint64(b[end:])}), b[end+8:]
		}
	}
	if flags&flagCompressed != 0 {
		size, err := s2.DecodedLen(b)
		if err != nil || size > MaxPayload {
			return false
		}
		if b, err = s2.Decode(nil, b); err != nil {
			return false
		}
	}
	e.Payload = b
	return None < e.Kind && e.Kind <= Record && len(b) <= MaxPayload
}
