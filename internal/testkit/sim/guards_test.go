package sim

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

var removeGuards = flag.Bool("guards", false, "remove each guard in turn, and expect the simulation to fail")

// A guard is code that closes a race. Its edits remove it.
type guard struct {
	name  string
	file  string // under internal
	edits []edit
}

type edit struct{ old, new string }

// without returns the guard's file, and its text without the guard.
func (g guard) without(t *testing.T) (path, text string) {
	path = must(filepath.Abs(filepath.Join("../..", g.file)))
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	text = strings.ReplaceAll(string(source), "\r\n", "\n")
	for _, e := range g.edits {
		if n := strings.Count(text, e.old); n != 1 {
			t.Fatalf("%s has this text %d times, want once; update the table, and run with -guards:\n%s", g.file, n, e.old)
		}
		text = strings.Replace(text, e.old, e.new, 1)
	}
	return path, text
}

func TestEachGuardIsWhereTheTableSays(t *testing.T) {
	for _, g := range guards {
		t.Run(g.name, func(t *testing.T) { g.without(t) })
	}
}

var brokenPromise = regexp.MustCompile(`(?s)FAIL: \S+/(seed=\d+).*?broken promise: ([^\n]*)`)

// searchTime bounds the search for a broken promise. It is far more than any guard
// needs, because a seed does not fix the scheduler, and the machine may be busy.
const searchTime = 2 * time.Minute

func TestTheSimulationCatchesTheRemovalOfEachGuard(t *testing.T) {
	if !*removeGuards {
		t.Skip("it compiles the library once for each guard; run with -guards")
	}
	for _, g := range guards {
		t.Run(g.name, func(t *testing.T) {
			t.Parallel()
			simulation := exec.CommandContext(t.Context(), g.buildWithout(t),
				"-test.run=Promise", "-for="+searchTime.String(), "-test.timeout="+(2*searchTime).String())
			began := time.Now()
			output, err := simulation.CombinedOutput()
			found := brokenPromise.FindSubmatch(output)
			switch {
			case err == nil:
				t.Fatalf("every promise held for %v without this guard, want a broken one", searchTime)
			case found == nil:
				t.Fatalf("the simulation ended with %v, want a broken promise:\n%s", err, output)
			}
			t.Logf("after %v, %s: %s", time.Since(began).Round(ms), found[1], found[2])
		})
	}
}

// buildWithout compiles the simulation against a library that lacks g, and returns the program's path.
func (g guard) buildWithout(t *testing.T) string {
	path, text := g.without(t)
	dir := t.TempDir()
	changed, overlay, program := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "sim.exe")
	files := map[string][]byte{
		changed: []byte(text),
		overlay: must(json.Marshal(map[string]any{"Replace": map[string]string{path: changed}})),
	}
	for name, content := range files {
		if err := os.WriteFile(name, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	// Linking is quicker without symbols.
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-o", program, "-overlay", overlay, "-tags=invariants", "-vet=off", "-ldflags=-s -w", ".")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%s does not compile with this guard's edits; update the table: %v\n%s", g.file, err, output)
	}
	return program
}
