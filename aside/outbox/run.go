package outbox

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/bestby-go/bestby/internal/task"
)

// This file is Run: which pass comes next, and when.

const (
	longestPause = 5 * time.Second
	pausePerRead = 4 // so a slow read takes at most a fifth of a connection's time

	// pausePerStuckRow keeps the rereading of stuck rows to about a hundredth of a core.
	pausePerStuckRow = time.Millisecond

	probeEvery = time.Second
	probeSize  = 4

	checkEvery        = time.Minute
	checkAfterFailure = 5 * time.Second
)

// A runner makes the passes of one Run.
//
// While rows are stuck, as in an outage of the cache, each complete pass would read them all
// again. So complete passes become rare, and those in between read only newer rows. Each
// second the runner also tries a few of the stuck rows. Once one of them is delivered, the
// next pass is complete.
type runner struct {
	box *Outbox

	stuck      stuckRows
	highest    int64         // the greatest id that was read since the last complete pass began
	backoff    time.Duration // between complete passes; 0 while no row is stuck
	completeAt time.Time
	probeAt    time.Time
}

func (r *runner) run(ctx context.Context) {
	for {
		p := r.nextPass(ctx)
		began := time.Now()
		err := p.run(ctx)
		if err == nil && p.after == 0 {
			r.box.report.completed(began, p.unknown)
		}
		if err != nil && ctx.Err() == nil {
			r.box.report.warn(warning{message: "bestby: the outbox could not deliver everything, and will try again"}, "error", err)
		}
		r.learn(p)
		if !task.Sleep(ctx, r.pauseAfter(p)) {
			return
		}
	}
}

func (r *runner) nextPass(ctx context.Context) *pass {
	p, now := &pass{box: r.box}, time.Now()
	if r.stuck.count == 0 || !now.Before(r.completeAt) {
		return p
	}
	if now.After(r.probeAt) && len(r.stuck.sample) > 0 {
		r.probeAt = now.Add(probeEvery)
		probe, sample := &pass{box: r.box}, r.stuck.sample
		rand.Shuffle(len(sample), func(i, j int) { sample[i], sample[j] = sample[j], sample[i] })
		if delivered := probe.deliver(ctx, sample[:min(len(sample), probeSize)]); len(delivered) > 0 {
			probe.remove(ctx, delivered)
			return p
		}
		p.failure = probe.failure
	}
	p.after = r.highest
	return p
}

func (r *runner) learn(p *pass) {
	if p.after > 0 {
		r.highest = max(r.highest, p.highest)
		for _, stuck := range p.stuck.sample {
			r.stuck.add(stuck)
		}
		return
	}
	r.stuck, r.highest = p.stuck, p.highest
	if r.stuck.count == 0 {
		r.backoff = 0
		return
	}
	r.backoff = min(max(2*r.backoff, r.box.every), longestPause)
	r.completeAt = time.Now().Add(max(r.backoff, time.Duration(r.stuck.count)*pausePerStuckRow))
}

func (r *runner) pauseAfter(p *pass) time.Duration {
	// Even an empty table is slow to read while an old transaction keeps its deleted rows.
	pause := pausePerRead * p.firstReadTook
	if p.unknown > 0 && r.stuck.count == 0 {
		pause = pausePerRead * p.took // the next pass reads the same rows again
	}
	return max(r.box.every, min(pause, longestPause))
}

// keepChecking calls Check until ctx ends.
func (o *Outbox) keepChecking(ctx context.Context) {
	for {
		pause := checkEvery
		if err := o.Check(ctx); err != nil && ctx.Err() == nil {
			o.report.warn(warning{message: "bestby: the outbox's check has failed, so changes may go unnoticed"}, "error", err)
			pause = checkAfterFailure
		}
		if !task.Sleep(ctx, pause) {
			return
		}
	}
}
