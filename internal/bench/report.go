package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// printLine prints a line of the comparison. It leaves out the target unless -targets is given.
func (s settings) printLine(work, ours, rival, ratio, target string) {
	fmt.Printf("| %s | %s | %s | %s |", work, ours, rival, ratio)
	if s.targets {
		fmt.Printf(" %s |", target)
	}
	fmt.Println()
}

// report prints a line for each group of rivals, against one of our contenders.
func (r row) report(s settings, ours string, samples map[string][]sample) {
	title, own := r.name+": "+ours, samples[ours]
	compared := false
	for _, g := range r.groups {
		rival := slices.MaxFunc(g.rivals, func(a, b contender) int {
			return cmp.Compare(median(samples[a.name], r.score), median(samples[b.name], r.score))
		}).name
		theirs := samples[rival]
		if theirs == nil {
			continue
		}
		least, middle, greatest := spread(len(own), func(round int) float64 { return r.score(own[round]) / r.score(theirs[round]) })
		s.printLine(title, r.describe(own), rival+", "+r.describe(theirs),
			fmt.Sprintf("**%.2f×** (%.2f–%.2f)", middle, least, greatest), g.verdict(middle, median(own, queries)/median(theirs, queries)))
		compared = true
	}
	if !compared {
		s.printLine(title, r.describe(own), "", "", "")
	}
}

// score is greater for a better sample.
func (r row) score(s sample) float64 {
	if r.work == latency {
		return 1 / s.p99.Seconds()
	}
	return s.rate
}

func queries(s sample) float64 { return float64(s.queries) }

func median(samples []sample, of func(sample) float64) float64 {
	if len(samples) == 0 {
		return 0
	}
	_, middle, _ := spread(len(samples), func(round int) float64 { return of(samples[round]) })
	return middle
}

func (r row) describe(samples []sample) string {
	score := median(samples, r.score)
	switch r.work {
	case latency:
		return fmt.Sprintf("%.1f ms", 1000/score)
	case coldStart:
		return fmt.Sprintf("%.0fk/s, %.0f queries", score/1000, median(samples, queries))
	}
	return fmt.Sprintf("%.1fk/s", score/1000)
}

func (g group) verdict(ratio, queryShare float64) (text string) {
	if g.target > 0 {
		text = fmt.Sprintf("%.2g×%s", g.target, missedIf(ratio < g.target))
	}
	if g.queryShare > 0 {
		text += fmt.Sprintf("; %.2g of the queries%s", g.queryShare, missedIf(queryShare > g.queryShare))
	}
	return text
}

func missedIf(missed bool) string {
	if missed {
		return ", missed"
	}
	return ""
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.2f ms", 1000*d.Seconds()) }
