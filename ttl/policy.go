// Package ttl says how long cached and stored values live.
//
// A [Policy] is a lifetime ([For], [Sliding]), a deadline ([Until], [Unix],
// [Daily]) or [Forever]. [Session], [Captcha], [Config] and [Hot] are presets
// for common data, and [Load] overrides and extends them from a file. A Policy
// can also be a field of a YAML, JSON, TOML, viper or koanf configuration, or
// be read from one string with [Parse].
package ttl

import "time"

const (
	defaultJitter = 0.1
	presetRefresh = 0.1
)

type kind uint8

const (
	unset    kind = iota
	relative      // For
	sliding       // Sliding
	instant       // Until, Unix
	daily         // Daily
	forever       // Forever
)

// Policy says when a value expires. It is an immutable value, and the zero
// Policy is invalid. Constructors never fail: [Policy.Validate] reports
// mistakes, and package aside calls it.
//
// Policies are comparable; daily ones are equal only if they share a
// *time.Location.
type Policy struct {
	// These two make a decoder fail where it would skip a table; see guard.go.
	tomlGuard
	//nolint:unused,revive,staticcheck // only mapstructure reads this field and its struct tags
	tableNeedsMapstructureV2_5OrWriteOneString `mapstructure:",squash" koanf:",squash" json:",squash" yaml:",squash" toml:",squash"`

	kind      kind
	jitterSet bool // tells a jitter of 0 from the default

	lifetime time.Duration  // relative, sliding
	idle     time.Duration  // sliding
	until    time.Time      // instant; in UTC, so that == compares instants
	clock    timeOfDay      // daily
	zone     *time.Location // daily

	jitter       float64
	refreshAhead float64
	staleIfError time.Duration
}

// For expires a value d after it was loaded or set. NewCache, NewStore and Expire
// refuse a d under a millisecond: For(3600) is a forgotten time.Second.
func For(d time.Duration) Policy { return Policy{kind: relative, lifetime: d} }

// Sliding expires a value once it has gone unused for idle, and at the latest
// when limit has passed since it was set. It is for a Store.
func Sliding(idle, limit time.Duration) Policy {
	return Policy{kind: sliding, idle: idle, lifetime: limit}
}

// Until expires a value at t. A past t is valid: nothing is kept.
func Until(t time.Time) Policy { return Policy{kind: instant, until: t.UTC()} }

// Unix expires a value at a Unix time in seconds. A number so large that it
// must be milliseconds is invalid.
func Unix(seconds int64) Policy {
	// Clamping keeps time.Unix from overflowing; both bounds are invalid.
	return Until(time.Unix(max(minUnix, min(seconds, maxUnix+1)), 0))
}

// Daily expires a value the next time that clocks in loc show the given time.
// If they skip it, the value expires as they jump; if they show it twice, both
// times count. For the end of the day, use 0, 0, 0.
func Daily(hour, minute, second int, loc *time.Location) Policy {
	return Policy{kind: daily, clock: timeOfDay{hour, minute, second}, zone: loc}
}

// Forever keeps a value until it is deleted or the server evicts it.
func Forever() Policy { return Policy{kind: forever} }

// Session is 30 minutes idle, and 12 hours at most.
func Session() Policy { return Sliding(30*time.Minute, 12*time.Hour) }

// Captcha is 5 minutes.
func Captcha() Policy { return For(5 * time.Minute) }

// Config is 1 hour, refreshed ahead in its last tenth.
func Config() Policy { return For(time.Hour).WithRefreshAhead(presetRefresh) }

// Hot is 10 minutes, refreshed ahead in its last tenth.
func Hot() Policy { return For(10 * time.Minute).WithRefreshAhead(presetRefresh) }

// WithJitter makes a Cache shorten each lifetime by a random part of it, up to
// fraction, so that keys filled together do not expire together. The default
// is 0.1, and 0 turns it off. Only a [For] policy can have jitter.
func (p Policy) WithJitter(fraction float64) Policy {
	p.jitter, p.jitterSet = fraction, true
	return p
}

// WithRefreshAhead makes a Cache reload a value when it is read in this last
// fraction of its lifetime; 0 turns that off. Load reloads in the background, and
// Get during the call. Only a [For] policy can have it, since a reload does not
// move a fixed deadline.
func (p Policy) WithRefreshAhead(fraction float64) Policy {
	p.refreshAhead = fraction
	return p
}

// WithStaleIfError lets a Cache serve a value for up to d past its deadline
// while its loader fails; 0 turns that off.
func (p Policy) WithStaleIfError(d time.Duration) Policy {
	p.staleIfError = d
	return p
}

// Deadline returns when a value set at now expires if it is never renewed,
// without jitter. It is the zero Time for [Forever]. An invalid policy is never
// permanent: where it has no deadline, the result is now.
func (p Policy) Deadline(now time.Time) time.Time {
	switch {
	case p.kind == relative:
		return now.Add(p.lifetime)
	case p.kind == sliding:
		return now.Add(p.idle)
	case p.kind == instant && !p.until.IsZero():
		return p.until
	case p.kind == daily && p.zone != nil && p.clock.valid():
		return p.clock.next(now.In(p.zone))
	case p.kind == forever:
		return time.Time{}
	default:
		return now
	}
}

// Limit returns the time past which no renewal keeps a value set at now. It
// differs from [Policy.Deadline] only for a [Sliding] policy.
func (p Policy) Limit(now time.Time) time.Time {
	if p.kind == sliding {
		return now.Add(p.lifetime)
	}
	return p.Deadline(now)
}

// IsZero reports whether p is the zero Policy.
func (p Policy) IsZero() bool { return p == Policy{} }

// Idle returns the idle time of a [Sliding] policy, and 0 for any other.
func (p Policy) Idle() time.Duration { return p.idle }

// Jitter returns the largest fraction by which a Cache shortens a lifetime.
// It is 0 for all but a [For] policy.
func (p Policy) Jitter() float64 {
	switch {
	case p.kind != relative:
		return 0
	case p.jitterSet:
		return p.jitter
	default:
		return defaultJitter
	}
}

// HasJitter reports whether jitter was asked for with [Policy.WithJitter],
// as opposed to being the default or turned off.
func (p Policy) HasJitter() bool { return p.jitter > 0 }

// RefreshAhead returns the fraction set by [Policy.WithRefreshAhead].
func (p Policy) RefreshAhead() float64 { return p.refreshAhead }

// StaleIfError returns the duration set by [Policy.WithStaleIfError].
func (p Policy) StaleIfError() time.Duration { return p.staleIfError }
