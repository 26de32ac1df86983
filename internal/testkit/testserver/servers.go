package testserver

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

// Redis returns the address of a server that others may share: never flush it.
func Redis(t T) string {
	t.Helper()
	if addr := os.Getenv("BESTBY_REDIS_ADDR"); addr != "" {
		return addr
	}
	return StartRedis(t).Addr
}

// Memcached is [Redis] for memcached.
func Memcached(t T) string {
	t.Helper()
	if addr := os.Getenv("BESTBY_MEMCACHED_ADDR"); addr != "" {
		return addr
	}
	return StartMemcached(t).Addr
}

// Flavour is a server that speaks Redis.
type Flavour struct{ variable, program string }

// The flavours. Each variable may name the program.
var (
	DefaultRedis = Flavour{"BESTBY_REDIS_SERVER", "redis-server"}
	Redis6       = Flavour{"BESTBY_REDIS6_SERVER", "redis6-server"}
	Redis8       = Flavour{"BESTBY_REDIS8_SERVER", "redis8-server"}
	Valkey       = Flavour{"BESTBY_VALKEY_SERVER", "valkey-server"}
)

func (f Flavour) path(t T) string {
	t.Helper()
	return find(t, cmp.Or(os.Getenv(f.variable), f.program), "install it, or set "+f.variable+" to its path")
}

// StartRedis starts a private redis-server, without snapshots.
func StartRedis(t T, args ...string) *Server {
	t.Helper()
	return DefaultRedis.Start(t, args...)
}

// Start is [StartRedis] for this flavour. In args, {port} stands for the port.
func (f Flavour) Start(t T, args ...string) *Server {
	t.Helper()
	dir := t.TempDir()
	s, port := newServer(t)
	s.dir = dir
	s.command = []string{f.path(t), "--bind", "127.0.0.1", "--port", port, "--dir", dir, "--save", "", "--repl-diskless-sync-delay", "0"}
	for _, arg := range args {
		s.command = append(s.command, strings.ReplaceAll(arg, "{port}", port))
	}
	s.Start()
	return s
}

// StartMemcached starts a private memcached.
func StartMemcached(t T, args ...string) *Server {
	t.Helper()
	s, port := newServer(t)
	s.command = append([]string{find(t, "memcached", "install it, or run docker compose up"), "-l", "127.0.0.1", "-p", port}, args...)
	s.asUser = true
	s.Start()
	return s
}

// Postgres returns the URL of a database that may still be starting.
func Postgres(t T) string {
	t.Helper()
	if url := os.Getenv("BESTBY_POSTGRES_URL"); url != "" {
		return url
	}
	program := "initdb"
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		program = debian[len(debian)-1]
	}
	program = find(t, program, "install PostgreSQL, or set BESTBY_POSTGRES_URL")
	dir := openDir(t)
	initdb := Command(program, "-D", filepath.Join(dir, "data"), "-U", "test", "-A", "trust", "--no-sync", "--no-locale", "-E", "UTF8")
	dropRoot(initdb)
	if output, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	s, port := newServer(t)
	s.command = []string{filepath.Join(filepath.Dir(program), "postgres"), "-D", filepath.Join(dir, "data"), "-h", "127.0.0.1", "-p", port, "-k", "", "-F"}
	s.asUser = true
	s.Start()
	t.Cleanup(func() { // unlike a kill, this frees its shared memory
		if s.process.Signal(os.Interrupt) == nil {
			<-s.exited
		}
	})
	return "postgres://test@" + s.Addr + "/postgres?sslmode=disable"
}

// openDir returns a directory that a server may use after it has dropped root.
func openDir(t T) string {
	dir, err := os.MkdirTemp("", "bestby-") //nolint:usetesting // the parent of a TempDir is closed to other users
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o777))
	return dir
}
