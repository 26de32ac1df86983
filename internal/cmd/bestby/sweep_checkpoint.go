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

// resume returns the saved checkpoint if it still applies, and otherwise a new one.
func (w *sweeper) resume(ctx context.Context, nodes []node) (*checkpoint, error) {
	sweepID := hashOf(w.server.Addrs, w.server.Master, w.server.DB, w.plan)
	path, err := w.checkpointPathFor(sweepID)
	if err != nil {
		return nil, failf(exitUsage, "there is no place for the checkpoint; give --checkpoint: %w", err)
	}
	fresh := &checkpoint{Sweep: sweepID, Tally: newTally(time.Now()), path: path}
	identified := true
	for _, n := range nodes { // a cursor means nothing to a server that has restarted
		runID := n.InfoMap(ctx, "server").Item("Server", "run_id")
		fresh.Sweep = hashOf(fresh.Sweep, n.name, runID)
		identified = identified && runID != ""
	}

	saved := &checkpoint{Tally: newTally(time.Now()), path: path}
	switch data, err := os.ReadFile(path); {
	case errors.Is(err, fs.ErrNotExist), err == nil && len(data) == 0: // nothing to resume
	case err != nil || json.Unmarshal(data, saved) != nil || saved.Sweep == "":
		return nil, failf(exitUsage, "%s is not a readable checkpoint; remove it, or give another --checkpoint", path)
	case !identified:
		fmt.Fprintln(w.call.stderr, "starting again: without INFO, there is no telling whether a server has restarted")
	case time.Since(saved.Saved) > maxCheckpointAge:
		fmt.Fprintln(w.call.stderr, "starting again: the checkpoint is more than a day old")
	case saved.Sweep == fresh.Sweep:
		fmt.Fprintf(w.call.stderr, "resuming after %d keys\n", saved.Tally.Total.Keys)
		return saved, nil
	default:
		fmt.Fprintln(w.call.stderr, "starting again: the checkpoint is of other flags or servers, or a server has restarted")
	}
	return fresh, fresh.save()
}

func (w *sweeper) checkpointPathFor(sweepID string) (string, error) {
	if w.checkpointPath != "" {
		return w.checkpointPath, nil
	}
	userDir, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(userDir, "bestby")
	return filepath.Join(dir, "sweep-"+sweepID+".json"), os.MkdirAll(dir, 0o700)
}

func (c *checkpoint) advance(p *page) {
	c.Tally.add(p)
	c.Cursor = p.next
	if c.Cursor == 0 { // SCAN has finished this node
		c.Node++
	}
}

// save writes a new file and renames it, so that a kill leaves a whole checkpoint, old or new.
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
