package testserver

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// StartMariaDB starts a private MariaDB, and returns a DSN for
// github.com/go-sql-driver/mysql. Its database is empty, and its user may do anything.
func StartMariaDB(t T) string {
	t.Helper()
	const howToGet = "install mariadb-server"
	program, installer := findDaemon(t, "mariadbd", howToGet), find(t, "mariadb-install-db", howToGet)
	dir := openDir(t)
	options := []string{
		"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir, "--skip-name-resolve",
		"--innodb-log-file-size=32M", "--innodb-flush-log-at-trx-commit=0", "--character-set-server=utf8mb4",
	}
	runAsUser(t, installer, append(options, "--auth-root-authentication-method=normal", "--skip-test-db")...)
	setup := openFile(t, dir, "setup.sql", "CREATE DATABASE IF NOT EXISTS test;\n")
	s, port := newServer(t)
	s.command = append([]string{program}, options...)
	s.command = append(s.command, "--bind-address=127.0.0.1", "--port="+port, "--socket="+filepath.Join(dir, "socket"), "--init-file="+setup)
	s.asUser = true
	s.Start()
	return "root@tcp(" + s.Addr + ")/test"
}

// StartMySQL is [StartMariaDB] for MySQL itself.
func StartMySQL(t T) string {
	t.Helper()
	// MariaDB also installs a mysqld, so that name on PATH proves nothing.
	program := find(t, cmp.Or(os.Getenv("BESTBY_MYSQL_SERVER"), "mysql8-server"), "set BESTBY_MYSQL_SERVER to the path of MySQL's mysqld")
	dir := openDir(t)
	options := []string{
		"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir, "--performance-schema=off", "--character-set-server=utf8mb4",
		"--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=off", "--sync-binlog=0", "--log-bin-trust-function-creators",
	}
	runAsUser(t, program, append(options, "--initialize-insecure")...)
	setup := openFile(t, dir, "setup.sql", `CREATE DATABASE IF NOT EXISTS test;
CREATE USER IF NOT EXISTS root@'127.0.0.1';
GRANT ALL ON *.* TO root@'127.0.0.1' WITH GRANT OPTION;
`)
	s, port := newServer(t)
	s.command = append([]string{program}, options...)
	s.command = append(s.command, "--skip-name-resolve", "--mysqlx=off", "--bind-address=127.0.0.1", "--port="+port,
		"--socket="+filepath.Join(dir, "socket"), "--init-file="+setup)
	s.asUser = true
	s.Start()
	return "root@tcp(" + s.Addr + ")/test"
}

// StartPgBouncer puts a private PgBouncer in transaction mode before the
// database at postgresURL, and returns the URL to use in its place. The pool is
// small, so that clients share its connections.
func StartPgBouncer(t T, postgresURL string) string {
	t.Helper()
	program := findDaemon(t, "pgbouncer", "install pgbouncer")
	u, err := url.Parse(postgresURL)
	must(t, err)
	database := fmt.Sprintf("host=%s user=%s", u.Hostname(), quoteSetting(u.User.Username()))
	if u.Port() != "" {
		database += " port=" + u.Port()
	}
	if password, _ := u.User.Password(); password != "" {
		database += " password=" + quoteSetting(password)
	}
	dir := openDir(t)
	s, port := newServer(t)
	s.command = []string{program, openFile(t, dir, "pgbouncer.ini", fmt.Sprintf(pgBouncerConfig, database, port))}
	s.asUser = true
	s.Start()
	query := u.Query()
	query.Set("sslmode", "disable")
	u.Host, u.RawQuery = s.Addr, query.Encode()
	return u.String()
}

const pgBouncerConfig = `[databases]
* = %s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
`

func quoteSetting(value string) string { return "'" + strings.ReplaceAll(value, "'", "''") + "'" }

// findDaemon also looks in /usr/sbin, which Debian leaves out of a user's PATH.
func findDaemon(t T, program, howToGet string) string {
	t.Helper()
	debian := filepath.Join("/usr/sbin", program)
	if _, err := os.Stat(debian); err == nil {
		program = debian
	}
	return find(t, program, howToGet)
}

// openFile writes a file that a server may read after it has dropped root.
func openFile(t T, dir, name, content string) string {
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	must(t, os.Chmod(path, 0o644))
	return path
}
