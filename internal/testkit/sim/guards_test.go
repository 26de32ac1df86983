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

func TestTheDefaultRunCatchesTheRemovalOfEachGuard(t *testing.T) {
	if !*removeGuards {
		t.Skip("it compiles the library once for each guard; run with -guards")
	}
	for _, g := range guards {
		t.Run(g.name, func(t *testing.T) {
			path, text := g.without(t)
			changed, overlay := filepath.Join(t.TempDir(), "changed.go"), filepath.Join(t.TempDir(), "overlay.json")
			files := map[string][]byte{
				changed: []byte(text),
				overlay: must(json.Marshal(map[string]any{"Replace": map[string]string{path: changed}})),
			}
			for name, content := range files {
				if err := os.WriteFile(name, content, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			output, _ := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-count=1", "-timeout=2m", "-run=Promise", ".").CombinedOutput()
			found := brokenPromise.FindSubmatch(output)
			if found == nil {
				t.Fatalf("want a broken promise, got:\n%s", output)
			}
			t.Logf("%s: %s", found[1], found[2])
		})
	}
}
