package goredis

import "testing"

func FuzzParseRound(f *testing.F) {
	for _, seed := range []string{"", "id:1", ":0", "id", "id:", "id:-1", "id:007", "a:b:1", "id:18446744073709551616"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		round, err := parseRound(text)
		if err != nil {
			if round != (roundID{}) {
				t.Errorf("parseRound(%q) = %v with the error %v, want no round", text, round, err)
			}
			return
		}
		if again, err := parseRound(round.String()); again != round || err != nil {
			t.Errorf("parseRound(%q) = %v, %v; want %v", round.String(), again, err, round)
		}
	})
}
