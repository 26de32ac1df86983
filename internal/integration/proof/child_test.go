//go:build unix

package proof

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

var (
	long       = flag.Bool("long", false, "use full sizes, and fail on the time bounds, which a busy machine cannot meet")
	operations = flag.Int("ops", 0, "the least number of operations in each run of the fault harness")
	seed       = flag.Uint64("seed", 1, "the seed of the fault harness")
)

// sized picks by the -long flag.
func sized[T any](short, full T) T {
	if *long {
		return full
	}
	return short
}

// alone runs a test in parallel, unless it measures.
func alone(t *testing.T) {
	if !*long {
		t.Parallel()
	}
}

func within(t *testing.T, what string, took, bound time.Duration) {
	t.Helper()
	if t.Logf("%s: %v", what, took); *long && took > bound {
		t.Errorf("%s took longer than %v", what, bound)
	}
}

const roleVariable = "BESTBY_PROOF_ROLE"

// A role is what this binary does when it is started as a child. With neither
// Traffic nor Service, it obeys commands.
type role struct {
	Target  target
	Traffic *traffic
	Service *service // it has its own Target
}

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	log.SetOutput(os.Stderr)
	text, isChild := os.LookupEnv(roleVariable)
	if !isChild {
		os.Exit(m.Run())
	}
	var r role
	must(0, json.Unmarshal([]byte(text), &r))
	switch {
	case r.Traffic != nil:
		r.Traffic.run(r.Target)
	case r.Service != nil:
		r.Service.serve()
	default:
		obey(r.Target)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// child is a process that takes commands and prints lines.
type child struct {
	*exec.Cmd
	t     *testing.T
	in    io.WriteCloser
	lines *bufio.Scanner
}

func spawn(t *testing.T, r role) *child {
	c := &child{Cmd: testserver.Command(must(os.Executable())), t: t}
	c.Env = append(os.Environ(), roleVariable+"="+string(must(json.Marshal(r))), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	c.in, c.lines, c.Stderr = must(c.StdinPipe()), bufio.NewScanner(must(c.StdoutPipe())), os.Stderr
	must(0, c.Start())
	t.Cleanup(c.kill)
	c.hear()
	return c
}

func (c *child) tell(words ...any) { fmt.Fprintln(c.in, words...) }

func (c *child) hear() []string {
	c.t.Helper()
	if !c.lines.Scan() {
		c.t.Fatal("a child process ended early")
	}
	return strings.Fields(c.lines.Text())
}

func (c *child) kill() {
	_ = c.Process.Kill() // it may have ended
	_ = c.Wait()
}
