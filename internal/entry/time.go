package entry

import (
	"math"
	"time"
)

// Millis is a Unix time or a duration, in milliseconds.
type Millis int64

// Forever is the deadline of what never expires.
const Forever Millis = math.MaxInt64

// Now is the reader's clock.
func Now() Millis { return Millis(time.Now().UnixMilli()) }

// At rounds a deadline down. The zero Time is Forever.
func At(t time.Time) Millis {
	if t.IsZero() {
		return Forever
	}
	return Millis(t.UnixMilli())
}

// Span rounds a duration up.
func Span(d time.Duration) Millis {
	return Millis(d.Milliseconds() + min(1, int64(d%time.Millisecond)))
}

// Time undoes [At].
func (m Millis) Time() time.Time {
	if m == Forever {
		return time.Time{}
	}
	return time.UnixMilli(int64(m))
}

// Duration undoes [Span], up to a century.
func (m Millis) Duration() time.Duration {
	const century = 100 * 365 * 24 * 3600 * 1000
	return time.Duration(max(-century, min(m, century))) * time.Millisecond
}

// Plus adds a duration, and stops at Forever.
func (m Millis) Plus(d Millis) Millis { return min(m, Forever-d) + d }

// Micros is a Unix time in microseconds, for events that may be close together.
type Micros int64

// NowMicros is [Now] in microseconds.
func NowMicros() Micros { return Micros(time.Now().UnixMicro()) }

// Time is m as a time.Time.
func (m Micros) Time() time.Time { return time.UnixMicro(int64(m)) }
