package aside

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/codec"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/report"
)

// typed is what Cache and Store share: the way from K and V to keys and bytes.
type typed[K comparable, V any] struct {
	report *report.Reporter
	space  entry.Space
	namer  entry.Namer[K]
	codec  Codec[V]
	plan   *codec.Plan

	builtInCodec bool
}

type sharedOptions[V any] struct {
	name, namespace string
	form            entry.Form
	codec           Codec[V]
	logger          *slog.Logger
	observer        Observer
}

func newTyped[K comparable, V any](b backend.Backend, o sharedOptions[V]) (t typed[K, V], err error) {
	if v := reflect.ValueOf(b); b == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return t, errors.New("the backend is nil")
	}
	if t.space, err = entry.NewSpace(o.namespace, o.name); err != nil {
		return t, err
	}
	if t.namer, err = entry.NewNamer[K](t.space, o.form); err != nil {
		return t, fmt.Errorf("the key type: %w", err)
	}
	if t.plan, err = codec.New(reflect.TypeFor[V](), o.form != entry.Secret); err != nil {
		return t, err
	}
	t.codec = o.codec
	switch o.codec.(type) {
	case nil:
		t.builtInCodec = true
		t.codec, err = codec.NewCBOR[V](t.plan)
	case *codec.JSON[V]:
		t.builtInCodec = true
		err = t.plan.CheckJSON()
	}
	if err != nil {
		return t, fmt.Errorf("the value type: %w", err)
	}
	t.report = report.New(o.name, o.logger, o.observer)
	return t, nil
}

func (t *typed[K, V]) encode(v V) ([]byte, error) {
	payload, err := t.codec.Marshal(v)
	if err != nil {
		err = fmt.Errorf("bestby: the value cannot be stored: %w", codec.Redact(err))
	}
	return payload, err
}

func (t *typed[K, V]) decode(payload []byte) (V, error) {
	v, err := t.codec.Unmarshal(payload)
	if err != nil {
		var zero V
		return zero, fmt.Errorf("%w: %w", ErrUnreadable, codec.Redact(err))
	}
	return v, nil
}

// serverKeys returns the keys that have a name, even if one has none.
func (t *typed[K, V]) serverKeys(typedKeys []K) (names []string, err error) {
	for _, key := range typedKeys {
		if name, failure := t.namer.Name(key); failure != nil {
			err = failure
		} else {
			names = append(names, name)
		}
	}
	return distinct(names), err
}

func tagKeys(tags []string, serverKey func(string) string) []string {
	names := make([]string, len(tags))
	for i, tag := range tags {
		names[i] = serverKey(tag)
	}
	return distinct(names)
}

func distinct(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
