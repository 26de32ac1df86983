package aside_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/codec"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"pgregory.net/rapid"
)

// anyValue draws a type, and then a value of it. Its examples depend only on a seed.
var anyValue = rapid.Custom(func(t *rapid.T) reflect.Value { return drawValue(t, drawType(t, upTo(t, 3)), 4) })

// wantShare keeps a property from holding because nothing was ever stored.
func wantShare(t *testing.T, whole, tried, percent int) {
	t.Helper()
	t.Logf("%d of %d values came back", whole, tried)
	if whole*100 < tried*percent {
		t.Errorf("got %d of %d values back, want at least %d%%", whole, tried, percent)
	}
}

// Only the codec's own entry point takes a type that is made at run time.
func TestAnyTypeIsRefusedOrItsValueIsNotStoredOrComesBackEqual(t *testing.T) {
	t.Parallel()
	const seeds = 2000
	whole := 0
	for seed := range seeds {
		v := anyValue.Example(seed)
		plan, err := codec.New(v.Type(), seed%2 == 0)
		check(t, err)
		if plan.Check() != nil {
			continue
		}
		data, err := plan.Marshal(v.Addr().Interface())
		if err != nil {
			wantPrivate(t, &testserver.Log{}, err)
			continue
		}
		got, want := reflect.New(v.Type()).Interface(), anyValue.Example(seed).Addr().Interface()
		if err := plan.Unmarshal(data, got); err != nil {
			t.Errorf("seed %d: a %v was stored, and gave the error %v", seed, v.Type(), err)
		} else if d := (comparison{}).of(got, want); d != "" {
			t.Errorf("seed %d: in a %v: %s", seed, v.Type(), d)
		}
		whole++
	}
	wantShare(t, whole, seeds, 50)
}

func TestAnyValueInAnAnyIsNotStoredOrComesBackEqual(t *testing.T) {
	for name, c := range map[string]struct {
		codec   aside.Codec[any]
		percent int
	}{
		"default": {percent: 15},
		"JSON":    {codec: aside.JSON[any](), percent: 2},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				st := newStore(t, s, aside.StoreOptions[int, any]{Codec: c.codec})
				const seeds = 1000
				whole := 0
				for seed := range seeds {
					refusal := st.Set(t.Context(), seed, anyValue.Example(seed).Interface())
					got, err := st.Get(t.Context(), seed)
					if refusal != nil {
						is(t, err, aside.ErrNotFound)
						wantPrivate(t, &testserver.Log{}, refusal)
						continue
					}
					want := anyValue.Example(seed).Interface()
					if d := (comparison{}).of(&got, &want); d != "" || err != nil {
						t.Errorf("seed %d: in a %T: %s (error: %v)", seed, want, d, err)
					}
					whole++
				}
				wantShare(t, whole, seeds, c.percent)
			})
		})
	}
}

func FuzzDecodingAnyBytesAsAnyTypeNeverPanics(f *testing.F) {
	planOf := func(t testing.TB, seed uint8) (*codec.Plan, reflect.Value) {
		v := anyValue.Example(int(seed))
		plan, err := codec.New(v.Type(), false)
		if err != nil {
			t.Fatal(err)
		}
		return plan, v
	}
	for seed := range uint8(100) {
		plan, v := planOf(f, seed)
		if plan.Check() != nil {
			continue
		}
		if data, err := plan.Marshal(v.Addr().Interface()); err == nil {
			f.Add(seed, data)
			f.Add(seed+1, data)
			f.Add(seed, data[1:]) // without its marker, it is read as version 0.1's
		}
	}
	f.Fuzz(func(t *testing.T, seed uint8, data []byte) {
		plan, v := planOf(t, seed)
		if plan.Check() != nil {
			return
		}
		// The codec turns a panic into an error, which must not hide one of its own.
		err := plan.Unmarshal(data, reflect.New(v.Type()).Interface())
		if err != nil && strings.Contains(err.Error(), "panic") {
			t.Errorf("decoding %x as a %v: %v", data, v.Type(), err)
		}
	})
}
