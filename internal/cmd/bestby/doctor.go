package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
)

// The levels of a finding.
const (
	fine    = "ok"
	warning = "warning"
	problem = "problem"
)

type finding struct {
	Check  string `json:"check"`
	Level  string `json:"level"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// A checkup is the findings on one server.
type checkup struct {
	Server   string    `json:"server"`
	Findings []finding `json:"findings"`

	stats map[string]string // from Redis's INFO, or memcached's stats
}

func newCheckup(server string) *checkup {
	return &checkup{Server: printable(server), stats: map[string]string{}}
}

func doctor(ctx context.Context, c *call) error {
	namespace := c.flags.String("namespace", "bb", "check the permissions for keys in this `namespace`")
	s, _, err := c.parseWithURL()
	if err != nil {
		return err
	}
	space, err := entry.NewSpace(*namespace, "doctor")
	if err != nil {
		return failure{err, exitUsage}
	}
	defer s.close()
	examine := examineRedis
	if s.isMemcached() {
		examine = examineMemcached
	}
	checkups, err := examine(ctx, s, space)
	if err != nil {
		return err
	}

	err = c.print(checkups, func(w io.Writer) {
		for _, u := range checkups {
			fmt.Fprintln(w, u.Server)
			for _, f := range u.Findings {
				fmt.Fprintf(w, "  %s\t%s\t%s\n", f.Level, f.Check, f.Detail)
				if f.Fix != "" {
					fmt.Fprintf(w, "\t\tFix: %s\n", f.Fix)
				}
			}
		}
	})
	for _, u := range checkups {
		if i := slices.IndexFunc(u.Findings, func(f finding) bool { return f.Level == problem }); i >= 0 {
			return failf(exitProblem, "%s has a problem: %s", u.Server, u.Findings[i].Check)
		}
	}
	return err
}

func (u *checkup) ok(check, detail string) {
	u.Findings = append(u.Findings, finding{Check: check, Level: fine, Detail: detail})
}

func (u *checkup) warn(check, detail, fix string) {
	u.Findings = append(u.Findings, finding{Check: check, Level: warning, Detail: detail, Fix: fix})
}

func (u *checkup) fail(check, detail, fix string) {
	u.Findings = append(u.Findings, finding{Check: check, Level: problem, Detail: detail, Fix: fix})
}

// warnIf records a warning if isBad, and otherwise that the check went well.
func (u *checkup) warnIf(isBad bool, check, detail, fix string) {
	if isBad {
		u.warn(check, detail, fix)
	} else {
		u.ok(check, detail)
	}
}

// failIf is warnIf for a problem.
func (u *checkup) failIf(isBad bool, check, detail, fix string) {
	if isBad {
		u.fail(check, detail, fix)
	} else {
		u.ok(check, detail)
	}
}

func (u *checkup) number(stat string) int64 {
	n, _ := strconv.ParseInt(u.stats[stat], 10, 64) // a missing one is 0
	return n
}

func (u *checkup) checkMemory(used, limit int64, evicts bool, setting string) {
	if limit == 0 {
		u.warn("memory", byteSize(used)+" used, with no limit", "set "+setting+", or the system will kill the server when memory runs out")
		return
	}
	isNearlyFull := used >= limit/10*9
	detail, fix := fmt.Sprintf("%s of %s used", byteSize(used), byteSize(limit)), "raise "+setting+", or shorten lifetimes"
	if evicts {
		u.warnIf(isNearlyFull, "memory", detail, fix)
	} else {
		u.failIf(isNearlyFull, "memory", detail, fix)
	}
}

func (u *checkup) checkConnections(open, limit, refused int64, setting string) {
	if limit == 0 {
		return // the server does not tell
	}
	nearLimit := open*5 >= limit*4
	u.warnIf(nearLimit || refused > 0, "connections", fmt.Sprintf("%d of %d open, and %d refused so far", open, limit, refused),
		connectionsFix(setting))
}

// failAtConnectionLimit is for a server that has refused doctor's own connection.
func (u *checkup) failAtConnectionLimit(setting string) {
	u.fail("connections", "the server is at its limit, and refuses new ones", connectionsFix(setting))
}

func connectionsFix(setting string) string {
	return "raise " + setting + ", or shrink the clients' pools; a process with no connection cannot invalidate"
}

func (u *checkup) checkTraffic(evicted, expired, hits, misses int64) {
	u.warnIf(evicted > 0, "evictions", fmt.Sprintf("%d keys evicted and %d expired so far", evicted, expired),
		"add memory; an eviction is a miss for a Cache, and a lost session for a Store")
	detail := "no reads so far"
	if hits+misses > 0 {
		detail = fmt.Sprintf("%.1f%% of %d reads", 100*float64(hits)/float64(hits+misses), hits+misses)
	}
	mostlyMisses := misses > hits && misses > 1000 // a few reads say nothing
	u.warnIf(mostlyMisses, "hit ratio", detail, "lengthen lifetimes or add memory, unless the server has just started")
}

// checkClock expects the server's time to lie between asked and answered, give or
// take the resolution of its clock.
func (u *checkup) checkClock(server, asked, answered time.Time, resolution time.Duration) {
	skew := max(0, server.Sub(answered)-resolution, asked.Sub(server)-resolution).Round(time.Millisecond)
	u.warnIf(skew > time.Second, "clock", fmt.Sprintf("it differs from this host's by %v", skew),
		"run NTP on all hosts; deadlines and leases go by the application's clocks")
}
