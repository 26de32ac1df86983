package aside_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// private is part of a value, so no log and no error may show it.
const private = "4111111111111111"

type (
	invoice struct {
		Card  string
		Lines []*invoiceLine
	}
	invoiceLine struct{ Invoice *invoice }

	parcel struct{ Extra any }
	opaque struct{ card string }

	// The methods of these types fail, and quote the value as strconv's errors do.
	unwritable struct{ card string }
	unparsable struct{ card string }

	// masked loses its content without an error.
	masked struct{ card string }

	wallet[T any] struct{ Card *T }
)

func (u unwritable) MarshalText() ([]byte, error) { return nil, errors.New("bad card " + u.card) }
func (*unwritable) UnmarshalText([]byte) error    { return nil }

func (u unparsable) MarshalText() ([]byte, error)   { return []byte(u.card), nil }
func (*unparsable) UnmarshalText(text []byte) error { return fmt.Errorf("bad card %s", text) }

func (masked) MarshalText() ([]byte, error) { return []byte("****"), nil }

func (m *masked) UnmarshalText(text []byte) error {
	m.card = string(text)
	return nil
}

func wantPrivate(t *testing.T, log *testserver.Log, err error) {
	t.Helper()
	equal(t, "times that the log shows the value", log.Count(private), 0)
	if strings.Contains(fmt.Sprintf("%+v", err), private) {
		t.Errorf("got the error %v, want one without the value", err)
	}
}

// wantNeverStored checks what becomes of a value that would not come back whole.
// Each call of build makes that value anew, and path leads to its bad field.
func wantNeverStored[V any](t *testing.T, codec aside.Codec[*V], path string, build func() *V) {
	for _, method := range []string{"Get", "Load"} {
		t.Run(method+" returns it uncached", func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) { wantUncached(t, s, method, codec, path, build) })
		})
	}
	t.Run("a Store keeps the old value", func(t *testing.T) {
		inBubble(t, func(t *testing.T, s *site) {
			var log testserver.Log
			st := newStore(t, s, aside.StoreOptions[string, *V]{Codec: codec, Logger: log.Logger()})
			check(t, st.Set(t.Context(), "k", new(V)))
			for _, err := range []error{
				st.Set(t.Context(), "k", build()),
				st.Add(t.Context(), "new", build()),
				st.Replace(t.Context(), "k", build()),
				errOf(st.Update(t.Context(), "k", func(*V) (*V, error) { return build(), nil })),
			} {
				says(t, err, path)
				wantPrivate(t, &log, err)
			}
			got, err := st.Get(t.Context(), "k")
			check(t, err)
			wantSame(t, "the old value", got, new(V))
			is(t, errOf(st.Get(t.Context(), "new")), aside.ErrNotFound)
		})
	})
}

func wantUncached[V any](t *testing.T, s *site, method string, codec aside.Codec[*V], path string, build func() *V) {
	var (
		log    testserver.Log
		loads  atomic.Int64
		loaded = make(chan *V, 100)
	)
	o := aside.CacheOptions[string, *V]{Codec: codec, Logger: log.Logger()}
	o.Loader = func(context.Context, string) (*V, error) {
		loads.Add(1)
		time.Sleep(10 * time.Millisecond) // so that the callers overlap
		v := build()
		loaded <- v
		return v, nil
	}
	c := newCache(t, s, o)

	got, errs := make([]*V, 8), make([]error, 8)
	together(len(got), func(i int) {
		if method == "Get" {
			got[i], errs[i] = c.Get(t.Context(), "k", o.Loader)
		} else {
			got[i], errs[i] = c.Load(t.Context(), "k")
		}
	})
	check(t, errors.Join(errs...))

	unclaimed := map[*V]bool{}
	for len(loaded) > 0 {
		unclaimed[<-loaded] = true
	}
	for i, v := range got {
		if !unclaimed[v] {
			t.Errorf("caller %d got %p, want a value from the loader that no other caller has", i, v)
		}
		delete(unclaimed, v)
	}
	is(t, errOf(c.Peek(t.Context(), "k")), aside.ErrMiss)
	equal(t, "Stats.Unstorable", c.Stats().Unstorable, loads.Load())
	if log.Count(path) == 0 {
		t.Errorf("got the log %q, want one with %q", log.String(), path)
	}
	wantPrivate(t, &log, nil)
}

func cyclicInvoice() *invoice {
	v := &invoice{Card: private}
	v.Lines = []*invoiceLine{{v}, {v}}
	return v
}

func TestAnInvoiceWhoseLinesPointBackAtItIsNeverStored(t *testing.T) {
	wantNeverStored(t, nil, "Lines", cyclicInvoice)
}

func TestHiddenStateInsideAnAnyIsNeverStored(t *testing.T) {
	wantNeverStored(t, nil, "Extra", func() *parcel { return &parcel{map[string]any{private: opaque{private}}} })
}

func TestAValueWhoseOwnMethodsFailOrLoseItIsNeverStored(t *testing.T) {
	t.Run("default", func(t *testing.T) {
		wantNeverStored(t, nil, "Card", func() *wallet[unwritable] { return &wallet[unwritable]{&unwritable{private}} })
		wantNeverStored(t, nil, "Card", func() *wallet[unparsable] { return &wallet[unparsable]{&unparsable{private}} })
		wantNeverStored(t, nil, "Card", func() *wallet[masked] { return &wallet[masked]{&masked{private}} })
	})
	t.Run("JSON", func(t *testing.T) {
		wantJSONNeverStores(t, "Card", func() *wallet[unwritable] { return &wallet[unwritable]{&unwritable{private}} })
		wantJSONNeverStores(t, "Card", func() *wallet[unparsable] { return &wallet[unparsable]{&unparsable{private}} })
		wantJSONNeverStores(t, "Card", func() *wallet[masked] { return &wallet[masked]{&masked{private}} })
	})
}

func wantJSONNeverStores[V any](t *testing.T, path string, build func() *V) {
	wantNeverStored(t, aside.JSON[*V](), path, build)
}

func TestTheJSONCodecNeverStoresWhatItWouldDamage(t *testing.T) {
	type labelled struct {
		Labels map[string]int `json:",omitempty"`
	}
	wantJSONNeverStores(t, "Extra", func() *parcel { return &parcel{int64(4111111111111111)} })
	wantJSONNeverStores(t, "Card", func() *invoice { return &invoice{Card: private + "\xff"} })
	wantJSONNeverStores(t, "Labels", func() *labelled { return &labelled{map[string]int{}} })
	wantJSONNeverStores(t, "Extra[]", func() *parcel { return &parcel{map[string]any{private: math.NaN()}} })
	wantJSONNeverStores(t, "Lines", cyclicInvoice)
}

// wantUnreadableInPrivate stores a value, and reads it as a type that it does not fit.
func wantUnreadableInPrivate[Old, New any](t *testing.T, old Old) {
	for name, useJSON := range map[string]bool{"default": false, "JSON": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, s *site) {
				var log testserver.Log
				before, after := aside.StoreOptions[string, Old]{}, aside.StoreOptions[string, New]{Logger: log.Logger()}
				if useJSON {
					before.Codec, after.Codec = aside.JSON[Old](), aside.JSON[New]()
				}
				check(t, newStore(t, s, before).Set(t.Context(), "k", old))
				err := errOf(newStore(t, s, after).Get(t.Context(), "k"))
				is(t, err, aside.ErrUnreadable)
				wantPrivate(t, &log, err)
			})
		})
	}
}

func TestAnUnreadableEntryDoesNotShowItsValue(t *testing.T) {
	wantUnreadableInPrivate[int64, int8](t, 4111111111111111)
	wantUnreadableInPrivate[string, time.Time](t, private)
	wantUnreadableInPrivate[string, unparsable](t, private)
	wantUnreadableInPrivate[map[string]string, map[string]int](t, map[string]string{private: private})
}
