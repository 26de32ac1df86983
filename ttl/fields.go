package ttl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The names of a policy's parts, in files, strings and errors.
const (
	fieldLifetime = "lifetime"
	fieldIdle     = "idle"
	fieldUntil    = "until"
	fieldDaily    = "daily"
	fieldZone     = "zone"
	fieldForever  = "forever"
	fieldJitter   = "jitter"
	fieldRefresh  = "refresh_ahead"
	fieldStale    = "stale_if_error"
)

// fields has the text of each field that was given, under one of the names above.
type fields map[string]string

func (f fields) has(name string) bool { return f[name] != "" }

// add accepts a name in any case and with any separators.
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
	case f.has(name):
		return fmt.Errorf("%s: it is given twice", name)
	case value == "":
		return fmt.Errorf("%s: the value is missing", name)
	}
	f[name] = value
	return nil
}

// applyTo returns base with the given fields replaced. The result is not yet checked.
func (f fields) applyTo(base Policy) (Policy, error) {
	p, err := f.expiry(base)
	if err != nil {
		return Policy{}, err
	}
	if f.has(fieldJitter) {
		p.jitterSet = true
	}
	err = cmp.Or(
		read(f, fieldJitter, &p.jitter, parseFraction),
		read(f, fieldRefresh, &p.refreshAhead, parseFraction),
		read(f, fieldStale, &p.staleIfError, parseDuration),
	)
	return p, err
}

// expiry applies the fields that say when a value expires. A deadline, an idle time or
// forever makes a new policy, without the jitter, refresh and stale time of base.
func (f fields) expiry(base Policy) (Policy, error) {
	var permanent bool
	var zone *time.Location
	if err := cmp.Or(read(f, fieldForever, &permanent, parseBool), read(f, fieldZone, &zone, parseZone)); err != nil {
		return base, err
	}
	if !permanent {
		delete(f, fieldForever) // "forever: false" conflicts with nothing
	}
	given := slices.DeleteFunc([]string{fieldIdle, fieldLifetime, fieldUntil, fieldDaily, fieldForever},
		func(name string) bool { return !f.has(name) })
	isSliding := slices.Equal(given, []string{fieldIdle, fieldLifetime})
	if len(given) > 1 && !isSliding {
		return base, fmt.Errorf("%s: they cannot be given together", strings.Join(given, " and "))
	}

	var p Policy
	var err error
	switch {
	case f.has(fieldDaily):
		p = Policy{kind: daily, zone: zone}
		err = read(f, fieldDaily, &p.clock, parseTimeOfDay)
	case f.has(fieldUntil):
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

// lifetime applies the fields lifetime and idle to p.
func (f fields) lifetime(p Policy) (Policy, error) {
	if err := cmp.Or(read(f, fieldLifetime, &p.lifetime, parseDuration), read(f, fieldIdle, &p.idle, parseDuration)); err != nil {
		return p, err
	}
	switch {
	case f.has(fieldIdle) && !f.has(fieldLifetime) && p.kind == unset:
		return p, errors.New("idle: it needs a lifetime too, which is the most that use can extend it to")
	case f.has(fieldIdle):
		return Sliding(p.idle, p.lifetime), nil
	case p.kind == sliding:
		p.idle = min(p.idle, p.lifetime) // the idle time is the preset's, so it gives way to a shorter lifetime
	case f.has(fieldLifetime):
		p.kind = relative
	}
	return p, nil
}

// read parses a field into target, if it is given.
func read[T any](f fields, name string, target *T, parse func(string) (T, error)) error {
	if !f.has(name) {
		return nil
	}
	value, err := parse(f[name])
	if err != nil {
		return fmt.Errorf("%s: %.80q %w", name, f[name], err)
	}
	*target = value
	return nil
}
