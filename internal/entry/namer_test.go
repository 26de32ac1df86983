package entry

import (
	"net/netip"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func nameOf[K comparable](t rapid.TB, namespace, name string, secret bool, key K) string {
	space, err := NewSpace(namespace, name)
	namer, errKey := NewNamer[K](space, map[bool]Form{false: Readable, true: Secret}[secret])
	serverKey, errName := namer.Name(key)
	if err != nil || errKey != nil || errName != nil {
		t.Fatal(err, errKey, errName)
	}
	return serverKey
}

// A Store's keys are hashes of these texts, so they must never change.
func TestKeysAreReadable(t *testing.T) {
	type dated struct {
		time.Time
		N int8
	}
	type private struct {
		a, b string
		id   [2]byte
		ok   bool
	}
	for got, want := range map[string]string{
		nameOf(t, "", "product", false, 42):                                 "bb:product:42",
		nameOf(t, "shop:prod", "a b", false, uint8(7)):                      "shop%3Aprod:a+b:7",
		nameOf(t, "", "n", false, netip.MustParseAddr("::1")):               "bb:n:::1",
		nameOf(t, "", "n", false, private{"a:b", `\`, [2]byte{1, 2}, true}): `bb:n:a\:b:\\:0102:true`,
		nameOf(t, "", "n", false, dated{N: -1}):                             `bb:n:0001-01-01T00\:00\:00Z:-1`,
		nameOf(t, "", "n", true, ""):                                        "bb:n:#s47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestDifferentKeysNeverCollideAndAllAreLegal(t *testing.T) {
	type pair struct{ A, B string }
	type place struct {
		namespace, name string
		secret          bool
		key             pair
	}
	legal, seen := regexp.MustCompile(`^[!-z|~]{1,250}$`), map[string]place{}
	part := rapid.SampledFrom([]string{"a", ":", "a:", ":a", `\`, `\:`, "#tag", "#s", "%3A", " ", "+", "{a}", "é"})
	long := rapid.OneOf(part, rapid.Just(""), rapid.Just(strings.Repeat("k", 240)))
	rapid.Check(t, func(t *rapid.T) {
		for range 100 {
			p := place{part.Draw(t, "namespace"), part.Draw(t, "name"), rapid.Bool().Draw(t, "secret"), pair{long.Draw(t, "a"), long.Draw(t, "b")}}
			key := nameOf(t, p.namespace, p.name, p.secret, p.key)
			if other, taken := seen[key]; taken && other != p || !legal.MatchString(key) {
				t.Fatalf("%+v and %+v give %q", p, other, key)
			}
			seen[key] = p
		}
	})
}

func TestTypesWithoutAStableTextAreRefused(t *testing.T) {
	type hidden struct{ at time.Time }
	wantRefused(t, new(int))
	wantRefused(t, 1.5)
	wantRefused[any](t, "text")
	wantRefused(t, new(time.Time))
	wantRefused(t, hidden{at: time.Time{}})
}

func wantRefused[K comparable](t *testing.T, _ K) {
	t.Helper()
	if _, err := NewNamer[K](Space{}, Readable); err == nil {
		t.Errorf("keys of type %v were accepted, want an error", reflect.TypeFor[K]())
	}
}
