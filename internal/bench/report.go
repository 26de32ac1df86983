package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A result is how many times better bestby was than the best rival of a group.
type result struct {
	row, rival              string
	least, median, greatest float64
}

// report prints a line for each group of rivals, against one of our contenders.
func (r row) report(ours string, samples map[string][]sample) (results []result) {
	title, own := r.name+": "+ours, samples[ours]
	for _, g := range r.groups {
		rival := slices.MaxFunc(g.rivals, func(a, b contender) int {
			return cmp.Compare(median(samples[a.name], r.score), median(samples[b.name], r.score))
		}).name
		theirs := samples[rival]
		if theirs == nil {
			continue
		}
		res := result{row: title, rival: rival}
		res.least, res.median, res.greatest = spread(len(own), func(round int) float64 { return r.score(own[round]) / r.score(theirs[round]) })
		fmt.Printf("| %s | %s | %s, %s | **%.2f×** (%.2f–%.2f) | %s |\n", title, r.describe(own), rival, r.describe(theirs),
			res.median, res.least, res.greatest, g.verdict(res.median, median(own, queries)/median(theirs, queries)))
		results = append(results, res)
	}
	if results == nil {
		fmt.Printf("| %s | %s | | | |\n", title, r.describe(own))
	}
	return results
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
