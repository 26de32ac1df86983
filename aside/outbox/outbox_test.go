package outbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func ignore[K comparable](context.Context, ...K) error { return nil }

func TestNewNamesTheCauseOfABadRuleOrOption(t *testing.T) {
	type pair struct{ A, B int }
	type hidden struct{ id int }
	good, options := Watch("r", ignore[int], "t", "id"), Options{Dialect: SQLite}
	for want, rules := range map[string][]Rule{
		"no rule":                nil,
		"two rules":              {good, good},
		"its name is empty":      {{}},
		"its table is empty":     {Watch("r", ignore[int], "", "id")},
		"not valid text":         {Watch("r", ignore[int], "t", "a\x00")},
		"no column":              {Watch("r", ignore[int], "t")},
		"is nil":                 {Watch[int]("r", nil, "t", "id")},
		"needs 2 column(s)":      {Watch("r", ignore[pair], "t", "id")},
		"float64 cannot":         {Watch("r", ignore[float64], "t", "id")},
		"*int cannot":            {Watch("r", ignore[*int], "t", "id")},
		"interface {} cannot":    {Watch("r", ignore[any], "t", "id")},
		"must be exported":       {Watch("r", func(context.Context, ...hidden) error { return fmt.Errorf("%v", hidden{id: 1}) }, "t", "id")},
		"the outbox's own table": {Watch("r", ignore[int], defaultTable, "id")},
	} {
		if _, err := New(new(sql.DB), options, rules...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
	for want, o := range map[string]Options{"Dialect": {}, "Every": {Dialect: MySQL, Every: -1}, "Table": {Dialect: MySQL, Table: "\xff"}} {
		if _, err := New(new(sql.DB), o, good); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
	if _, err := New(nil, options, good); err == nil {
		t.Error("New took a nil database, want an error")
	}
}

func FuzzKey(f *testing.F) {
	type key struct {
		Number      int64
		Text, Bytes string
	}
	f.Add(`["t:3.0","t:a ","x:00"]`, int64(-1), "é \"")
	f.Add(`[null,1,"x:0"]`, int64(0), "")
	f.Fuzz(func(t *testing.T, junk string, number int64, text string) {
		var got []key
		keys := Watch("r", func(_ context.Context, keys ...key) error {
			got = keys
			return nil
		}, "t", "a", "b", "c").newBatch()
		_ = keys.add(row{keyColumns: junk}) // must neither panic nor spoil the next row
		if !utf8.ValidString(text) {
			return
		}
		encoded, _ := json.Marshal([]string{fmt.Sprint("t:", number), "t:" + text, fmt.Sprintf("x:%x", junk)})
		err := keys.add(row{keyColumns: string(encoded)})
		_, _ = keys.invalidateAll(t.Context())
		if want := (key{number, text, junk}); err != nil || !slices.Contains(got, want) {
			t.Errorf("%s gave %v and %v, want %v", encoded, got, err, want)
		}
	})
}
