package testserver

import (
	"fmt"
	"os"
	"path/filepath"
)

// StartTwemproxy starts a private twemproxy in front of some memcached servers.
func StartTwemproxy(t T, memcachedAddrs ...string) *Server {
	t.Helper()
	return startTwemproxy(t, "redis: false", memcachedAddrs)
}

// StartRedisTwemproxy is [StartTwemproxy] for Redis servers.
func StartRedisTwemproxy(t T, redisAddrs ...string) *Server {
	t.Helper()
	return startTwemproxy(t, "redis: true", redisAddrs)
}

func startTwemproxy(t T, protocolSetting string, addrs []string) *Server {
	t.Helper()
	program := find(t, "nutcracker", "install twemproxy, which Debian calls nutcracker")
	s, _ := newServer(t)
	config := fmt.Sprintf("pool:\n  listen: %s\n  %s\n  hash: murmur\n  distribution: ketama\n  servers:\n", s.Addr, protocolSetting)
	for _, addr := range addrs {
		config += fmt.Sprintf("    - %s:1\n", addr)
	}
	path := filepath.Join(t.TempDir(), "nutcracker.yml")
	must(t, os.WriteFile(path, []byte(config), 0o600))
	s.command = []string{program, "--conf-file", path, "--stats-addr", "127.0.0.1", "--stats-port", reservePort(t)}
	s.Start()
	return s
}
