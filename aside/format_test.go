package aside_test

import (
	_ "embed"
	"encoding/hex"
	"encoding/json"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
)

//go:embed testdata/store-v2.txt
var goldenVersion2 string

// plantGolden stores each line of golden, which has a server key and its entry in hex.
func plantGolden(t *testing.T, s *site, golden string) {
	t.Helper()
	s.Namespace = "bb"
	for line := range strings.Lines(golden) {
		key, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		value, err := hex.DecodeString(text)
		check(t, err)
		plant(t, s.Open(), key, value)
	}
}

// Audited is embedded, as gorm.Model is.
type Audited struct {
	ID      int
	Created time.Time
}

// version2Row has a field for each form in which the codec stores a type.
type version2Row struct {
	Audited
	ID       string
	Empty    map[string]int `json:"empty,omitempty"`
	Nowhere  *[]int
	Times    []time.Time
	Addr     netip.Addr
	Ratio    *big.Rat
	Points   map[[2]int]complex128
	Anything map[string]any
	Children []version2Row
	Long     string
}

func version2Value() version2Row {
	return version2Row{
		Audited: Audited{ID: 7, Created: time.Date(12345, 1, 2, 3, 4, 5, 6, time.UTC)}, ID: "own", Empty: map[string]int{}, Nowhere: new([]int),
		Times: []time.Time{{}, time.Unix(1, 0).In(time.FixedZone("odd", 90))}, Addr: netip.MustParseAddr("::1"), Ratio: big.NewRat(2, 3),
		Points:   map[[2]int]complex128{{1, 2}: 3i},
		Anything: map[string]any{"int": 1, "number": json.Number("1.0"), "list": []any{nil, 1.5, []string{"a"}, [2]byte{1, 2}, time.Second}},
		Children: []version2Row{{ID: "child"}}, Long: strings.Repeat("compressed ", 500),
	}
}

// These bytes were written by format version 2. They must open in every release.
func TestVersion2EntriesOpenWhole(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		plantGolden(t, s, goldenVersion2)
		st := newStore(t, s, aside.StoreOptions[string, version2Row]{Name: "session"})
		if got, err := st.Get(t.Context(), "sliding"); err != nil || !reflect.DeepEqual(got, version2Value()) {
			t.Errorf("got %+v, %v; want %+v", got, err, version2Value())
		}
		deadline, _ := st.Deadline(t.Context(), "sliding")
		equal(t, "the time left", time.Until(deadline), 30*time.Minute)
		check(t, st.DeleteTag(t.Context(), "ada"))
		is(t, errOf(st.Get(t.Context(), "sliding")), aside.ErrNotFound)

		// This one was written with no tags, and then its tag was deleted.
		check(t, errOf(st.Get(t.Context(), "revoked")))
		byID := func(_ string, row version2Row) []string { return []string{row.ID} }
		st = newStore(t, s, aside.StoreOptions[string, version2Row]{Name: "session", Tags: byID})
		is(t, errOf(st.Get(t.Context(), "revoked")), aside.ErrNotFound)
	})
}
