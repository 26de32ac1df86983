package ttl

import (
	"strconv"
	"strings"
	"time"
)

// String returns p in the form that [Parse] reads, such as "5m" or
// "idle=30m, lifetime=12h". The zero Policy gives the empty string.
func (p Policy) String() string {
	var parts []string
	add := func(field, value string) { parts = append(parts, field+"="+value) }
	switch p.kind {
	case relative:
		parts = append(parts, formatDuration(p.lifetime))
	case sliding:
		add(fieldIdle, formatDuration(p.idle))
		add(fieldLifetime, formatDuration(p.lifetime))
	case instant:
		add(fieldUntil, p.until.Format(time.RFC3339Nano))
	case daily:
		add(fieldDaily, p.clock.String())
		if p.zone != nil {
			add(fieldZone, p.zone.String())
		}
	case forever:
		parts = append(parts, fieldForever)
	}
	if p.jitterSet {
		add(fieldJitter, formatFraction(p.jitter))
	}
	if p.refreshAhead != 0 {
		add(fieldRefresh, formatFraction(p.refreshAhead))
	}
	if p.staleIfError != 0 {
		add(fieldStale, formatDuration(p.staleIfError))
	}
	return strings.Join(parts, ", ")
}

// formatDuration is Duration.String with days, and without parts that are zero.
func formatDuration(d time.Duration) string {
	if d <= 0 {
		return d.String()
	}
	var text string
	for _, unit := range []struct {
		size   time.Duration
		symbol string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if d >= unit.size {
			text += strconv.FormatInt(int64(d/unit.size), 10) + unit.symbol
			d %= unit.size
		}
	}
	if d > 0 {
		text += d.String()
	}
	return text
}

// formatFraction prefers a percentage, where that reads back exactly.
func formatFraction(fraction float64) string {
	percent := strconv.FormatFloat(fraction*100, 'g', 6, 64)
	if back, err := strconv.ParseFloat(percent+"e-2", 64); err == nil && back == fraction {
		return percent + "%"
	}
	return strconv.FormatFloat(fraction, 'g', -1, 64)
}
