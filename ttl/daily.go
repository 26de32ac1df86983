package ttl

import (
	"fmt"
	"time"
)

const day = 24 * time.Hour

type timeOfDay struct{ hour, minute, second int }

func (c timeOfDay) valid() bool {
	return 0 <= c.hour && c.hour < 24 && 0 <= c.minute && c.minute < 60 && 0 <= c.second && c.second < 60
}

func (c timeOfDay) String() string {
	return fmt.Sprintf("%02d:%02d:%02d", c.hour, c.minute, c.second)
}

// next returns the first instant after now at which clocks in now's zone show
// c or jump over it. It steps from one change of offset to the next, because
// time.Date leaves open what a skipped or repeated time means.
func (c timeOfDay) next(now time.Time) time.Time {
	from := now.Round(0).Add(time.Nanosecond)
	for {
		wall := wallClock(from)
		target := time.Date(wall.Year(), wall.Month(), wall.Day(), c.hour, c.minute, c.second, 0, time.UTC)
		if target.Before(wall) {
			target = target.Add(day)
		}
		due := from.Add(target.Sub(wall))

		// ZoneBounds gives no future change if the offset never changes again, and
		// also on the last day of a leap year, where it counts a day short.
		_, change := from.ZoneBounds()
		if !change.After(from) || due.Before(change) {
			return due
		}
		if !wallClock(change).Before(target) { // the clocks jump to c, or over it
			return change
		}
		from = change
	}
}

// wallClock returns what clocks show at t, labelled UTC so that it can be
// compared across a change of offset.
func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}
