package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/bestby-go/bestby/ttl"
)

// These bound a tally's memory.
const (
	maxPrefixes = 1000
	maxMinutes  = 30 * 24 * 60
)

type count struct {
	Prefix     string `json:"prefix,omitempty"`
	Keys       int64  `json:"keys"`
	Bytes      int64  `json:"bytes,omitzero"` // 0 where MEMORY is forbidden
	NoLifetime int64  `json:"no_lifetime"`
}

// A tally counts the keys as the sweep found them, and the changes that it made.
type tally struct {
	Start          time.Time
	Total          count
	ByPrefix       map[string]count
	ByMinute       map[int64]int64 // of expiry, since Start
	Given, Deleted int64
}

func newTally(start time.Time) tally {
	return tally{Start: start.Truncate(time.Second), ByPrefix: map[string]count{}, ByMinute: map[int64]int64{}}
}

func (c *count) add(bytes, lifetime int64) {
	c.Keys, c.Bytes = c.Keys+1, c.Bytes+max(0, bytes)
	if lifetime == noLifetime {
		c.NoLifetime++
	}
}

func (t *tally) add(p *page) {
	t.Given, t.Deleted = t.Given+p.given, t.Deleted+p.deleted
	sinceStart := p.at.Sub(t.Start).Milliseconds()
	lastPrefix, name := "", "(none)" // neighbours often share a prefix, which saves making its name
	for i, key := range p.keys {
		if p.lifetimes[i] == gone {
			continue
		}
		if prefix := prefixOf(key); prefix != lastPrefix {
			lastPrefix, name = prefix, cmp.Or(printable(strings.Clone(prefix)), "(none)")
		}
		c, known := t.ByPrefix[name]
		if !known && len(t.ByPrefix) >= maxPrefixes {
			name = "(others)"
			c = t.ByPrefix[name]
		}
		c.add(p.sizes[i], p.lifetimes[i])
		t.ByPrefix[name] = c
		t.Total.add(p.sizes[i], p.lifetimes[i])
		if p.lifetimes[i] != noLifetime {
			t.ByMinute[min((sinceStart+p.lifetimes[i])/60_000, maxMinutes)]++
		}
	}
}

type sweepReport struct {
	count
	Prefixes []count    `json:"prefixes"`
	Expiries []bucket   `json:"expiries"`
	Applied  bool       `json:"applied"`
	SetTTL   ttl.Policy `json:"set_ttl,omitzero"`
	Given    int64      `json:"lifetimes_given"`
	Deleted  int64      `json:"deleted"`

	deleteExpired bool
}

// A bucket counts the keys that expire within a span of time. It also names its
// busiest minute, since many keys that expire at once can overload a database.
type bucket struct {
	Within   string    `json:"within"`
	Keys     int64     `json:"keys"`
	Peak     int64     `json:"peak_keys"`
	PeakTime time.Time `json:"peak_minute,omitzero"`

	minutes int64
}

func (t *tally) report(p sweepPlan) sweepReport {
	r := sweepReport{count: t.Total, Prefixes: []count{}, Applied: p.Apply, SetTTL: p.SetTTL, Given: t.Given, Deleted: t.Deleted, deleteExpired: p.DeleteExpired}
	r.Expiries = []bucket{
		{Within: "1m", minutes: 1}, {Within: "5m", minutes: 5}, {Within: "15m", minutes: 15}, {Within: "1h", minutes: 60},
		{Within: "6h", minutes: 360}, {Within: "1d", minutes: 1440}, {Within: "7d", minutes: 7 * 1440}, {Within: "30d", minutes: maxMinutes},
		{Within: "later", minutes: maxMinutes + 1},
	}
	for prefix, c := range t.ByPrefix {
		c.Prefix = prefix
		r.Prefixes = append(r.Prefixes, c)
	}
	slices.SortFunc(r.Prefixes, func(a, b count) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Prefix, b.Prefix)) })
	for _, minute := range slices.Sorted(maps.Keys(t.ByMinute)) {
		i := slices.IndexFunc(r.Expiries, func(b bucket) bool { return minute < b.minutes })
		b, keys := &r.Expiries[i], t.ByMinute[minute]
		b.Keys += keys
		if keys > b.Peak && minute < maxMinutes {
			b.Peak, b.PeakTime = keys, t.Start.Add(time.Duration(minute)*time.Minute)
		}
	}
	return r
}

func (r sweepReport) write(w io.Writer) {
	r.Prefix = "total"
	fmt.Fprintln(w, "PREFIX\tKEYS\tMEMORY\tNO LIFETIME")
	for _, c := range append(r.Prefixes, r.count) {
		size := byteSize(c.Bytes)
		if c.Bytes == 0 && c.Keys > 0 {
			size = "unknown"
		}
		fmt.Fprintf(w, "%s\t%d\t%s\t%d\n", c.Prefix, c.Keys, size, c.NoLifetime)
	}
	fmt.Fprintln(w, "\nEXPIRE WITHIN\tKEYS\t\tBUSIEST MINUTE")
	most := max(1, slices.MaxFunc(r.Expiries, func(a, b bucket) int { return cmp.Compare(a.Keys, b.Keys) }).Keys)
	for _, b := range r.Expiries {
		fmt.Fprintf(w, "%s\t%d\t%s\t", b.Within, b.Keys, strings.Repeat("#", int((b.Keys*30+most-1)/most)))
		if b.Peak > 0 {
			fmt.Fprintf(w, "%d from %s", b.Peak, b.PeakTime.Format(time.RFC3339))
		}
		fmt.Fprintln(w)
	}
	opening, verb := "With --apply, ", "would be"
	if r.Applied {
		opening, verb = "", "were"
	}
	if !r.SetTTL.IsZero() {
		fmt.Fprintf(w, "\n%s%d keys %s given a lifetime: %v, with %.0f%% jitter.\n", opening, r.Given, verb, r.SetTTL, 100*r.SetTTL.Jitter())
	}
	if r.deleteExpired {
		fmt.Fprintf(w, "\n%s%d expired entries %s deleted.\n", opening, r.Deleted, verb)
	}
}
