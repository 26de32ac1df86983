package ttl

import (
	"errors"
	"fmt"
)

// A deadline lies after the zero Time and within the year 9999. Any time since
// 1978, counted in milliseconds, is beyond that.
const (
	minUnix = -62135596800
	maxUnix = 253402300799
)

// Validate reports what is wrong with p: it is the zero Policy, a duration or
// fraction is out of range, or an option cannot apply to its kind.
func (p Policy) Validate() error { return prefixed(p.check()) }

func prefixed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ttl: %w", err)
}

func (p Policy) check() error {
	if err := p.checkExpiry(); err != nil {
		return err
	}
	if err := p.checkFraction(fieldJitter, p.jitter); err != nil {
		return err
	}
	if err := p.checkFraction(fieldRefresh, p.refreshAhead); err != nil {
		return err
	}
	switch {
	case p.staleIfError < 0:
		return fmt.Errorf("%s: %v is negative", fieldStale, p.staleIfError)
	case p.staleIfError > 0 && p.kind == forever:
		return fmt.Errorf("%s: a value that is kept forever never goes stale", fieldStale)
	case p.staleIfError > 0 && p.kind == sliding:
		return fmt.Errorf("%s: a sliding lifetime is for a Store, which serves nothing stale", fieldStale)
	}
	return nil
}

func (p Policy) checkExpiry() error {
	switch p.kind {
	case unset:
		return errors.New("no expiry is set: give a lifetime, a deadline or forever")
	case relative, sliding:
		return p.checkLifetime()
	case instant:
		if p.until.Unix() > maxUnix {
			return fmt.Errorf("%s: the deadline is past the year 9999: this looks like milliseconds, and Unix seconds are needed", fieldUntil)
		}
		if p.until.Unix() <= minUnix {
			return fmt.Errorf("%s: the deadline is the zero time or earlier; for no expiry, use forever", fieldUntil)
		}
	case daily:
		if !p.clock.valid() {
			return fmt.Errorf("%s: %v is not a time of day from 00:00:00 to 23:59:59", fieldDaily, p.clock)
		}
		if p.zone == nil {
			return fmt.Errorf("%s: a zone is needed, such as Europe/Paris or UTC, or hosts in different zones would disagree", fieldDaily)
		}
	}
	return nil
}

func (p Policy) checkLifetime() error {
	switch {
	case p.lifetime <= 0:
		return fmt.Errorf("%s: %v is not positive; for no expiry, use forever", fieldLifetime, p.lifetime)
	case p.kind == sliding && p.idle <= 0:
		return fmt.Errorf("%s: %v is not positive; for no expiry, use forever", fieldIdle, p.idle)
	case p.idle > p.lifetime:
		return fmt.Errorf("%s: %s is longer than the maximum lifetime, %s", fieldIdle, formatDuration(p.idle), formatDuration(p.lifetime))
	}
	return nil
}

func (p Policy) checkFraction(field string, fraction float64) error {
	switch {
	case fraction == 0:
		return nil
	case !(fraction > 0 && fraction < 1): // NaN fails both
		return fmt.Errorf("%s: %v is out of range: it must be at least 0 and below 1, such as 0.2 or 20%%", field, fraction)
	case p.kind != relative:
		return fmt.Errorf("%s: it needs a plain lifetime, and cannot apply to a sliding one, a fixed deadline or forever", field)
	}
	return nil
}
