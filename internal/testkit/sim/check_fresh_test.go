package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// silentLinkLag is how long a local tier may be used after its link has gone silent.
const silentLinkLag = 2 * time.Second

// checkAnswers finds a value or an absence that is older than a promise allows, or was built from one that is.
func checkAnswers(h *history) *violation {
	for _, r := range h.reads.all {
		if objection := h.objectionToPart(r, r); objection != "" {
			return violated(r.item, r.ended, "%v. %s", r, objection)
		}
	}
	return nil
}

// objectionToPart says why r must not have the answer of part, or is empty. A part is
// r itself, or a read that went into its answer.
func (h *history) objectionToPart(r, part *read) string {
	switch {
	case part.failed():
		return ""
	case part.stale && !r.stale && part.isOfOneRow():
		return "On time: it is not marked stale, but was built from a value that is"
	}
	objection := "Absent: no load found the row absent"
	for _, l := range h.sourcesOf(part, r.ended) {
		if objection = h.objection(r, part, l); objection == "" {
			break
		}
	}
	return objection
}

func (r *read) isOfOneRow() bool { return !strings.HasSuffix(r.method, "Many") }

// sourcesOf returns the loads that r's answer may stand for by some moment. A value names its own; an absence cannot.
func (h *history) sourcesOf(r *read, by moment) (sources []*load) {
	if r.hasValue() {
		return []*load{h.loads.all[r.value.Load]}
	}
	for _, l := range h.loads.all {
		if l.item == r.item && l.absent && l.err == nil && l.ended <= by {
			sources = append(sources, l)
		}
	}
	return sources
}

// objection says why r must not have l's answer as that of part, or is empty.
func (h *history) objection(r, part *read, l *load) string {
	if l.isInWrite() && l.passedTo != part.call {
		return "Fresh: it was loaded inside another's Write"
	}
	if deadline := h.deadlineFor(r, l); r.began > deadline+rounding {
		return "On time: its deadline was " + when(deadline)
	}
	if restart := h.restartBetween(l, r); restart != nil && part == r {
		return "Fresh: it is from before the restart at " + when(restart.began)
	}
	asked := h.askedAt(r)
	for _, w := range h.writes.all {
		if w.outdates(l) && asked > h.bindsFrom(w, r, l.table) && !h.partedByFailover(w, r) {
			return fmt.Sprintf("%s: want version %d or later from %s on", promiseOf(w, asked), w.versions[l.item], when(h.bindsFrom(w, r, l.table)))
		}
	}
	for _, inner := range l.parts {
		if objection := h.objectionToPart(r, inner); objection != "" {
			return fmt.Sprintf("%s, in row %v", objection, inner.item)
		}
	}
	return ""
}

// restartBetween returns a restart that keeps l's entry from r, or nil. A local copy is
// no entry: it lasts until its row is invalidated.
func (h *history) restartBetween(l *load, r *read) *restart {
	if h.LocalMaxAge > 0 && !r.inLoader {
		return nil
	}
	for _, restart := range h.restarts.all {
		if slices.Contains(restart.rows, l.item) && l.began < restart.began && restart.reaches(r.process) < r.began {
			return restart
		}
	}
	return nil
}

// partedByFailover is the limit of Fresh: r asked an old primary, or w went to one and need not have been repeated yet.
func (h *history) partedByFailover(w *write, r *read) bool {
	return slices.ContainsFunc(h.restarts.all, func(f *restart) bool {
		askedOld := r.process == f.straggler && f.overlaps(r.span)
		toldOld := w.process == f.straggler && f.overlaps(span{w.began, w.landed})
		return askedOld || toldOld && r.began <= h.repeatedBy(w.process, f)
	})
}

// deadlineFor is until when a read like r may have l's answer. The grace of a row does not cover its parts.
func (h *history) deadlineFor(r *read, l *load) moment {
	deadline := l.began + h.longestLifetime(l)
	if r.stale && !l.absent {
		deadline += h.Tables[l.table].TTL.StaleIfError()
	}
	return deadline
}

// outdates reports whether w changed l's row afterwards, and invalidated what l found.
func (w *write) outdates(l *load) bool {
	reaches := w.shownTag == "" || !l.absent && w.shownTag == shownTag(l.item, l.version)
	return reaches && w.versions[l.item] > l.version
}

// askedAt is when r asked for its answer. A last good value is asked for only once the load has failed.
func (h *history) askedAt(r *read) moment {
	if r.stale && r.method == "Get" {
		for _, l := range h.loads.all {
			if l.passedTo == r.call && l.err != nil && l.ended-l.began < loadTimeout {
				return l.ended
			}
		}
	}
	return r.began
}

// bindsFrom returns the moment after which a read like r must see what w did to a table.
func (h *history) bindsFrom(w *write, r *read, table int) moment {
	replicated := w.committed + h.Tables[table].ReplicaLag + rounding
	if h.Tables[table].ReplicaLag == 0 {
		replicated = w.committed
	}
	switch {
	case r.process == w.process:
		return max(replicated, w.reported)
	case !w.isClear():
		return max(replicated, w.landed+h.localLag(w, r))
	case h.mayMissMarker(r):
		return never
	}
	return max(replicated, w.landed) // Clear waits for the local tiers too
}

// mayMissMarker is the limit of Clear: r could not reach the marker, or had no time to wait for it.
func (h *history) mayMissMarker(r *read) bool {
	return h.troubled(r.process, span{r.began - recovery, r.ended}) || r.leaves-r.began < 2*backendTimeout
}

// localLag is how long r's local tier may miss an invalidation by another process.
func (h *history) localLag(w *write, r *read) time.Duration {
	switch {
	case h.LocalMaxAge == 0, r.inLoader:
		return 0
	case r.stale && h.troubled(r.process, span{w.began - silentLinkLag, r.ended}):
		return never // the database and the backend were down together
	case r.stale && r.leaves-r.began < 2*backendTimeout:
		return never // or the backend was too slow for this caller
	case h.Announcements == 0:
		return h.LocalMaxAge
	case h.troubled(r.process, span{w.began - silentLinkLag, r.began}):
		return min(h.LocalMaxAge, silentLinkLag)
	}
	return h.Announcements
}

func promiseOf(w *write, asked moment) string {
	switch {
	case asked <= w.landed:
		return "Owed"
	case w.held:
		return "Crash-safe"
	}
	return "Fresh"
}

func (h *history) longestLifetime(l *load) time.Duration {
	t := h.Tables[l.table]
	if l.absent {
		return min(t.Lifetime, t.AbsentLifetime)
	}
	return t.Lifetime
}

func (h *history) shortestLifetime(l *load) time.Duration {
	lifetime := time.Duration(float64(h.longestLifetime(l))*(1-h.Tables[l.table].TTL.Jitter())) - rounding
	if h.Tables[l.table].TagsFor {
		return lifetime - loadTimeout // it counts from before the first of two loads
	}
	return lifetime
}
