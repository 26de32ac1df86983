// Bestby checks a cache server, and looks after its keys.
//
//	bestby doctor URL                  checks the server's settings and health
//	bestby sweep URL --match PATTERN   reports on Redis keys, and sets missing lifetimes
//	bestby inspect URL KEY             shows one entry
//	bestby delete URL NAME KEY...      invalidates keys or tags of a Cache
//	bestby clear URL NAME              invalidates a whole Cache
//	bestby presets FILE                checks a presets file
//
// Run "bestby help" for the URLs and the exit codes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	_ "time/tzdata" // for hosts without a zone database

	"github.com/redis/go-redis/v9/logging"
)

const usage = `Usage:
  bestby doctor URL                  check the server's settings and health
  bestby sweep URL --match PATTERN   report on Redis keys, and set missing lifetimes
  bestby inspect URL KEY             show one entry
  bestby delete URL NAME KEY...      invalidate keys of a Cache, or with --tags its tags
  bestby clear URL NAME              invalidate a whole Cache
  bestby presets FILE                check a presets file

Each command takes --json, and lists its flags with --help.
Put -- before a key that starts with a dash.

URLs:
  redis://[user:password@]host:port[/db]    rediss:// for TLS; a Cluster is detected
  redis://sentinel:port?master_name=NAME    Sentinel
  unix://[user:password@]/path[?db=N]       Redis on a socket
  memcached://[user:password@]host:port     ?tls=true for TLS
  Add ?addr=host:port for each further server. $BESTBY_PASSWORD can hold the password.
  A Redis URL takes go-redis's options, and can start with valkey:// or valkeys://.

Exit codes:
  0  all is well
  1  doctor found a problem, inspect found no entry, or the presets file is wrong
  2  the command line is wrong
  3  the server is unreachable or refused, or the command was interrupted
`

const (
	exitProblem = 1
	exitUsage   = 2
	exitServer  = 3
)

// A failure is an error with an exit code. Any other error is exitServer.
type failure struct {
	error
	code int
}

func failf(code int, format string, args ...any) error {
	return failure{fmt.Errorf(format, args...), code}
}

func main() {
	logging.Disable() // the driver would repeat each failure
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		fmt.Fprint(stderr, usage)
		return exitUsage
	}
	if slices.Contains([]string{"help", "-h", "-help", "--help"}, args[0]) {
		fmt.Fprint(stdout, usage)
		return 0
	}
	c := &call{flags: flag.NewFlagSet(args[0], flag.ContinueOnError), args: args[1:], stdout: stdout, stderr: stderr}
	c.flags.BoolVar(&c.json, "json", false, "print JSON")
	err := failf(exitUsage, "the first argument must be doctor, sweep, inspect, delete, clear or presets; see bestby help")
	commands := map[string]func(context.Context, *call) error{
		"doctor": doctor, "sweep": sweep, "inspect": inspect, "delete": deleteEntries, "clear": clearCache, "presets": presets,
	}
	if command := commands[args[0]]; command != nil {
		err = command(ctx, c)
	}
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	c.complain(err)
	if f, ok := errors.AsType[failure](err); ok {
		return f.code
	}
	return exitServer
}
