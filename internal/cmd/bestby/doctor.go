package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/bestby-go/bestby/internal/keys"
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

	stats map[string]string
}

func newCheckup(server string) *checkup {
	return &checkup{Server: printable(server), stats: map[string]string{}}
}

func doctor(ctx context.Context, c *call) error {
	namespace := c.String("namespace", "bb", "check the permissions for keys in this `namespace`")
	s, _, err := c.parseWithURL()
	if err != nil {
		return err
	}
	space, err := keys.NewSpace(*namespace, "doctor")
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
				if fmt.Fprintf(w, "  %s\t%s\t%s\n", f.Level, f.Check, f.Detail); f.Fix != "" {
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

// add records a finding, which has this level and fix only if it is bad.
func (u *checkup) add(check, detail string, bad bool, level, fix string) {
	if !bad {
		level, fix = fine, ""
	}
	u.Findings = append(u.Findings, finding{check, level, detail, fix})
}

func (u *checkup) number(stat string) int64 {
	n, _ := strconv.ParseInt(u.stats[stat], 10, 64) // a missing one is 0
	return n
}

func (u *checkup) checkMemory(used, limit int64, evicts bool, setting string) {
	if limit == 0 {
		u.add("memory", byteSize(used)+" used, with no limit", true, warning, "set "+setting+", or the system will kill the server when memory runs out")
		return
	}
	level := problem
	if evicts {
		level = warning
	}
	u.add("memory", fmt.Sprintf("%s of %s used", byteSize(used), byteSize(limit)), used >= limit/10*9, level, "raise "+setting+", or shorten lifetimes")
}

func (u *checkup) checkConnections(open, limit, refused int64, setting string) {
	if limit == 0 {
		return // the server does not tell
	}
	nearLimit := open*5 >= limit*4
	u.add("connections", fmt.Sprintf("%d of %d open, and %d refused so far", open, limit, refused), nearLimit || refused > 0, warning,
		connectionsFix(setting))
}

// addFull is for a server that has turned doctor itself away.
func (u *checkup) addFull(setting string) {
	u.add("connections", "the server is at its limit, and refuses new ones", true, problem, connectionsFix(setting))
}

func connectionsFix(setting string) string {
	return "raise " + setting + ", or shrink the clients' pools; a process with no connection cannot invalidate"
}

func (u *checkup) checkTraffic(evicted, expired, hits, misses int64) {
	u.add("evictions", fmt.Sprintf("%d keys evicted and %d expired so far", evicted, expired), evicted > 0, warning,
		"add memory; an eviction is a miss for a Cache, and a lost session for a Store")
	detail := "no reads so far"
	if hits+misses > 0 {
		detail = fmt.Sprintf("%.1f%% of %d reads", 100*float64(hits)/float64(hits+misses), hits+misses)
	}
	u.add("hit ratio", detail, misses > max(hits, 1000), warning, "lengthen lifetimes or add memory, unless the server has just started")
}

// checkClock compares a server's time, which is exact to resolution, with the
// span in which it was asked for.
func (u *checkup) checkClock(server, asked, answered time.Time, resolution time.Duration) {
	skew := max(0, server.Sub(answered)-resolution, asked.Sub(server)-resolution).Round(time.Millisecond)
	u.add("clock", fmt.Sprintf("it differs from this host's by %v", skew), skew > time.Second, warning,
		"run NTP on all hosts; deadlines and leases go by the application's clocks")
}
