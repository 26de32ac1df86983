package ttl

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The caller puts the field and its text before each error in this file, as in:
// lifetime: "-5m" is negative.

var (
	durationPart = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+) ?(\pL*) ?`)
	decimal      = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
)

func parseDuration(text string) (time.Duration, error) {
	if text == "0" {
		return 0, nil
	}
	if strings.HasPrefix(text, "-") {
		return 0, errors.New("is negative; for no expiry, use forever")
	}
	var total time.Duration
	for rest := text; rest != ""; {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, errors.New("is not a duration such as 90s, 1h30m or 2d; for no expiry, use forever")
		}
		matched, number, word := part[0], part[1], part[2]
		unit, times, err := parseUnit(number, word)
		if err != nil {
			return 0, err
		}
		d, err := time.ParseDuration(number + unit)
		if err != nil || d > (math.MaxInt64-total)/times {
			return 0, errors.New("is longer than 292 years; for no expiry, use forever")
		}
		total, rest = total+d*times, rest[len(matched):]
	}
	return total, nil
}

// parseUnit returns a unit of time.ParseDuration, and how many of it make word.
func parseUnit(number, word string) (unit string, times time.Duration, err error) {
	if word == "M" {
		return "", 0, fmt.Errorf("is ambiguous: minutes or months? Write %smin, or a number of days", number)
	}
	switch word = strings.ToLower(word); word {
	case "":
		return "", 0, fmt.Errorf("has a number whose unit is missing (%ss?)", number)
	case "ns", "us", "µs":
		return word, 1, nil
	case "ms", "msec", "millisecond", "milliseconds":
		return "ms", 1, nil
	case "s", "sec", "secs", "second", "seconds":
		return "s", 1, nil
	case "m", "min", "mins", "minute", "minutes":
		return "m", 1, nil
	case "h", "hr", "hrs", "hour", "hours":
		return "h", 1, nil
	case "d", "day", "days":
		return "h", 24, nil
	case "w", "wk", "week", "weeks":
		return "h", 7 * 24, nil
	}
	return "", 0, errors.New("has an unknown unit; the units are ms, s, m, h, d and w")
}

func parseFraction(text string) (float64, error) {
	number, percent := strings.CutSuffix(text, "%")
	number = strings.TrimSpace(number)
	if percent && decimal.MatchString(number) {
		mantissa, exponent, _ := strings.Cut(strings.ToLower(number), "e")
		power, _ := strconv.Atoi(exponent)
		number = mantissa + "e" + strconv.Itoa(power-2) // dividing would round twice
	}
	fraction, err := strconv.ParseFloat(number, 64)
	if err != nil || !decimal.MatchString(number) {
		return 0, errors.New("is not a fraction such as 0.2 or 20%")
	}
	return fraction, nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, errors.New("is neither true nor false")
}

func parseZone(text string) (*time.Location, error) {
	if text == "Local" {
		return nil, errors.New("differs from host to host; name a zone such as Europe/Paris or UTC")
	}
	if strings.EqualFold(text, "UTC") {
		return time.UTC, nil
	}
	zone, err := time.LoadLocation(text)
	if err != nil {
		return nil, errors.New("is not a zone that this host knows, such as Europe/Paris; a host with no zone database needs the import time/tzdata")
	}
	return zone, nil
}

func parseTimeOfDay(text string) (timeOfDay, error) {
	if text == "24:00" || text == "24:00:00" {
		return timeOfDay{}, nil
	}
	for _, layout := range []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM", "3PM"} {
		if t, err := time.Parse(layout, strings.ToUpper(strings.ReplaceAll(text, " ", ""))); err == nil && t.Nanosecond() == 0 {
			return timeOfDay{t.Hour(), t.Minute(), t.Second()}, nil
		}
	}
	return timeOfDay{}, errors.New("is not a time of day such as 4:00 or 23:59:59")
}

func parseUntil(text string, zone *time.Location) (Policy, error) {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && decimal.MatchString(text) {
		if seconds < 1e8 { // such as 2031, 20310401 or a lifetime
			return Policy{}, errors.New("is before 1973 as Unix seconds; write a date as 2031-04-01T00:00:00Z")
		}
		// Judge the number and not the text, since a JSON decoder may have made it 2.031040112e+11.
		if readsAsDate(strconv.FormatFloat(math.Floor(seconds), 'f', 0, 64)) {
			return Policy{}, ambiguousUntil(seconds)
		}
		return Unix(int64(min(seconds, maxUnix+1))), nil
	}
	text = inRFC3339Style(text)
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04"} {
		for _, offset := range []string{"Z07:00", "Z0700", "Z07", "UTC"} {
			if t, err := time.Parse(layout+offset, text); err == nil {
				return Until(t), nil
			}
		}
	}
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if _, err := time.Parse(layout, text); err != nil {
			continue
		}
		if zone == nil {
			return Policy{}, errors.New("has no offset and no zone, so hosts in different zones would disagree")
		}
		t, err := time.ParseInLocation(layout, text, zone)
		return Until(t), err
	}
	return Policy{}, errors.New("is neither Unix seconds nor a time such as 2031-04-01T00:00:00+02:00")
}

// readsAsDate reports whether digits look like a date and a time without separators. As
// Unix seconds, those are millennia away, so a mistyped day or hour counts too. Ten digits
// never count: real Unix times are that long.
func readsAsDate(digits string) bool {
	if len(digits) != 12 && len(digits) != 14 {
		return false
	}
	month, err := time.Parse("200601", digits[:6])
	return err == nil && 1970 <= month.Year() && month.Year() < 2200
}

func ambiguousUntil(seconds float64) error {
	const cure = "write the time that you mean in the form 2031-04-01T12:00:00Z"
	if seconds > maxUnix {
		return errors.New("reads as a date without separators; " + cure)
	}
	asUnix := time.Unix(int64(seconds), 0).UTC().Format(time.RFC3339)
	return fmt.Errorf("reads as a date and as Unix time (%s); %s", asUnix, cure)
}

// inRFC3339Style turns "2031-04-01 10:00 +02:00" into "2031-04-01T10:00+02:00".
func inRFC3339Style(text string) string {
	const dateLength = len(time.DateOnly)
	text = strings.ToUpper(text)
	if len(text) > dateLength && text[dateLength] == ' ' {
		return text[:dateLength] + "T" + strings.ReplaceAll(text[dateLength+1:], " ", "")
	}
	return text
}
