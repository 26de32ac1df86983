// Package testserver gives tests and benchmarks real servers, and a relay that
// puts faults between them and their clients.
//
// A server comes from the environment if its address is given there, and else is
// started from PATH. If it is missing the test is skipped, or fails when
// BESTBY_REQUIRE_SERVERS is set.
package testserver

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"
)

// T is the part of testing.TB that is needed, so that a program can supply it.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	TempDir() string
}

// Namespace returns a name that no other test uses on a shared server.
func Namespace() string { return "test-" + rand.Text()[:10] }

// Eventually waits until done reports true. The limit is generous: it is for a
// test that would otherwise hang, and measures nothing.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(min(time.Millisecond+time.Since(start)/20, 50*time.Millisecond)) {
		if time.Since(start) > time.Minute {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func find(t T, program, howToGet string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		stop := t.Skipf
		if os.Getenv("BESTBY_REQUIRE_SERVERS") != "" {
			stop = t.Fatalf
		}
		stop("%s is missing: %s (see CONTRIBUTING.md)", program, howToGet)
	}
	return path
}

// reservePort stays below the range of outgoing connections, and claims the port
// by its UDP twin, so that nothing takes it while its server is stopped.
func reservePort(t T) string {
	t.Helper()
	for range 1000 {
		port := strconv.Itoa(10000 + mathrand.IntN(20000))
		claim, err := net.ListenPacket("udp", loopback(port))
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if canListen(port) {
			return port
		}
	}
	t.Fatalf("no port is free")
	return ""
}

// canListen keeps forks out. A child would hold the probe's socket until its exec, and
// so could pass for a server that has started.
func canListen(port string) bool {
	defer blockForks()()
	probe, err := net.Listen("tcp", loopback(port))
	return err == nil && probe.Close() == nil
}

// Port returns a free port, which stays reserved until the test ends.
func Port(t T) string { return reservePort(t) }

func loopback(port string) string { return "127.0.0.1:" + port }

// Server is a process that the test owns.
type Server struct {
	Addr string

	t       T
	command []string
	log     string
	dir     string // where Redis keeps its files
	asUser  bool   // it refuses to run as root
	process *os.Process
	exited  chan struct{}
}

func newServer(t T) (s *Server, port string) {
	port = reservePort(t)
	s = &Server{Addr: loopback(port), t: t, log: filepath.Join(t.TempDir(), "log")}
	t.Cleanup(s.Stop)
	return s, port
}

// Start starts a stopped server again, and waits until it listens.
func (s *Server) Start() {
	s.t.Helper()
	log, err := os.Create(s.log)
	must(s.t, err)
	defer log.Close()
	cmd := Command(s.command[0], s.command[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	if s.asUser {
		dropRoot(cmd)
	}
	must(s.t, cmd.Start())
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // it is killed
		close(exited)
	}()
	Eventually(s.t, fmt.Sprint(s.command, " listens"), func() bool {
		select {
		case <-exited:
			output, _ := os.ReadFile(s.log)
			s.t.Fatalf("%v exited:\n%s", s.command, output)
		default:
		}
		conn, err := net.Dial("tcp", s.Addr)
		return err == nil && conn.Close() == nil
	})
}

// Pid returns the id of the server's process.
func (s *Server) Pid() int { return s.process.Pid }

// Stop kills the server.
func (s *Server) Stop() {
	if s.process != nil {
		_ = s.process.Kill() // it may have exited
		<-s.exited
	}
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
