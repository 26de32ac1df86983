package entry

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"testing"

	"github.com/klauspost/compress/s2"
	"pgregory.net/rapid"

	"github.com/bestby-go/bestby/backend"
)

const key = "bb:row:1"

func sealed(b []byte) []byte {
	if len(b) >= checksumEnd {
		binary.LittleEndian.PutUint32(b[backend.HeadSize:], checksum(key, b))
	}
	return b
}

func TestAnEntryComesBackWholeOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := Entry{Kind: Kind(rapid.ByteRange(1, 7).Draw(t, "kind")), Token: rapid.Uint64().Draw(t, "token"), Shape: rapid.Uint32().Draw(t, "shape")}
		for _, m := range e.times() {
			*m = Millis(rapid.Int64Min(0).Draw(t, "time"))
		}
		for _, tag := range rapid.SliceOf(rapid.StringN(0, -1, 250)).Draw(t, "tags") {
			e.Stamps = append(e.Stamps, Stamp{tag, NewToken()})
			e.Cleared, e.Deleted = NewToken(), NowMicros()
			e.Dependencies = append(e.Dependencies, Dependency{tag, e.Shape, NewToken()})
			e.Other = Other{Bytes: []byte(tag + "!"), Until: e.Limit}
		}
		e.Born, e.Life = Micros(rapid.Int64().Draw(t, "born")), rapid.Uint64().Draw(t, "life")
		e.Payload = bytes.Repeat(rapid.SliceOf(rapid.Byte()).Draw(t, "payload"), rapid.IntRange(0, 2000).Draw(t, "repeats"))
		b, _ := e.Encode(key)

		var got Entry
		if err := got.Decode(key, b); err != nil || fmt.Sprint(got) != fmt.Sprint(e) {
			t.Fatalf("got %v, %v", got, err)
		}
		if got.Decode("bb:row:2", b) == nil {
			t.Fatal("it was read under another key")
		}
		at := rapid.IntRange(0, len(b)-1).Draw(t, "at")
		b[at] ^= rapid.ByteMin(1).Draw(t, "flip")
		if got.Decode(key, b) == nil || got.Decode(key, b[:at]) == nil || got.Kind != None {
			t.Fatal("a damaged entry was read")
		}
	})
}

func TestAnEntryAddsAtMost56Bytes(t *testing.T) {
	now := Now()
	b, _ := (&Entry{Kind: Value, Deadline: now, RefreshAt: now, Grace: 86_400_000, Born: NowMicros(), Life: 1}).Encode(key)
	if len(b) > 56 {
		t.Errorf("it adds %d", len(b))
	}
}

func TestAPayloadPastTheLimitIsNeitherWrittenNorRead(t *testing.T) {
	huge := make([]byte, MaxPayload+1)
	if _, err := (&Entry{Kind: Value, Payload: huge}).Encode(key); !errors.Is(err, backend.ErrTooLarge) {
		t.Errorf("Encode: %v", err)
	}
	b, _ := (&Entry{Kind: Value}).Encode(key)
	b[checksumEnd] |= flagCompressed
	if err := new(Entry).Decode(key, sealed(append(b, s2.Encode(nil, huge)...))); !errors.Is(err, ErrCorrupt) {
		t.Errorf("Decode: %v", err)
	}
}

// The checksum is mended, so that the fuzzer gets past it.
func FuzzDecode(f *testing.F) {
	for _, e := range []Entry{{Kind: Tag}, {Kind: Lease, Deadline: Forever, Stamps: []Stamp{{"tag", 1}}, Payload: make([]byte, compressFrom)}} {
		b, _ := e.Encode(key)
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var e, again Entry
		if e.Decode(key, sealed(bytes.Clone(b))) != nil {
			return
		}
		b, err := e.Encode(key)
		if err != nil || again.Decode(key, b) != nil || !bytes.Equal(again.Payload, e.Payload) || again.UsefulUntil() != e.UsefulUntil() {
			t.Fatalf("a %v did not read back: %v", e.Kind, err)
		}
	})
}
