package sim

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bestby-go/bestby/aside"
)

// rounding is the precision of stored times.
const rounding = ms

// checks has each promise. Later checks rely on Same.
var checks = []struct {
	promise string
	find    func(*history) *violation
}{
	{"Same", checkSame},
	{"Fresh, Crash-safe, Owed or On time", checkAnswers},
	{"On time", checkServerLifetimes},
	{"On time or Single use", checkStoreOnTime},
	{"Once", checkOnce},
	{"Absent", checkFailuresAreForgotten},
	{"Up", checkUp},
	{"Up", checkStoreUp},
	{"Owed", checkOwedLands},
	{"Single use", checkSingleUse},
	{"Single use", checkFailedRenames},
	{"Contained", checkContained},
	{"MaxLoads", checkMaxLoads},
	{"No worse", checkNestedLoads},
	{"MaxBatch", checkMaxBatch},
}

// A violation says what broke a promise, and which part of the history to show.
type violation struct {
	about item
	at    moment
	what  string
}

func violated(about item, at moment, format string, args ...any) *violation {
	return &violation{about, at, fmt.Sprintf(format, args...)}
}

func checkSame(h *history) *violation {
	for _, r := range h.reads.all {
		if r.hasValue() {
			l := h.loads.all[r.value.Load]
			if want := newRow(r.value.Load, l.version); l.item != r.item || !reflect.DeepEqual(r.value, want) {
				return violated(r.item, r.ended, "%v: got %+v, want %+v of row %v", r, r.value, want, l.item)
			}
		}
		if r.absent && r.err != nil && (!errors.Is(r.err, sql.ErrNoRows) || !errors.Is(r.err, errNoSuchRow)) {
			return violated(r.item, r.ended, "%v, want an error that matches every sentinel", r)
		}
	}
	return nil
}

var markPattern = regexp.MustCompile(`<load (\d+)>`)

// checkServerLifetimes finds an entry that the server is told to keep for ever, or to drop early.
func checkServerLifetimes(h *history) *violation {
	for _, r := range h.requests.all {
		for _, op := range r.ops {
			if !op.Delete && op.TTL == 0 && !strings.HasSuffix(op.Key, ":#clear") {
				return violated(item{}, r.began, "%v, want a lifetime", r)
			}
			if mark := markPattern.FindSubmatch(op.Value); mark != nil {
				l := h.loads.all[must(strconv.Atoi(string(mark[1])))]
				if deadline := h.earliestDeadline(l); r.began+op.TTL < deadline {
					return violated(l.item, r.began, "%v, want it kept until %s", r, when(deadline))
				}
			}
		}
	}
	return nil
}

// earliestDeadline is when l's entry may expire, by itself or with one of its parts.
func (h *history) earliestDeadline(l *load) moment {
	deadline := l.began + h.shortestLifetime(l)
	for _, part := range l.parts {
		for _, r := range append([]*read{part}, part.gave...) {
			if r.failed() {
				continue
			}
			for _, source := range h.sourcesOf(r, r.ended) {
				deadline = min(deadline, h.earliestDeadline(source))
			}
		}
	}
	return deadline
}

// checkFailuresAreForgotten finds a read that got the error of a query that was over before it began.
func checkFailuresAreForgotten(h *history) *violation {
	const cleanUp = 3 * backendTimeout // the query's lease is still being removed
	for _, r := range h.reads.all {
		if failure, ok := errors.AsType[*queryError](r.err); ok && r.began > failure.query.ended+cleanUp {
			return violated(r.item, r.ended, "%v, from a query that ended at %s; want a new query", r, when(failure.query.ended))
		}
	}
	return nil
}

// checkUp finds a read that outstays its context, or fails for a reason other than its caller or the database.
func checkUp(h *history) *violation {
	for _, r := range h.reads.all {
		if r.ended-r.began >= patience {
			return violated(r.item, r.began+time.Second, "%v, want an answer within %v", r, patience)
		}
		if due := h.dueAt(r); r.ended > due {
			return violated(r.item, r.ended, "%v at %s, want it to return by %s", r, when(r.ended), when(due))
		}
		if r.failed() && !h.explains(r) {
			return violated(r.item, r.ended, "%v, want an answer from the database", r)
		}
	}
	return nil
}

// dueAt is when r must have returned. Get waits for its own loader, and a read may notice its context late.
func (h *history) dueAt(r *read) moment {
	due := r.leaves
	for _, l := range h.loads.all {
		if l.passedTo == r.call {
			due = max(due, l.ended)
		}
	}
	return due + backendTimeout
}

// queriesAround returns the queries of r's Cache whose outcome r could have shared, or waited for.
func (h *history) queriesAround(r *read) (queries []*query) {
	for _, l := range h.loads.all {
		if l.process == r.process && l.table == r.table && l.overlaps(span{r.began - loadTimeout, r.ended}) {
			queries = append(queries, l.query)
		}
	}
	return slices.Compact(queries)
}

func (h *history) explains(r *read) bool {
	_, queryFailed := errors.AsType[*queryError](r.err)
	switch {
	case queryFailed:
		return true
	case r.method == "Peek" && errors.Is(r.err, aside.ErrMiss):
		return true
	case errors.Is(r.err, aside.ErrOverloaded):
		return len(h.queriesAround(r)) >= h.MaxLoads
	case r.ended >= r.leaves:
		return isContextError(r.err)
	case errors.Is(r.err, context.DeadlineExceeded):
		return slices.ContainsFunc(h.queriesAround(r), h.timedOut)
	}
	return false
}

// timedOut reports whether q may have used up LoadTimeout. With TagsFor, that
// time also covers another query and the reading of tags.
func (h *history) timedOut(q *query) bool {
	if h.Tables[q.table].TagsFor {
		return q.ended-q.began >= loadTimeout/2
	}
	return q.ended-q.began >= loadTimeout
}

func isContextError(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// checkOwedLands finds an invalidation that failed without ErrPending, or that a living process never delivered.
func checkOwedLands(h *history) *violation {
	for _, w := range h.writes.all {
		if w.err != nil {
			return violated(item{}, w.ended, "%s by p%d at %s gave %v, want it to land", w.method, w.process, when(w.began), w.err)
		}
	}
	return nil
}

// checkContained finds a call's loader that runs outside that call, and a Cache's loader that sees a caller's context.
func checkContained(h *history) *violation {
	for _, l := range h.loads.all {
		if c := l.passedTo; c != nil && (l.began < c.began || l.ended > c.ended) {
			return violated(l.item, l.ended, "a loader ran during %v, want it within its %s during %v", l.span, c.method, c.span)
		}
		if l.contextOf != l.passedTo {
			return violated(l.item, l.ended, "a loader has the context of call %+v, want that of %+v", l.contextOf, l.passedTo)
		}
	}
	return nil
}

func checkMaxBatch(h *history) *violation {
	for _, l := range h.loads.all {
		if l.rows > h.MaxBatch {
			return violated(l.item, l.began, "a loader was given %d keys, want at most %d", l.rows, h.MaxBatch)
		}
	}
	return nil
}

func checkMaxLoads(h *history) *violation {
	return h.tooManyLoaders(func(l *load) bool { return !h.isNested(l) }, func(int) int { return h.MaxLoads })
}

// checkNestedLoads finds more loaders than the slots of all depths allow.
func checkNestedLoads(h *history) *violation {
	return h.tooManyLoaders(func(*load) bool { return true }, func(table int) int {
		depths := len(h.Tables) - table
		if h.OwnKeyRate > 0 {
			depths *= 2
		}
		return depths * h.MaxLoads
	})
}

// tooManyLoaders finds a Cache that runs more loaders at once than its limit, among those that count.
func (h *history) tooManyLoaders(counts func(*load) bool, limit func(table int) int) *violation {
	var running []*query // loads are recorded in the order of their start
	for _, l := range h.loads.all {
		if l.isInWrite() || !counts(l) || slices.Contains(running, l.query) {
			continue
		}
		running = append(slices.DeleteFunc(running, func(q *query) bool { return q.ended <= l.began }), l.query)
		n := 0
		for _, q := range running {
			if q.process == l.process && q.table == l.table {
				n++
			}
		}
		if n > limit(l.table) {
			return violated(l.item, l.began, "p%d runs %d loaders at %s, want at most %d", l.process, n, when(l.began), limit(l.table))
		}
	}
	return nil
}

// isInWrite reports whether q may have seen what a transaction has not committed.
func (q *query) isInWrite() bool { return q.passedTo != nil && q.passedTo.inWrite }

// isNested reports whether l may be for a read inside a loader. A Cache's loader cannot tell who asked.
func (h *history) isNested(l *load) bool {
	if l.passedTo != nil {
		return l.passedTo.inLoader
	}
	const leasing = 4 * backendTimeout // the load goes on if its caller leaves
	return slices.ContainsFunc(h.nested.all, func(r *read) bool {
		return strings.HasPrefix(r.method, "Load") && r.process == l.process && r.table == l.table && r.overlaps(span{l.began - leasing, l.began})
	})
}
