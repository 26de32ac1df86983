package ttl

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Parse reads a policy from one string, such as an environment variable: a
// lifetime ("5m"), "forever" or the name of a built-in preset, and then or
// instead the fields of the presets file, as in "hot, jitter=20%" and
// "idle=30m, lifetime=12h".
func Parse(text string) (Policy, error) {
	p, err := spec{text: text}.over(Policy{})
	return p, prefixed(err)
}

// spec is a policy as it was written: one string, or a set of fields.
type spec struct {
	text   string
	fields map[string]scalar
	err    error
}

// over returns base with the parts that s gives replaced.
func (s spec) over(base Policy) (Policy, error) {
	if s.err != nil {
		return Policy{}, s.err
	}
	given := fields{}
	for _, name := range slices.Sorted(maps.Keys(s.fields)) {
		if s.fields[name].nested {
			return Policy{}, fmt.Errorf("%q: one value is needed, not a list or a mapping", name)
		}
		if err := given.add(name, s.fields[name].text); err != nil {
			return Policy{}, err
		}
	}
	for i, part := range strings.FieldsFunc(s.text, func(r rune) bool { return r == ',' || r == ';' }) {
		name, value, named := strings.Cut(part, "=")
		switch preset, isPreset := builtIn()[fold(part)]; {
		case strings.TrimSpace(part) == "":
			continue
		case isPreset && i == 0:
			base = preset
			continue
		case named:
		case fold(part) == fieldForever:
			name, value = fieldLifetime, fieldForever
		case !strings.ContainsAny(part, "0123456789"):
			return Policy{}, fmt.Errorf("%.80q is not a duration such as 90s, 1h30m or 2d, nor forever, nor a leading preset (%s)",
				strings.TrimSpace(part), strings.Join(Presets{}.Names(), ", "))
		case given[fieldLifetime] != "":
			return Policy{}, fmt.Errorf("%.80q: a comma starts a new field; write a duration as 1.5h or 1h30m", s.text)
		default:
			name, value = fieldLifetime, part
		}
		if err := given.add(name, value); err != nil {
			return Policy{}, err
		}
	}
	p, err := given.over(base)
	if err = cmp.Or(err, p.check()); err != nil {
		return Policy{}, err
	}
	return p, nil
}

// fold makes names equal that differ only in case and separators.
func fold(name string) string {
	return strings.ToLower(strings.Join(strings.FieldsFunc(name, func(r rune) bool {
		return strings.ContainsRune("_- \t\r\n\u00a0", r)
	}), ""))
}

// fields holds the text of each field under its proper name.
type fields map[string]string

func (f fields) add(name, value string) error {
	known := []string{fieldLifetime, fieldIdle, fieldUntil, fieldDaily, fieldZone, fieldForever, fieldJitter, fieldRefresh, fieldStale}
	i := slices.IndexFunc(known, func(field string) bool { return fold(field) == fold(name) })
	if i < 0 {
		return fmt.Errorf("%q is not a field; the fields are %s", strings.TrimSpace(name), strings.Join(known, ", "))
	}
	name, value = known[i], strings.Join(strings.Fields(value), " ")
	if name == fieldLifetime && fold(value) == fieldForever {
		name, value = fieldForever, "true"
	}
	switch {
	case f[name] != "":
		return fmt.Errorf("%s: it is given twice", name)
	case value == "":
		return fmt.Errorf("%s: the value is missing", name)
	}
	f[name] = value
	return nil
}

func (f fields) over(base Policy) (Policy, error) {
	p, err := f.expiry(base)
	p.jitterSet = p.jitterSet || f[fieldJitter] != ""
	return p, cmp.Or(err,
		read(f, fieldJitter, &p.jitter, parseFraction),
		read(f, fieldRefresh, &p.refreshAhead, parseFraction),
		read(f, fieldStale, &p.staleIfError, parseDuration))
}

// expiry keeps of base only what suits the kind of expiry that f gives.
func (f fields) expiry(base Policy) (Policy, error) {
	var permanent bool
	var zone *time.Location
	if err := cmp.Or(read(f, fieldForever, &permanent, parseBool), read(f, fieldZone, &zone, parseZone)); err != nil {
		return base, err
	}
	if !permanent {
		delete(f, fieldForever)
	}
	given := slices.DeleteFunc([]string{fieldIdle, fieldLifetime, fieldUntil, fieldDaily, fieldForever},
		func(name string) bool { return f[name] == "" })
	if len(given) > 1 && !slices.Equal(given, []string{fieldIdle, fieldLifetime}) {
		return base, fmt.Errorf("%s: they cannot be given together", strings.Join(given, " and "))
	}

	var p Policy
	var err error
	switch {
	case f[fieldDaily] != "":
		p = Policy{kind: daily, zone: zone}
		err = read(f, fieldDaily, &p.clock, parseTimeOfDay)
	case f[fieldUntil] != "":
		err = read(f, fieldUntil, &p, func(text string) (Policy, error) { return parseUntil(text, zone) })
	case zone != nil:
		err = fmt.Errorf("%s: it applies only to %s and %s", fieldZone, fieldDaily, fieldUntil)
	case permanent:
		p = Forever()
	default:
		p, err = f.lifetime(base)
	}
	return p, err
}

func (f fields) lifetime(p Policy) (Policy, error) {
	if err := cmp.Or(read(f, fieldLifetime, &p.lifetime, parseDuration), read(f, fieldIdle, &p.idle, parseDuration)); err != nil {
		return p, err
	}
	switch {
	case f[fieldIdle] != "" && f[fieldLifetime] == "" && p.kind == unset:
		return p, errors.New("idle: it needs a lifetime too, which is the most that use can extend it to")
	case f[fieldIdle] != "":
		return Sliding(p.idle, p.lifetime), nil
	case p.kind == sliding:
		p.idle = min(p.idle, p.lifetime) // an inherited idle time is no mistake
	case f[fieldLifetime] != "":
		p.kind = relative
	}
	return p, nil
}

// read parses a field into target, if it is given.
func read[T any](f fields, name string, target *T, parse func(string) (T, error)) error {
	if f[name] == "" {
		return nil
	}
	value, err := parse(f[name])
	if err != nil {
		return fmt.Errorf("%s: %.80q %w", name, f[name], err)
	}
	*target = value
	return nil
}
