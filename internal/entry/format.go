package entry

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/s2"

	"github.com/bestby-go/bestby/backend"
)

const (
	// Magic starts every entry, of any version.
	Magic   = "\xbe\x57"
	version = 2

	// MaxPayload is the largest payload, before compression.
	MaxPayload   = 32 << 20
	compressFrom = 4 << 10

	checksumEnd = backend.HeadSize + 4
	usualHeader = 64
)

// The flags say which parts follow. Bits 0 to 5 are for the times. Version 1 has
// only the first eight bits.
const (
	flagStamps = 1 << (6 + iota)
	flagCompressed
	flagBorn
	flagLife
	flagCleared
	flagDependencies
	flagOther
	flagDeleted
)

// Errors of [Entry.Decode].
var (
	ErrForeign = errors.New("the value was not written by bestby")
	ErrCorrupt = errors.New("the entry is corrupt, or was written under another key")
	ErrNewer   = errors.New("the entry was written by a newer bestby")
)

// Prefix is what every entry of this kind starts with.
func (k Kind) Prefix() []byte { return []byte{Magic[0], Magic[1], version, byte(k)} }

func (e *Entry) times() [6]*Millis {
	return [...]*Millis{&e.Deadline, &e.RefreshAt, &e.Grace, &e.Idle, &e.Limit, &e.LeaseUntil}
}

// Encode returns e's bytes for key. It fails only with [backend.ErrTooLarge].
func (e *Entry) Encode(key string) ([]byte, error) {
	payload, flags := e.Payload, uint16(0)
	if len(payload) > MaxPayload {
		return nil, fmt.Errorf("%w: it takes %d bytes, and the limit is 32 MiB", backend.ErrTooLarge, len(payload))
	}
	if len(payload) >= compressFrom {
		if packed := s2.Encode(nil, payload); len(packed) <= len(payload)/8*7 {
			payload, flags = packed, flagCompressed
		}
	}
	has := func(flag uint16, present bool) bool {
		if present {
			flags |= flag
		}
		return present
	}

	le := binary.LittleEndian
	b := append(make([]byte, 0, usualHeader+len(e.Other.Bytes)+len(payload)), e.Kind.Prefix()...)
	b = le.AppendUint64(b, e.Token)
	b = le.AppendUint16(le.AppendUint32(b, 0), 0) // the checksum and the flags
	b = le.AppendUint32(b, e.Shape)
	for i, m := range e.times() {
		if has(1<<i, *m != 0) {
			b = binary.AppendUvarint(b, uint64(max(*m, 0)))
		}
	}
	if has(flagStamps, len(e.Stamps) > 0) {
		b = appendStamps(b, e.Stamps)
	}
	if has(flagBorn, e.Born != 0) {
		b = le.AppendUint64(b, uint64(e.Born))
	}
	if has(flagLife, e.Life != 0) {
		b = le.AppendUint64(b, e.Life)
	}
	if has(flagCleared, e.Cleared != 0) {
		b = le.AppendUint64(b, e.Cleared)
	}
	if has(flagDependencies, len(e.Dependencies) > 0) {
		b = appendDependencies(b, e.Dependencies)
	}
	if has(flagOther, len(e.Other.Bytes) > 0) {
		b = binary.AppendUvarint(b, uint64(e.Other.Until))
		b = append(binary.AppendUvarint(b, uint64(len(e.Other.Bytes))), e.Other.Bytes...)
	}
	if has(flagDeleted, e.Deleted != 0) {
		b = le.AppendUint64(b, uint64(e.Deleted))
	}
	b = append(b, payload...)
	le.PutUint16(b[checksumEnd:], flags)
	le.PutUint32(b[backend.HeadSize:], checksum(key, b))
	return b, nil
}

func appendKey(b []byte, key string) []byte { return append(append(b, byte(len(key))), key...) }

func appendStamps(b []byte, stamps []Stamp) []byte {
	b = binary.AppendUvarint(b, uint64(len(stamps)))
	for _, stamp := range stamps {
		b = binary.LittleEndian.AppendUint64(appendKey(b, stamp.Tag), stamp.Version)
	}
	return b
}

func appendDependencies(b []byte, dependencies []Dependency) []byte {
	b = binary.AppendUvarint(b, uint64(len(dependencies)))
	for _, d := range dependencies {
		b = binary.LittleEndian.AppendUint32(appendKey(b, d.Key), d.Shape)
		b = binary.LittleEndian.AppendUint64(b, d.Content)
	}
	return b
}

// checksum starts from the key, so that one key's entry cannot pass for another's.
func checksum(key string, b []byte) uint32 {
	var sum uint32
	if b[2] > 1 {
		sum = uint32(xxhash.Sum64String(key))
	}
	table := crc32.MakeTable(crc32.Castagnoli) // the same table each time
	return crc32.Update(crc32.Update(sum, table, b[:backend.HeadSize]), table, b[checksumEnd:])
}

// Decode reads what key holds into e, which may then share b. After an error e is
// the zero Entry.
func (e *Entry) Decode(key string, b []byte) error {
	*e = Entry{}
	switch {
	case len(b) < len(Magic) || string(b[:len(Magic)]) != Magic:
		return ErrForeign
	case len(b) > len(Magic) && b[2] > version:
		return ErrNewer
	case len(b) < checksumEnd || b[2] == 0 || binary.LittleEndian.Uint32(b[backend.HeadSize:]) != checksum(key, b):
		return ErrCorrupt
	case !e.decodeChecked(b):
		*e = Entry{}
		return ErrCorrupt
	}
	return nil
}

func (e *Entry) decodeChecked(b []byte) bool {
	e.Kind, e.Token = Kind(b[3]), binary.LittleEndian.Uint64(b[4:])
	r := reader{rest: b[checksumEnd:]}
	flags := r.fixed(int(b[2])) // one byte in version 1, and two in version 2
	e.Shape = uint32(r.fixed(4))
	for i, m := range e.times() {
		if flags&(1<<i) != 0 {
			*m = Millis(r.number())
		}
	}
	if flags&flagStamps != 0 {
		e.Stamps = r.stamps()
	}
	if flags&flagBorn != 0 {
		e.Born = Micros(r.fixed(8))
	}
	if flags&flagLife != 0 {
		e.Life = r.fixed(8)
	}
	if flags&flagCleared != 0 {
		e.Cleared = r.fixed(8)
	}
	if flags&flagDependencies != 0 {
		for n := r.number(); n > 0 && !r.failed; n-- {
			e.Dependencies = append(e.Dependencies, Dependency{Key: r.key(), Shape: uint32(r.fixed(4)), Content: r.fixed(8)})
		}
	}
	if flags&flagOther != 0 {
		e.Other = Other{Until: Millis(r.number()), Bytes: r.take(r.number())}
	}
	if flags&flagDeleted != 0 {
		e.Deleted = Micros(r.fixed(8))
	}
	e.Payload = r.rest
	if flags&flagCompressed != 0 {
		size, err := s2.DecodedLen(r.rest)
		if err != nil || size > MaxPayload {
			return false
		}
		if e.Payload, err = s2.Decode(nil, r.rest); err != nil {
			return false
		}
	}
	return !r.failed && None < e.Kind && e.Kind <= Marker && len(e.Payload) <= MaxPayload
}

// A reader gives zeros once it has failed.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) take(n int64) []byte {
	if n > int64(len(r.rest)) {
		r.failed, n = true, 0
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

// fixed reads a little-endian integer of size bytes.
func (r *reader) fixed(size int) uint64 {
	var padded [8]byte
	copy(padded[:], r.take(int64(size)))
	return binary.LittleEndian.Uint64(padded[:])
}

func (r *reader) number() int64 {
	value, size := binary.Uvarint(r.rest)
	if size <= 0 || value > math.MaxInt64 {
		r.failed = true
		return 0
	}
	r.rest = r.rest[size:]
	return int64(value)
}

func (r *reader) key() string { return string(r.take(int64(r.fixed(1)))) }

func (r *reader) stamps() (stamps []Stamp) {
	for n := r.number(); n > 0 && !r.failed; n-- {
		stamps = append(stamps, Stamp{Tag: r.key(), Version: r.fixed(8)})
	}
	return stamps
}
