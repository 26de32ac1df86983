package sim

import (
	"fmt"
	"time"
)

// silentLinkLag is how long a local tier may be used after its link has gone silent.
const silentLinkLag = 2 * time.Second

// checkAnswers finds a value or an absence that is older than a promise allows.
func checkAnswers(h *history) *violation {
	for _, r := range h.reads.all {
		if r.failed() {
			continue
		}
		objection := "Absent: no load found the row absent"
		for _, l := range h.sourcesOf(r) {
			if objection = h.objection(r, l); objection == "" {
				break
			}
		}
		if objection != "" {
			return violated(r.item, r.ended, "%v. %s", r, objection)
		}
	}
	return nil
}

// sourcesOf returns the loads that r's answer may have come from. A value names its own; an absence cannot.
func (h *history) sourcesOf(r *read) (sources []*load) {
	if r.hasValue() {
		return []*load{h.loads.all[r.value.Load]}
	}
	for _, l := range h.loads.all {
		if l.item == r.item && l.absent && l.err == nil && l.ended <= r.ended {
			sources = append(sources, l)
		}
	}
	return sources
}

// objection says why r must not have l's answer, or is empty.
func (h *history) objection(r *read, l *load) string {
	if l.isInWrite() && l.passedTo != r.call {
		return "Fresh: it was loaded inside another's Write"
	}
	deadline := l.began + h.longestLifetime(l)
	if r.stale && !l.absent {
		deadline += h.Tables[r.table].TTL.StaleIfError()
	}
	if r.began > deadline+rounding {
		return "On time: its deadline was " + when(deadline)
	}
	asked := h.askedAt(r)
	for _, w := range h.writes.all {
		if version := w.versions[r.item]; version > l.version && asked > h.bindsFrom(w, r) {
			return fmt.Sprintf("%s: want version %d or later from %s on", promiseOf(w, asked), version, when(h.bindsFrom(w, r)))
		}
	}
	return ""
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

// bindsFrom returns the moment after which a read like r must see w.
func (h *history) bindsFrom(w *write, r *read) moment {
	replicated := w.committed + h.Tables[r.table].ReplicaLag + rounding
	if h.Tables[r.table].ReplicaLag == 0 {
		replicated = w.committed
	}
	if r.process == w.process {
		return max(replicated, w.reported)
	}
	return max(replicated, w.landed+h.localLag(w, r))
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
	return time.Duration(float64(h.longestLifetime(l))*(1-h.Tables[l.table].TTL.Jitter())) - rounding
}
