package ttl_test

import (
	"math"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"

	"github.com/bestby-go/bestby/ttl"
)

func zone(t testing.TB, name string) *time.Location {
	t.Helper()
	loc, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return loc
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func TestDeadlines(t *testing.T) {
	now := time.Date(2030, 5, 1, 10, 0, 0, 0, time.UTC)
	for policy, want := range map[ttl.Policy]time.Time{
		ttl.For(time.Second):             now.Add(time.Second),
		ttl.Session():                    now.Add(30 * time.Minute),
		ttl.Captcha():                    now.Add(5 * time.Minute),
		ttl.Config():                     now.Add(time.Hour),
		ttl.Hot():                        now.Add(10 * time.Minute),
		ttl.Unix(1 << 32):                time.Unix(1<<32, 0),
		ttl.Until(now.Add(-time.Minute)): now.Add(-time.Minute),
		ttl.Daily(10, 0, 0, time.UTC):    now.Add(24 * time.Hour),
		ttl.Forever():                    {},
	} {
		if got := policy.Deadline(now); !got.Equal(want) || policy.Validate() != nil {
			t.Errorf("%v: deadline %v, want %v; Validate: %v", policy, got, want, policy.Validate())
		}
	}
}

func TestInvalidPoliciesSayWhyAndAreNeverPermanent(t *testing.T) {
	for want, policy := range map[string]ttl.Policy{
		"no expiry is set": {},
		"not positive":     ttl.For(0),
		"use forever":      ttl.For(-time.Second),
		"milliseconds":     ttl.Unix(1956528000000),
		"year 9999":        ttl.Unix(math.MaxInt64),
		"zero time":        ttl.Until(time.Time{}),
		"zone is needed":   ttl.Daily(0, 0, 0, nil),
		"time of day":      ttl.Daily(24, 0, 0, time.UTC),
		"longer than":      ttl.Sliding(time.Hour, time.Minute),
		"jitter":           ttl.Hot().WithJitter(math.NaN()),
		"refresh_ahead":    ttl.Forever().WithRefreshAhead(0.5),
		"stale_if_error":   ttl.Session().WithStaleIfError(time.Hour),
	} {
		wantError(t, policy.Validate(), want)
		if want != "refresh_ahead" && policy.Deadline(time.Now()).IsZero() {
			t.Errorf("%v is permanent", policy)
		}
	}
}

func TestDailyFollowsTheWallClockWhenClocksChange(t *testing.T) {
	for _, c := range []struct {
		zone         string
		hour, minute int
		now, want    string
	}{
		{"America/New_York", 0, 0, "2030-03-10T00:30:00-05:00", "2030-03-11T00:00:00-04:00"},
		{"America/New_York", 0, 0, "2030-11-03T00:30:00-04:00", "2030-11-04T00:00:00-05:00"},
		{"America/New_York", 2, 30, "2030-03-10T01:00:00-05:00", "2030-03-10T03:00:00-04:00"},
		{"America/New_York", 1, 30, "2030-11-03T01:45:00-04:00", "2030-11-03T01:30:00-05:00"},
		{"America/Sao_Paulo", 0, 0, "2018-11-03T12:00:00-03:00", "2018-11-04T01:00:00-02:00"},
	} {
		now, _ := time.Parse(time.RFC3339, c.now)
		if got := ttl.Daily(c.hour, c.minute, 0, zone(t, c.zone)).Deadline(now).Format(time.RFC3339); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestDailyIsAlwaysWithinTheNextDay(t *testing.T) {
	zones := []*time.Location{zone(t, "Europe/Paris"), zone(t, "Australia/Lord_Howe"), zone(t, "America/Santiago")}
	rapid.Check(t, func(t *rapid.T) {
		now := time.Unix(rapid.Int64Range(1e9, 4e9).Draw(t, "now"), 0)
		policy := ttl.Daily(rapid.IntRange(0, 23).Draw(t, "hour"), 30, 0, rapid.SampledFrom(zones).Draw(t, "zone"))
		if wait := policy.Deadline(now).Sub(now); wait <= 0 || wait > 25*time.Hour {
			t.Fatalf("%v waits %v", policy, wait)
		}
	})
}
