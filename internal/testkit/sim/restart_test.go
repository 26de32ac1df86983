package sim

import (
	"slices"
	"time"

	"github.com/bestby-go/bestby/backend"
)

const (
	// repeatWithin is how soon after a server's return a process repeats the deletes that it lost.
	repeatWithin = 2 * time.Second

	nobody = -1 // in place of a process
)

// A restart takes one shard back to a snapshot, in a new life. A failover is a restart
// after which one process, the straggler, goes on talking to the old primary.
type restart struct {
	span      // from the start of the new life to the end of the old primary
	snapshot  moment
	shard     int
	rows      []item // those that the shard holds
	straggler int
}

// restart takes a snapshot of a shard, lets the callers work, and then goes back to it.
func (w *world) restart(n int) {
	d, s, shard := w.dice, w.scenario, &w.shards[n]
	r := &restart{shard: n, straggler: nobody}
	var next *server
	var gap *request
	for {
		r.snapshot, next = w.history.now(), shard.snapshot()
		gap = w.awaitSlowDelete(n, d.upTo(s.SnapshotAge))
		if gap != nil || !s.AimedRestarts || w.isHealed() || d.chance(0.1) {
			break
		}
		_ = next.Close() // try again, with a snapshot that has what is deleted next
	}

	p := w.anyProcess()
	for _, it := range s.items() {
		if shardOf(p.caches[it.table].ServerKey(it.id)) == n {
			r.rows = append(r.rows, it)
		}
	}
	r.span = span{w.history.now(), w.history.now()}
	if s.FailoverTime > 0 {
		r.straggler, r.ended = p.id, never
	}
	w.history.restarts.add(r)
	shard.promote(next, r.straggler)
	if s.FailoverTime > 0 {
		w.actors.Go(func() { // the straggler changes a row that the others may have cached anew
			if time.Sleep(d.upTo(s.FailoverTime / 2)); r.rows != nil {
				p.write(pick(d, r.rows...))
			}
		})
		gap = w.awaitSlowDelete(n, d.upTo(s.FailoverTime))
		w.history.restarts.mu.Lock()
		r.ended = w.history.now()
		w.history.restarts.mu.Unlock()
	}
	if err := shard.retire(); err != nil {
		w.t.Error(err)
	}

	down := outage{refused, r.ended + d.upTo(s.Downtime)}
	for _, p := range w.living() {
		switch {
		case s.Downtime > 0:
			p.link.cut(n, down)
		case gap != nil && gap.process == p.id:
			// Another request meets the new life, while the old one's reply is on its way.
			w.actors.Go(func() { p.link.Get(p.life, gap.keys[:1], make([]backend.Result, 1)) })
		}
	}
	w.actors.Go(func() {
		time.Sleep(repeatWithin + rounding)
		w.anyProcess().getEverySession()
	})
}

// awaitSlowDelete waits for so long, and returns nil. With AimedRestarts it returns early, with a
// delete that the shard has taken but not yet answered. A restart would seldom hit that gap by chance.
func (w *world) awaitSlowDelete(shard int, longest time.Duration) *request {
	select {
	case r := <-w.shards[shard].slowDeletes:
		return r
	case <-time.After(longest):
		return nil
	}
}

// reaches returns when a process begins to talk to the new life.
func (r *restart) reaches(process int) moment {
	if process == r.straggler {
		return r.ended
	}
	return r.began
}

// mayLose reports whether r may have undone what a process wrote during s.
func (r *restart) mayLose(process int, s span) bool {
	return s.overlaps(span{r.snapshot, r.reaches(process)})
}

// restarted reports whether a restart or a failover was under way during s.
func (h *history) restarted(s span) bool {
	h.restarts.mu.Lock()
	defer h.restarts.mu.Unlock()
	return slices.ContainsFunc(h.restarts.all, func(r *restart) bool { return r.overlaps(s) })
}

// repeatedBy returns when a process must have repeated what it lost in r. For that
// process, the server has returned only once the link works.
func (h *history) repeatedBy(process int, r *restart) moment {
	due := r.reaches(process) + repeatWithin
	for _, t := range h.troubles.all { // they are in the order of their start
		switch {
		case t.process != process || t.began > due:
		case t.what == death:
			return never
		default:
			due = max(due, t.ended+repeatWithin)
		}
	}
	return due
}
