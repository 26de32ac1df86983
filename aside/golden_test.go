package aside_test

import (
	"encoding/hex"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/ttl"
)

// Each line of goldenFile has a case's name, its server key, and its entry in hex.
// To record it, copy golden*_test.go and difference_test.go to a checkout of
// version 0.1.0, and run the test there with -record-v1.
const goldenFile = "testdata/store-v1-types.txt"

var recordVersion1 = flag.Bool("record-v1", false, "write "+goldenFile+"; only for a checkout of version 0.1.0")

type golden struct {
	record func(t *testing.T, name string) (serverKey string, entry []byte)
	open   func(t *testing.T, name, serverKey string, entry []byte)
}

// goldenAs is a value that version 0.1.0 was given, and what it gave back.
func goldenAs[V any](written, want V, codec aside.Codec[V]) golden {
	emptyStore := func(t *testing.T) (*aside.Store[string, V], backend.Backend) {
		b, err := memory.New()
		check(t, err)
		t.Cleanup(func() { _ = b.Close() })
		st, err := aside.NewStore(b, aside.StoreOptions[string, V]{Name: "golden", TTL: ttl.Forever(), Codec: codec})
		check(t, err)
		t.Cleanup(func() { _ = st.Close(t.Context()) })
		return st, b
	}
	return golden{
		record: func(t *testing.T, name string) (string, []byte) {
			st, b := emptyStore(t)
			check(t, st.Set(t.Context(), name, written))
			return st.ServerKey(name), stored(t, b, st.ServerKey(name)).Value
		},
		open: func(t *testing.T, name, serverKey string, entry []byte) {
			st, b := emptyStore(t)
			plant(t, b, serverKey, entry)
			got, err := st.Get(t.Context(), name)
			check(t, err)
			if d := (comparison{offsetsOnly: true}).of(&got, &want); d != "" {
				t.Error(d)
			}
		},
	}
}

func TestEveryKindOfValueThatVersion1StoredOpensWhole(t *testing.T) {
	values := goldenValues()
	if *recordVersion1 {
		var text []byte
		for _, name := range slices.Sorted(maps.Keys(values)) {
			serverKey, entry := values[name].record(t, name)
			text = fmt.Appendf(text, "%s %s %x\n", name, serverKey, entry)
		}
		check(t, os.WriteFile(goldenFile, text, 0o600))
	}
	text, err := os.ReadFile(goldenFile)
	check(t, err)
	equal(t, "recorded entries", strings.Count(string(text), "\n"), len(values))
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		t.Run(fields[0], func(t *testing.T) {
			equal(t, "magic number and format", fields[2][:6], "be5701")
			entry, err := hex.DecodeString(fields[2])
			check(t, err)
			values[fields[0]].open(t, fields[0], fields[1], entry)
		})
	}
}
