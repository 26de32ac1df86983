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
	if url := os.Getenv("BESTBY_POSTGRES_URL"); url != "" && os.Getenv("BESTBY_POSTGRES_BIN") == "" {
		return url
	}
	return StartPostgres(t)
}

// StartPostgres is [Postgres] for a private server.
func StartPostgres(t T, args ...string) string {
	t.Helper()
	data := filepath.Join(openDir(t), "data")
	runAsUser(t, postgresProgram(t, "initdb"), "-D", data, "-U", "test", "-A", "trust", "--no-sync", "--no-locale", "-E", "UTF8")
	return servePostgres(t, data, args...)
}

// StartPostgresSubscriber copies a server with pg_createsubscriber, and returns the
// URL of the copy. The publisher needs wal_level=logical.
func StartPostgresSubscriber(t T, publisher string) string {
	t.Helper()
	dir := openDir(t)
	data := filepath.Join(dir, "data")
	runAsUser(t, postgresProgram(t, "pg_basebackup"), "-d", publisher, "-D", data, "-R", "--no-sync", "-c", "fast")
	t.Cleanup(func() { // pg_createsubscriber may leave a server running if it fails
		stop := Command(postgresProgram(t, "pg_ctl"), "stop", "-D", data, "-m", "immediate")
		dropRoot(stop)
		_ = stop.Run()
	})
	runAsUser(t, postgresProgram(t, "pg_createsubscriber"), "-D", data, "-P", publisher, "-d", "postgres", "-U", "test", "-s", dir, "-p", reservePort(t), "-t", "60")
	return servePostgres(t, data)
}

// postgresProgram looks in the directory that BESTBY_POSTGRES_BIN names, if it is set.
func postgresProgram(t T, name string) string {
	t.Helper()
	dir := os.Getenv("BESTBY_POSTGRES_BIN")
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); dir == "" && len(debian) > 0 {
		dir = filepath.Dir(debian[len(debian)-1])
	}
	return find(t, filepath.Join(dir, name), "install PostgreSQL, or set BESTBY_POSTGRES_BIN or BESTBY_POSTGRES_URL")
}

// runAsUser runs a database's setup program to its end, and not as root.
func runAsUser(t T, program string, args ...string) {
	t.Helper()
	cmd := Command(program, args...)
	dropRoot(cmd)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
}

func servePostgres(t T, data string, args ...string) string {
	t.Helper()
	s, port := newServer(t)
	s.command = append([]string{postgresProgram(t, "postgres"), "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"}, args...)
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
