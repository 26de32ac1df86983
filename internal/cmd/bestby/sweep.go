package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/bestby-go/bestby/internal/task"
	"github.com/bestby-go/bestby/ttl"
)

const (
	pageSize      = 1000
	pagesAhead    = 2
	saveEvery     = 200 * time.Millisecond
	progressEvery = 2 * time.Second
)

// A sweepPlan is what a sweep is asked to do. A checkpoint serves only the same plan.
type sweepPlan struct {
	Match         string
	SetTTL        ttl.Policy
	DeleteExpired bool
	Apply         bool
}

type sweeper struct {
	call           *call
	server         *server
	plan           sweepPlan
	rate           int           // keys a second; 0 is no limit
	every          time.Duration // 0 for a single sweep
	checkpointPath string
}

func sweep(ctx context.Context, c *call) error {
	w := &sweeper{call: c}
	if err := w.parse(); err != nil {
		return err
	}
	defer w.server.close()
	if err := w.server.connect(ctx); err != nil {
		return err
	}
	for {
		started := time.Now()
		err := w.sweepOnce(ctx)
		_, isPermanent := errors.AsType[failure](err)
		switch {
		case ctx.Err() != nil:
			return errors.New("interrupted; the same command resumes the sweep")
		case w.every == 0, isPermanent:
			return err
		case err != nil:
			c.complain(err) // the next round resumes
		}
		if !task.Sleep(ctx, w.every-time.Since(started)) {
			return nil
		}
	}
}

func (w *sweeper) parse() (err error) {
	flags := w.call.flags
	flags.StringVar(&w.plan.Match, "match", "", "sweep the keys that match this glob `pattern`")
	setTTL := flags.String("set-ttl", "", "give this `lifetime` (with jitter), deadline or preset to keys that have none")
	presetsFile := flags.String("presets", "", "--set-ttl names a preset of this `file`")
	flags.BoolVar(&w.plan.DeleteExpired, "delete-expired", false, "delete bestby entries that can no longer be served")
	flags.BoolVar(&w.plan.Apply, "apply", false, "make the changes, which are otherwise only counted")
	flags.IntVar(&w.rate, "rate", 10_000, "scan at most this many `keys` a second; 0 is no limit")
	flags.StringVar(&w.checkpointPath, "checkpoint", "", "keep progress in this `file`; the default is in the user's cache directory")
	flags.Func("every", "repeat at this `interval`, such as 1h", w.setEvery)
	if w.server, _, err = w.call.parseWithURL(); err != nil {
		return err
	}
	if *setTTL != "" {
		w.plan.SetTTL, err = lifetimeFrom(*setTTL, *presetsFile)
	}
	if err = cmp.Or(err, w.validate()); err != nil {
		return failure{err, exitUsage}
	}
	w.plan.Match = cmp.Or(w.plan.Match, "*")
	return nil
}

// setEvery takes the same units as --set-ttl.
func (w *sweeper) setEvery(text string) error {
	if text == "0" {
		return nil // once
	}
	now := time.Now()
	policy, err := ttl.Parse("lifetime=" + text)
	w.every = policy.Deadline(now).Sub(now)
	if err != nil || w.every <= 0 {
		return errors.New("it is not an interval such as 15m, 1h or 1d")
	}
	return nil
}

func lifetimeFrom(text, presetsFile string) (policy ttl.Policy, err error) {
	parse := ttl.Parse
	if presetsFile != "" { // Parse would take a built-in preset for the file's own
		presets, err := ttl.Load(presetsFile)
		if err != nil {
			return policy, err
		}
		parse = presets.Get
	}
	policy, err = parse(text)
	now := time.Now()
	switch {
	case err != nil:
		return policy, fmt.Errorf("--set-ttl: %w", err)
	case !policy.Limit(now).After(now):
		return policy, fmt.Errorf("--set-ttl: %v is no lifetime from now", policy)
	case policy.Idle() > 0: // nothing will renew these keys
		return ttl.For(policy.Limit(now).Sub(now)), nil
	}
	return policy, nil
}

func (w *sweeper) validate() error {
	switch {
	case w.server.isMemcached():
		return errors.New("sweep cannot run on memcached: it has no scan that can be resumed, and cannot change a lifetime only where there is none")
	case w.plan.Apply && w.plan.Match == "":
		return errors.New("--apply needs --match; for all keys, give --match '*'")
	case w.plan.Apply && w.plan.SetTTL.IsZero() && !w.plan.DeleteExpired:
		return errors.New("--apply needs --set-ttl or --delete-expired")
	case w.rate < 0:
		return errors.New("--rate cannot be negative")
	}
	return nil
}

// sweepOnce sweeps every primary, from where an earlier try stopped.
func (w *sweeper) sweepOnce(ctx context.Context) error {
	nodes, err := w.server.primaries(ctx)
	if err != nil {
		return err
	}
	state, err := w.resume(ctx, nodes)
	if err != nil {
		return err
	}
	for state.Node < len(nodes) {
		if err := w.walk(ctx, nodes[state.Node], state); err != nil {
			return errors.Join(fmt.Errorf("%s: %w", nodes[state.Node].name, err), state.save())
		}
	}
	report := state.Tally.report(w.plan)
	return errors.Join(w.call.print(report, report.write), state.remove())
}

// walk sweeps one node. It processes a few pages at once, so that this process and
// the server are both busy.
func (w *sweeper) walk(ctx context.Context, n node, state *checkpoint) error {
	group, ctx := errgroup.WithContext(ctx)
	pages, cursor := make(chan *page, pagesAhead), state.Cursor
	group.Go(func() error {
		defer close(pages)
		return w.scan(ctx, n, cursor, func(p *page) {
			group.Go(func() error { return w.process(ctx, n, p) })
			select {
			case pages <- p:
			case <-ctx.Done():
			}
		})
	})
	group.Go(func() error { return w.record(ctx, n, pages, state) })
	return group.Wait()
}

// scan passes each page from cursor on to found, at the sweep's rate.
func (w *sweeper) scan(ctx context.Context, n node, cursor uint64, found func(*page)) error {
	size, limit := pageSize, rate.Inf
	if w.rate > 0 {
		size, limit = min(size, max(1, w.rate/10)), rate.Limit(w.rate) // ten pages a second or more
	}
	limiter := rate.NewLimiter(limit, size)
	for {
		if err := limiter.WaitN(ctx, size); err != nil {
			return err
		}
		keys, next, err := n.Scan(ctx, cursor, w.plan.Match, int64(size)).Result()
		if err != nil {
			return err
		}
		found(&page{keys: keys, next: next, done: make(chan struct{})})
		if next == 0 {
			return ctx.Err() // if ctx has ended, found may have dropped the page
		}
		cursor = next
	}
}

// record adds pages to the checkpoint in the order of the scan, so that its cursor
// never passes an unfinished one.
func (w *sweeper) record(ctx context.Context, n node, pages <-chan *page, state *checkpoint) error {
	saved, shown := time.Now(), time.Now()
	for p := range pages {
		select {
		case <-p.done:
		case <-ctx.Done():
			return ctx.Err()
		}
		state.advance(p)
		if time.Since(saved) > saveEvery {
			if err := state.save(); err != nil {
				return err
			}
			saved = time.Now()
		}
		if time.Since(shown) > progressEvery {
			shown = time.Now()
			fmt.Fprintf(w.call.stderr, "%d keys so far; on %s, about %.0f%% done\n", state.Tally.Total.Keys, n.name, 100*fractionOf(p.next))
		}
	}
	return nil
}
