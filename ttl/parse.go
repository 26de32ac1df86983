package ttl

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Parse reads a policy from one string, such as an environment variable: a
// lifetime ("5m"), "forever" or the name of a built-in preset, and then or
// instead the fields of the presets file, as in "hot, jitter=20%" and
// "idle=30m, lifetime=12h".
func Parse(text string) (Policy, error) {
	p, err := spec{text: text}.applyTo(Policy{})
	return p, prefixed(err)
}

// spec is a policy as it was written, before any of it is checked. It has at most one
// of text and table.
type spec struct {
	text  string
	table map[string]scalar
	err   error // why it is neither
}

func (s spec) isEmpty() bool { return s.text == "" && s.table == nil && s.err == nil }

// applyTo returns base with the parts that s gives replaced. If s starts with the name
// of a preset, that preset takes the place of base.
func (s spec) applyTo(base Policy) (Policy, error) {
	if s.err != nil {
		return Policy{}, s.err
	}
	given := fields{}
	if err := given.addTable(s.table); err != nil {
		return Policy{}, err
	}
	for i, part := range strings.FieldsFunc(s.text, func(r rune) bool { return r == ',' || r == ';' }) {
		if preset, isPreset := builtIn()[fold(part)]; isPreset && i == 0 {
			base = preset
			continue
		}
		if err := given.addPart(part, s.text); err != nil {
			return Policy{}, err
		}
	}
	p, err := given.applyTo(base)
	if err != nil {
		return Policy{}, err
	}
	if err := p.check(); err != nil {
		return Policy{}, err
	}
	return p, nil
}

func (f fields) addTable(table map[string]scalar) error {
	for _, name := range slices.Sorted(maps.Keys(table)) {
		if table[name].nested {
			return fmt.Errorf("%q: one value is needed, not a list or a mapping", name)
		}
		if err := f.add(name, table[name].text); err != nil {
			return err
		}
	}
	return nil
}

// addPart adds what stands between two commas of text: "name=value", "forever" or a
// lifetime.
func (f fields) addPart(part, text string) error {
	name, value, isNamed := strings.Cut(part, "=")
	switch {
	case strings.TrimSpace(part) == "":
		return nil
	case isNamed:
		return f.add(name, value)
	case fold(part) == fieldForever:
		return f.add(fieldForever, "true")
	case !strings.ContainsAny(part, "0123456789"):
		return fmt.Errorf("%.80q is not a duration such as 90s, 1h30m or 2d, nor forever, nor a leading preset (%s)",
			strings.TrimSpace(part), strings.Join(Presets{}.Names(), ", "))
	case f.has(fieldLifetime): // as in "1,5h"
		return fmt.Errorf("%.80q: a comma starts a new field; write a duration as 1.5h or 1h30m", text)
	default:
		return f.add(fieldLifetime, part)
	}
}

// fold makes names equal that differ only in case and separators.
func fold(name string) string {
	return strings.ToLower(strings.Join(strings.FieldsFunc(name, func(r rune) bool {
		return strings.ContainsRune("_- \t\r\n\u00a0", r)
	}), ""))
}
