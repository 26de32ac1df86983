package sim

import (
	"slices"
	"time"
)

// recovery is how long a process may take to trust its link again, and to pay what it owes.
const recovery = time.Second

// nestedWait is how long a load may wait for others, in a read, and still be stored.
const nestedWait = time.Second

// checkOnce finds a row that was loaded again with no reason. It holds for absent rows too.
func checkOnce(h *history) *violation {
	if h.OwnKeyRate > 0 {
		return nil // a batch loader that reads its own key has that loaded again
	}
	previous := map[item]*load{}
	for _, l := range h.loads.all {
		if l.isInWrite() {
			continue
		}
		if first := previous[l.item]; first != nil && !h.isSecondForTags(first, l) && !h.mayLoadAgain(first, l) {
			return violated(l.item, l.began, "row %v was loaded at %s by p%d and at %s by p%d, want one load",
				l.item, when(first.began), first.process, when(l.began), l.process)
		}
		previous[l.item] = l
	}
	return nil
}

func (h *history) mayLoadAgain(first, second *load) bool {
	t := h.Tables[first.table]
	refreshDue := first.began + time.Duration(float64(h.shortestLifetime(first))*(1-t.TTL.RefreshAhead()))
	if second.began >= refreshDue-rounding {
		return true
	}

	// What led to the first load may lie as far back as the start of a read that waited for it.
	window := span{first.began - recovery, second.began}
	for _, r := range h.reads.all {
		if r.table == first.table && r.overlaps(span{first.began, second.began}) {
			window.began = min(window.began, r.began-recovery)
		}
	}
	linkFailed := slices.ContainsFunc(h.troubles.all, func(t *trouble) bool { return t.overlaps(window) })
	nothingToStore := slices.ContainsFunc(h.loads.all, func(l *load) bool {
		return l.item == first.item && l.overlaps(window) && (l.err != nil || h.expiredUnseen(l) || h.mayHaveGivenWay(l.query) || h.partMayHaveChanged(l, second))
	})
	callerWasHasty := slices.ContainsFunc(h.reads.all, func(r *read) bool {
		reaches := r.table == first.table || h.NestedRate > 0 && r.table > first.table
		return reaches && r.leaves-r.began < patience && r.overlaps(window)
	})
	loaderWasHasty := slices.ContainsFunc(h.nested.all, func(r *read) bool {
		return r.table >= first.table && r.cutShort && r.overlaps(window)
	})
	written := slices.ContainsFunc(h.writes.all, func(w *write) bool { return h.uncachedBy(w, first.item).overlaps(window) })
	return h.emptiedDuring(window) || linkFailed || nothingToStore || callerWasHasty || loaderWasHasty || written ||
		h.partMayHaveChanged(first, second)
}

// mayHaveGivenWay reports whether a read inside q, at any depth, may have waited too long
// for someone else's load or for a slot. The time in which a Get ran its own loader does
// not count. For a Load, the history does not show whose load it waited for.
func (h *history) mayHaveGivenWay(q *query) bool {
	return slices.ContainsFunc(q.nested, func(c *call) bool {
		waited := c.ended - c.began
		if waited < nestedWait {
			return false
		}
		for _, own := range h.queriesOf(c) {
			if h.mayHaveGivenWay(own) {
				return true
			}
			waited -= own.ended - own.began
		}
		return waited >= nestedWait
	})
}

// queriesOf returns the runs of the loader that was passed to c.
func (h *history) queriesOf(c *call) (queries []*query) {
	for _, l := range h.loads.all {
		if l.passedTo == c && !slices.Contains(queries, l.query) {
			queries = append(queries, l.query)
		}
	}
	return queries
}

// emptiedDuring reports whether a restart, or a delete that was repeated after one, may have removed a row during s.
func (h *history) emptiedDuring(s span) bool {
	s.began -= repeatWithin
	if h.TransactionRate > 0 {
		s.began -= 3 * holdTime // a hold may have come back, and later Writes prolong it
	}
	return h.restarted(s)
}

// partMayHaveChanged reports whether something that first was built from had a reason to be loaded again.
func (h *history) partMayHaveChanged(first, second *load) bool {
	return slices.ContainsFunc(first.parts, func(part *read) bool {
		return part.failed() || part.stale || slices.ContainsFunc(h.sourcesOf(part, part.ended), func(l *load) bool { return h.mayLoadAgain(l, second) })
	})
}

// isSecondForTags reports whether second may be the load that follows the reading of first's new tag.
func (h *history) isSecondForTags(first, second *load) bool {
	follows := second.process == first.process && second.began >= first.ended && second.began-first.ended < 4*backendTimeout
	return h.Tables[first.table].TagsFor && !first.absent && follows
}

// expiredUnseen reports whether l's result expired while a read was still waiting for it.
// To that read, it is a result that could not be stored.
func (h *history) expiredUnseen(l *load) bool {
	deadline := l.began + h.shortestLifetime(l)
	return l.ended >= deadline || slices.ContainsFunc(h.reads.all, func(r *read) bool {
		return r.item == l.item && r.began < deadline && deadline < r.ended
	})
}

// uncachedBy returns the time in which w may keep a row out of the cache.
func (h *history) uncachedBy(w *write, it item) span {
	if _, changes := w.versions[it]; !changes {
		return span{never, never}
	}
	var lag time.Duration
	for _, t := range h.Tables {
		lag = max(lag, t.ReplicaLag)
	}
	if w.isClear() {
		return span{w.began, w.ended + recovery + lag} // its caller may have left before the others noticed
	}
	if w.lingers {
		return span{w.began, never} // later Writes on the row prolong its hold
	}
	return span{w.began, max(w.ended, w.flushed) + lag}
}
