package sim

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
)

// A moment is the virtual time since the run began.
type moment = time.Duration

// never leaves room for adding to it.
const never moment = math.MaxInt64 / 2

type span struct{ began, ended moment }

func (s span) overlaps(other span) bool { return s.began <= other.ended && other.began <= s.ended }

// An item names a row.
type item struct{ table, id int }

// A history is all that happened in a run. Whoever adds a record may go on filling it
// in, since the checks start only when everything has stopped.
type history struct {
	*scenario
	origin time.Time

	reads      records[read]
	loads      records[load]
	nested     records[read] // reads inside loaders, from their start, with no answers
	writes     records[write]
	requests   records[request]
	troubles   records[trouble]
	restarts   records[restart]
	sessionUse records[sessionUse]
}

func (h *history) now() moment { return time.Since(h.origin) }

type records[T any] struct {
	mu  sync.Mutex
	all []*T
}

func (r *records[T]) add(record *T) (index int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = append(r.all, record)
	return len(r.all) - 1
}

// A call is one use of the API.
type call struct {
	span
	method   string
	process  int
	leaves   moment // when its context ends
	inWrite  bool
	inLoader bool
	cutShort bool // the loader that made it had little time left, or ran out of it
}

// A read is what a call gave for one row.
type read struct {
	*call
	item
	value  row // zero if there is none
	absent bool
	stale  bool // the call was given a stale value, perhaps for another of its rows
	err    error

	// A read inside a loader counts as failed if its context has ended. The Cache may have
	// answered it all the same, and then the loader's entry expires with those answers.
	gave []*read
}

// A query is one run of a loader.
type query struct {
	span
	process, table int
	passedTo       *call // nil for the loader of the Cache
	contextOf      *call // the call whose context values it saw, or nil
	rows           int
	parts          []*read // what it read through other Caches, and so built its rows from
	nested         []*call // all its reads of Caches, the untracked ones too
	err            error
}

// A load is what a query found for one row.
type load struct {
	*query
	item    item
	version int
	absent  bool
}

// A write changes rows, and invalidates them.
type write struct {
	*call
	shownTag  string       // if set, it invalidates only the values that show this tag
	versions  map[item]int // those that it made; zero until it commits
	committed moment
	reported  moment // from then on its own process must not serve older versions
	landed    moment // and from then on no process
	held      bool   // a hold covers the commit, so it counts as landed from then on
	flushed   moment // when its process owed nothing more, if it may have owed
	lingers   bool   // its hold was left to lapse
	err       error  // of Delete, DeleteTag or Flush, other than what an outage explains
}

// A trouble is a time in which a process could not rely on its link, or was dying.
type trouble struct {
	span
	process int
	what    string
}

// death is the trouble that a process does not recover from.
const death = "death"

// troubled reports whether a process had trouble during s.
func (h *history) troubled(process int, s span) bool {
	h.troubles.mu.Lock()
	defer h.troubles.mu.Unlock()
	return slices.ContainsFunc(h.troubles.all, func(t *trouble) bool { return t.process == process && t.overlaps(s) })
}

func (h *history) mayBePartOf(part, whole item) bool {
	return part == whole || h.OwnKeyRate > 0 || h.NestedRate > 0 && part.table < whole.table
}

// story tells what happened to a row in the last seconds before a moment.
func (h *history) story(about item, until moment) string {
	type line struct {
		at   moment
		text string
	}
	var lines []line
	tell := func(s span, process int, format string, args ...any) {
		if s.overlaps(span{until - 3*time.Second, until}) {
			lines = append(lines, line{s.began, fmt.Sprintf("%9.4f %9.4f p%d ", s.began.Seconds(), s.ended.Seconds(), process) + fmt.Sprintf(format, args...)})
		}
	}
	for _, r := range h.reads.all {
		if h.mayBePartOf(r.item, about) {
			tell(r.span, r.process, "%v", r)
		}
	}
	for n, l := range h.loads.all {
		if h.mayBePartOf(l.item, about) {
			tell(l.span, l.process, "load %d of row %v: version %d, absent %t, error %v", n, l.item, l.version, l.absent, l.err)
		}
	}
	for _, w := range h.writes.all {
		tell(w.span, w.process, "%s %s: versions %v, committed %s, landed %s", w.method, w.shownTag, w.versions, when(w.committed), when(w.landed))
	}
	for _, r := range h.requests.all {
		tell(r.span, r.process, "    %v", r)
	}
	for _, t := range h.troubles.all {
		tell(t.span, t.process, "    %s", t.what)
	}
	for _, r := range h.restarts.all {
		tell(r.span, r.straggler, "shard %d goes back to %s", r.shard, when(r.snapshot))
	}
	for _, u := range h.sessionUse.all {
		tell(u.span, u.process, "%s of %v: error %v", u.method, u.handle, u.err)
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.at, b.at) })
	var text strings.Builder
	for _, l := range lines {
		fmt.Fprintln(&text, l.text)
	}
	return text.String()
}

func (r *read) String() string {
	return fmt.Sprintf("%s of row %v by p%d at %s gave {%s, version %d, absent %t, stale %t, error %v}",
		r.method, r.item, r.process, when(r.began), r.value.Mark, r.value.Version, r.absent, r.stale, r.err)
}

func when(m moment) string {
	if m >= never {
		return "never"
	}
	return fmt.Sprintf("%.4f", m.Seconds())
}
