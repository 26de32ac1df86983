package ttl

import (
	"fmt"
	"reflect"
	"time"
)

// UnmarshalMapstructure reads a string as [Parse] does, or a map with the fields
// of the presets file. Viper and koanf call it, if the program is built with
// github.com/go-viper/mapstructure/v2 v2.5.0 or later.
func (p *Policy) UnmarshalMapstructure(value any) error {
	switch value := value.(type) {
	case nil:
		return nil
	case Policy: // a default
		*p = value
		return nil
	case *Policy: // koanf has called UnmarshalText already
		if value != nil {
			*p = *value
		}
		return nil
	default:
		return p.set(specOf(value))
	}
}

// UnmarshalTOML is [Policy.UnmarshalMapstructure] under the name that
// github.com/BurntSushi/toml calls.
func (p *Policy) UnmarshalTOML(value any) error { return p.UnmarshalMapstructure(value) }

// specOf turns what a configuration library has decoded back into text.
func specOf(value any) spec {
	table := reflect.ValueOf(value)
	if table.Kind() != reflect.Map {
		single := scalarOf(value)
		if single.nested {
			return spec{err: errList}
		}
		return spec{text: single.text}
	}
	s := spec{table: map[string]scalar{}}
	var hasZone, hasUTCTime bool
	for key, field := range table.Seq2() {
		name := fmt.Sprint(key.Interface())
		s.table[name] = scalarOf(field.Interface())
		if t, isTime := field.Interface().(time.Time); isTime && t.Location() == time.UTC {
			hasUTCTime = true
		}
		if fold(name) == fieldZone {
			hasZone = true
		}
	}
	// YAML reads a time with no offset as UTC, which would override the zone.
	if hasZone && hasUTCTime {
		s.err = fmt.Errorf("%s: the time was read as UTC, but a zone is given; put the time in quotes", fieldUntil)
	}
	return s
}

func scalarOf(value any) scalar {
	if t, ok := value.(time.Time); ok {
		return scalar{text: timeAsTyped(t)}
	}
	switch reflect.ValueOf(value).Kind() {
	case reflect.Invalid:
		return scalar{}
	case reflect.Map, reflect.Slice, reflect.Array:
		return scalar{nested: true}
	default:
		return scalar{text: fmt.Sprint(value)}
	}
}

// timeAsTyped drops the host's offset, which BurntSushi/toml gives to a time
// that was typed without one. It marks such a time by the name of its zone.
func timeAsTyped(t time.Time) string {
	switch t.Location().String() {
	case "time-local":
		return t.Format("15:04:05.999999999")
	case "date-local":
		return t.Format(time.DateOnly)
	case "datetime-local":
		return t.Format("2006-01-02T15:04:05.999999999")
	default:
		return t.Format(time.RFC3339Nano)
	}
}
