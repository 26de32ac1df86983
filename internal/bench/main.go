// Bench times bestby beside other libraries and hand-written code, on servers that
// it starts. The contenders take turns within each round, and every answer is
// checked. It prints the median ratio and its range, as Markdown.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/zeromicro/go-zero/core/logx"
)

type settings struct {
	rounds  int
	turn    time.Duration
	trace   string
	only    *regexp.Regexp
	who     *regexp.Regexp
	ours    *regexp.Regexp
	targets bool
	chart   string
}

func main() {
	var s settings
	flag.IntVar(&s.rounds, "rounds", 3, "how many turns each contender gets")
	flag.DurationVar(&s.turn, "turn", 200*time.Millisecond, "the length of a turn")
	flag.StringVar(&s.trace, "trace", "", "a `file` of key numbers for the cold start and the pages; the default is made up")
	only := flag.String("only", "", "run the rows, and the tables Pages, Races, Deletes and Listeners, that match this `regexp`")
	who := flag.String("who", "", "run the rivals, or with -wide the backends, that match this `regexp`")
	ours := flag.String("ours", "Load|Store", "time the methods of bestby that match this `regexp`")
	wide := flag.Bool("wide", false, "time every operation of bestby, in place of the comparison")
	flag.BoolVar(&s.targets, "targets", false, "print each ratio's target beside it")
	flag.StringVar(&s.chart, "chart", "", "draw the Pages table in this SVG `file`")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	s.only, s.who = must(regexp.Compile(*only)), must(regexp.Compile(*who))
	s.ours = must(regexp.Compile(*ours))
	if s.chart != "" && (*wide || !s.only.MatchString("Pages")) {
		log.Fatal("-chart draws the Pages table, which this run leaves out")
	}
	logging.Disable()
	logx.Disable()
	exitOnSignal()
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}

	fmt.Printf("%s, %s/%s, %d cores; turns of %v\n\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), s.turn)
	if *wide {
		goWide(s)
		return
	}
	compare(s)
}

// exitOnSignal overrides go-zero, which catches these signals and lets the program run on for
// seconds. Ctrl-C and timeout(1) stop the servers too, so it would die of a refused connection.
func exitOnSignal() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() { log.Fatal("stopped by a signal: ", <-signals) }()
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// A scope owns servers and clients, as a test would.
type scope struct{ cleanups []func() }

func within(f func(*scope)) {
	s := &scope{}
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}()
	f(s)
}

func (*scope) Helper()                           {}
func (s *scope) Cleanup(f func())                { s.cleanups = append(s.cleanups, f) }
func (*scope) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (*scope) Skipf(format string, args ...any)  { log.Panicf(format, args...) }

func (s *scope) TempDir() string {
	dir := must(os.MkdirTemp("", "bestby-bench-"))
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
