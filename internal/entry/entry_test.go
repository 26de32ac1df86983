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

func sealed(b []byte) []byte {
	if len(b) >= fixedSize {
		binary.LittleEndian.PutUint32(b[backend.HeadSize:], checksum(b))
	}
	return b
}

func TestAnEntryComesBackWholeOrNotAtAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := Entry{Kind: Kind(rapid.ByteRange(1, 6).Draw(t, "kind")), Token: rapid.Uint64().Draw(t, "token"), Shape: rapid.Uint32().Draw(t, "shape")}
		for _, m := range e.times() {
			*m = Millis(rapid.Int64Min(0).Draw(t, "time"))
		}
		for _, tag := range rapid.SliceOf(rapid.StringN(0, -1, 250)).Draw(t, "tags") {
			e.Stamps = append(e.Stamps, Stamp{tag, NewToken()})
		}
		e.Payload = bytes.Repeat(rapid.SliceOf(rapid.Byte()).Draw(t, "payload"), rapid.IntRange(0, 2000).Draw(t, "repeats"))
		b, _ := e.Encode()

		var got Entry
		if err := got.Decode(b); err != nil || fmt.Sprint(got) != fmt.Sprint(e) {
			t.Fatalf("got %v, %v", got, err)
		}
		at := rapid.IntRange(0, len(b)-1).Draw(t, "at")
		b[at] ^= rapid.ByteMin(1).Draw(t, "flip")
		if got.Decode(b) == nil || got.Decode(b[:at]) == nil || got.Kind != None {
			t.Fatal("a damaged entry was read")
		}
	})
}

func TestAnEntryAddsAtMost48Bytes(t *testing.T) {
	now := Now()
	b, _ := (&Entry{Kind: Value, Deadline: now, RefreshAt: now, Grace: 86_400_000}).Encode()
	if len(b) > 48 {
		t.Errorf("it adds %d", len(b))
	}
}

func TestAPayloadPastTheLimitIsNeitherWrittenNorRead(t *testing.T) {
	huge := make([]byte, MaxPayload+1)
	if _, err := (&Entry{Kind: Value, Payload: huge}).Encode(); !errors.Is(err, backend.ErrTooLarge) {
		t.Errorf("Encode: %v", err)
	}
	b, _ := (&Entry{Kind: Value}).Encode()
	b[checksumEnd] |= flagCompressed
	if err := new(Entry).Decode(sealed(append(b, s2.Encode(nil, huge)...))); !errors.Is(err, ErrCorrupt) {
		t.Errorf("Decode: %v", err)
	}
}

// The checksum is mended, so that the fuzzer gets past it.
func FuzzDecode(f *testing.F) {
	for _, e := range []Entry{{Kind: Tag}, {Kind: Lease, Deadline: Forever, Stamps: []Stamp{{"tag", 1}}, Payload: make([]byte, compressFrom)}} {
		b, _ := e.Encode()
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var e, again Entry
		if e.Decode(sealed(bytes.Clone(b))) != nil {
			return
		}
		b, err := e.Encode()
		if err != nil || again.Decode(b) != nil || !bytes.Equal(again.Payload, e.Payload) || again.UsefulUntil() != e.UsefulUntil() {
			t.Fatalf("a %v did not read back: %v", e.Kind, err)
		}
	})
}
