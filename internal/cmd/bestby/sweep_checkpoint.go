package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const maxCheckpointAge = 24 * time.Hour

// A checkpoint is how far a sweep has come, and what it has counted until there.
type checkpoint struct {
	Sweep  string `json:"bestby_sweep"` // a hash of the plan and the server processes
	Saved  time.Time
	Node   int
	Cursor uint64
	Tally  tally

	path string
}

func hashOf(parts ...any) string {
	return fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%q", fmt.Sprintln(parts...))))
}

func (w *sweeper) resume(ctx context.Context, nodes []node) (*checkpoint, error) {
	job := hashOf(w.Addrs, w.Master, w.DB, w.plan)
	fresh := &checkpoint{Sweep: job, Tally: newTally(time.Now()), path: w.checkpoint}
	identified := true
	for _, n := range nodes { // a cursor means nothing to a server that has restarted
		run := n.InfoMap(ctx, "server").Item("Server", "run_id")
		fresh.Sweep, identified = hashOf(fresh.Sweep, n.name, run), identified && run != ""
	}
	if fresh.path == "" {
		dir, err := os.UserCacheDir()
		if err == nil {
			fresh.path = filepath.Join(dir, "bestby", "sweep-"+job+".json")
			err = os.MkdirAll(filepath.Dir(fresh.path), 0o700)
		}
		if err != nil {
			return nil, failf(exitUsage, "there is no place for the checkpoint; give --checkpoint: %w", err)
		}
	}

	saved := &checkpoint{Tally: newTally(time.Now()), path: fresh.path}
	switch data, err := os.ReadFile(fresh.path); {
	case errors.Is(err, fs.ErrNotExist) || err == nil && len(data) == 0:
	case err != nil || json.Unmarshal(data, saved) != nil || saved.Sweep == "":
		return nil, failf(exitUsage, "%s is not a readable checkpoint; remove it, or give another --checkpoint", fresh.path)
	case !identified:
		fmt.Fprintln(w.stderr, "starting again: without INFO, there is no telling whether a server has restarted")
	case time.Since(saved.Saved) > maxCheckpointAge:
		fmt.Fprintln(w.stderr, "starting again: the checkpoint is more than a day old")
	case saved.Sweep == fresh.Sweep:
		fmt.Fprintf(w.stderr, "resuming after %d keys\n", saved.Tally.Total.Keys)
		return saved, nil
	default:
		fmt.Fprintln(w.stderr, "starting again: the checkpoint is of other flags or servers, or a server has restarted")
	}
	return fresh, fresh.save()
}

func (c *checkpoint) advance(p *page) {
	c.Tally.add(p)
	if c.Cursor = p.next; c.Cursor == 0 {
		c.Node++
	}
}

// save renames, so that a kill leaves the old checkpoint or the new one.
func (c *checkpoint) save() error {
	c.Saved = time.Now()
	data, err := json.Marshal(c)
	if err == nil {
		err = os.WriteFile(c.path+".new", data, 0o600)
	}
	if err == nil {
		err = os.Rename(c.path+".new", c.path)
	}
	if err != nil {
		return failf(exitUsage, "saving the checkpoint: %w", err)
	}
	return nil
}

func (c *checkpoint) remove() error { return os.Remove(c.path) }
