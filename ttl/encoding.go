package ttl

import (
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"
)

var errList = errors.New("a lifetime or a set of fields is needed, not a list")

// MarshalText returns [Policy.String], so that a Policy is written to JSON and
// YAML as one string.
func (p Policy) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads what [Parse] reads. Empty text gives the zero Policy.
// A nil slice is an error: pelletier/go-toml v2.2 passes it for an inline table.
func (p *Policy) UnmarshalText(text []byte) error {
	if text == nil {
		return errTable
	}
	return p.set(spec{text: string(text)})
}

// UnmarshalJSON reads a string as [Parse] does, or an object with the fields of
// the presets file.
func (p *Policy) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return yaml.Unmarshal([]byte(asYAML(data)), p)
}

// asYAML rewrites what the YAML package would refuse in JSON or in a file typed by hand.
func asYAML(data []byte) string {
	return strings.NewReplacer(
		"\n\t", "\n  ", // a tab as indentation; presets are only one level deep
		"\u00a0", " ", // a no-break space, pasted from a web page
		`\\`, `\\`, // unchanged, so that the next rule does not take its second half
		`\/`, "/", // JSON's escaped slash, as in "Europe\/Paris"
	).Replace(string(data))
}

// UnmarshalYAML is [Policy.UnmarshalJSON] for YAML, with the signature that all
// the common YAML packages call.
func (p *Policy) UnmarshalYAML(unmarshal func(any) error) error { return p.set(specFrom(unmarshal)) }

func (p *Policy) set(s spec) error {
	if s.isEmpty() {
		*p = Policy{}
		return nil
	}
	parsed, err := s.applyTo(Policy{})
	if err == nil {
		*p = parsed
	}
	return prefixed(err)
}

// specFrom tries each form that YAML can have: one value, a list, a table.
func specFrom(unmarshal func(any) error) spec {
	var s spec
	if unmarshal(&s.text) == nil {
		return s
	}
	if unmarshal(new([]scalar)) == nil {
		return spec{err: errList}
	}
	s.err = unmarshal(&s.table)
	return s
}

// UnmarshalYAML keeps its error for later, when the preset's name is known.
func (s *spec) UnmarshalYAML(unmarshal func(any) error) error {
	*s = specFrom(unmarshal)
	return nil
}

// scalar is a field's value as it was typed, before YAML gives it a type.
type scalar struct {
	text   string
	nested bool // it is a list or a table, and has no text
}

func (s *scalar) UnmarshalYAML(unmarshal func(any) error) error {
	s.nested = unmarshal(&s.text) != nil
	return nil
}
