package upgrade

import (
	"bufio"
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	// These imports and peerSource make go test discard its cached result when the peer changes.
	_ "github.com/bestby-go/bestby/aside"
	_ "github.com/bestby-go/bestby/backend/goredis"
	_ "github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

const (
	oldCommit = "abd179dcb91018384d3d834cfd8f4057bc09a0a7" // release 0.2
	root      = "../../.."
)

//go:embed testdata/peer/main.go
var peerSource []byte

// extractOld returns a directory that holds release 0.2.
func extractOld(t *testing.T) string {
	t.Helper()
	if out, err := exec.Command("git", "-C", root, "cat-file", "-e", oldCommit).CombinedOutput(); err != nil {
		stop := t.Skipf
		if os.Getenv("BESTBY_REQUIRE_SERVERS") != "" {
			stop = t.Fatalf
		}
		stop("this test needs git, and a clone with commit %s: %v\n%s", oldCommit, err, out)
	}
	archive, dir := filepath.Join(t.TempDir(), "old.tar"), t.TempDir()
	run(t, root, "git", "archive", "-o", archive, oldCommit)
	run(t, dir, "tar", "-xf", archive)
	return dir
}

// build compiles the peer against the library in dir, and returns the program's path.
func build(t *testing.T, dir string) string {
	t.Helper()
	out := t.TempDir()
	source, program := filepath.Join(out, "main.go"), filepath.Join(out, "peer")
	if err := os.WriteFile(source, peerSource, 0o600); err != nil {
		t.Fatal(err)
	}
	run(t, dir, "go", "build", "-o", program, source)
	return program
}

func run(t *testing.T, dir, name string, args ...string) {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "GOWORK=off") // so that dir alone chooses the library
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

// A peer is a running process of testdata/peer, which lists the commands.
type peer struct {
	t       *testing.T
	version string
	in      io.Writer
	out     *bufio.Scanner
}

func start(t *testing.T, version, program string, args ...string) *peer {
	t.Helper()
	cmd := testserver.Command(program, args...)
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return &peer{t: t, version: version, in: in, out: bufio.NewScanner(out)}
}

func (p *peer) ask(command string) string {
	p.t.Helper()
	if _, err := fmt.Fprintln(p.in, command); err != nil {
		p.t.Fatalf("%s: %s: %v", p.version, command, err)
	}
	if !p.out.Scan() {
		p.t.Fatalf("%s: %s: the process ended without an answer", p.version, command)
	}
	return p.out.Text()
}

func (p *peer) expect(command, want string) {
	p.t.Helper()
	if got := p.ask(command); got != want {
		p.t.Fatalf("%s: %s = %q, want %q", p.version, command, got, want)
	}
}

// fill loads an entry, named by its cache and key, until it is cached. A cache
// need not store every load. Each load must return text, and so no older entry.
func (p *peer) fill(entry, text string) {
	p.t.Helper()
	testserver.Eventually(p.t, p.version+" caches "+entry, func() bool {
		p.expect("load "+entry+" "+text, text)
		return p.ask("peek "+entry) == text
	})
}

// keepCopy loads an entry until the local tier answers with text.
func (p *peer) keepCopy(entry, text string) {
	p.t.Helper()
	testserver.Eventually(p.t, p.version+" has a local copy of "+entry+" with "+text, func() bool {
		before := p.ask("local-hits")
		return p.ask("load "+entry+" "+text) == text && p.ask("local-hits") != before
	})
}
