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

// A plan is what a sweep is asked to do. A checkpoint serves only the same plan.
type plan struct {
	Match         string
	SetTTL        ttl.Policy
	DeleteExpired bool
	Apply         bool
}

type sweeper struct {
	*call
	*server
	plan
	rate       int
	every      time.Duration
	checkpoint string
}

func sweep(ctx context.Context, c *call) (err error) {
	w := &sweeper{call: c}
	c.StringVar(&w.Match, "match", "", "sweep the keys that match this glob `pattern`")
	setTTL := c.String("set-ttl", "", "give this `lifetime` (with jitter), deadline or preset to keys that have none")
	presetsFile := c.String("presets", "", "--set-ttl names a preset of this `file`")
	c.BoolVar(&w.DeleteExpired, "delete-expired", false, "delete bestby entries that are past all use")
	c.BoolVar(&w.Apply, "apply", false, "make the changes, which are otherwise only counted")
	c.IntVar(&w.rate, "rate", 10_000, "scan at most this many `keys` a second; 0 is no limit")
	c.StringVar(&w.checkpoint, "checkpoint", "", "keep progress in this `file`; the default is in the user's cache directory")
	c.Func("every", "repeat at this `interval`, such as 1h", w.setEvery)
	if w.server, _, err = c.parseWithURL(); err != nil {
		return err
	}
	if *setTTL != "" {
		w.SetTTL, err = lifetimeFrom(*setTTL, *presetsFile)
	}
	if err = cmp.Or(err, w.validate()); err != nil {
		return failure{err, exitUsage}
	}
	w.Match = cmp.Or(w.Match, "*")
	defer w.close()
	if err := w.connect(ctx); err != nil {
		return err
	}
	for {
		started := time.Now()
		err := w.once(ctx)
		if ctx.Err() != nil {
			return errors.New("interrupted; the same command resumes the sweep")
		}
		if _, final := errors.AsType[failure](err); w.every == 0 || final {
			return err
		}
		if err != nil {
			c.complain(err) // the next round resumes
		}
		if !task.Sleep(ctx, w.every-time.Since(started)) {
			return nil
		}
	}
}

// setEvery takes the same units as --set-ttl.
func (w *sweeper) setEvery(text string) error {
	if text == "0" {
		return nil // once
	}
	now := time.Now()
	policy, err := ttl.Parse("lifetime=" + text)
	if w.every = policy.Deadline(now).Sub(now); err != nil || w.every <= 0 {
		return errors.New("it is no interval such as 15m, 1h or 1d")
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
	case w.isMemcached():
		return errors.New("sweep cannot run on memcached: it has no scan that can be resumed, and cannot change a lifetime only where there is none")
	case w.Apply && w.Match == "":
		return errors.New("--apply needs --match; for all keys, give --match '*'")
	case w.Apply && w.SetTTL.IsZero() && !w.DeleteExpired:
		return errors.New("--apply needs --set-ttl or --delete-expired")
	case w.rate < 0:
		return errors.New("--rate cannot be negative")
	}
	return nil
}

// once sweeps every primary, from where an earlier try stopped.
func (w *sweeper) once(ctx context.Context) error {
	nodes, err := w.primaries(ctx)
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
	return errors.Join(w.print(report, report.write), state.remove())
}

// walk works on a few pages at once, so that this process and the server are both
// busy, and counts them in order, so that the cursor never passes an unfinished one.
func (w *sweeper) walk(ctx context.Context, n node, state *checkpoint) error {
	group, ctx := errgroup.WithContext(ctx)
	pages, cursor := make(chan *page, pagesAhead), state.Cursor
	group.Go(func() error {
		defer close(pages)
		size, limit := pageSize, rate.Inf
		if w.rate > 0 {
			size, limit = min(size, max(1, w.rate/10)), rate.Limit(w.rate)
		}
		for limiter := rate.NewLimiter(limit, size); ; {
			if err := limiter.WaitN(ctx, size); err != nil {
				return err
			}
			p, err := w.scan(ctx, n, cursor, size)
			if err != nil {
				return err
			}
			group.Go(func() error { return w.process(ctx, n, p) })
			select {
			case pages <- p:
			case <-ctx.Done():
				return ctx.Err()
			}
			if cursor = p.next; cursor == 0 {
				return nil
			}
		}
	})
	group.Go(func() error {
		saved, shown := time.Now(), time.Now()
		for p := range pages {
			select {
			case <-p.done:
			case <-ctx.Done():
				return ctx.Err()
			}
			if state.advance(p); time.Since(saved) > saveEvery {
				if err := state.save(); err != nil {
					return err
				}
				saved = time.Now()
			}
			if time.Since(shown) > progressEvery {
				shown = time.Now()
				fmt.Fprintf(w.stderr, "%d keys so far; on %s, about %.0f%% done\n", state.Tally.Total.Keys, n.name, 100*fractionOf(p.next))
			}
		}
		return nil
	})
	return group.Wait()
}
