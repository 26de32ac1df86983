package main

import (
	"bufio"
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/internal/entry"
)

// A proxy does not announce itself. These checks look for answers that no single
// server would give, so a proxy that only forwards bytes goes unseen.

// checkRedisProxy is for a server that is not in cluster mode.
func (u *checkup) checkRedisProxy(ctx context.Context, n node, space entry.Space) {
	if err := n.MGet(ctx, space.Probe(0), space.Probe(1)).Err(); redis.HasErrorPrefix(err, "CROSSSLOT") {
		u.warn("proxy", "it answers CROSSSLOT outside cluster mode, so there are shards behind it, which INFO may not show",
			"expect a failover of one shard to go unnoticed, and to bring deleted entries back")
	}
	first := u.stats["run_id"]
	if first == "" {
		return
	}
	const tries = 8
	for range tries {
		if id := n.InfoMap(ctx, "server").Item("Server", "run_id"); id != "" && id != first {
			u.warn("proxy", "INFO comes from several servers in turn"+blindToRestarts, blindFix)
			return
		}
	}
}

// explainRefusal turns a failure to connect into a finding, if it can name the cause.
// It asks the server itself, because go-redis shows only that the connection broke.
func explainRefusal(ctx context.Context, s *server, err error) ([]*checkup, error) {
	const ping, hello = "*1\r\n$4\r\nPING\r\n", "*2\r\n$5\r\nHELLO\r\n$1\r\n3\r\n"
	u := newCheckup(s.Addrs[0])
	pong := s.firstLine(ctx, ping)
	speaksRedis := strings.HasPrefix(pong, "+") || strings.HasPrefix(pong, "-") // it may ask for a password
	switch {
	case strings.Contains(pong, "max number of clients"):
		u.failAtConnectionLimit("maxclients")
	case speaksRedis && s.firstLine(ctx, hello) == "":
		u.fail("proxy", "it answers PING but hangs up on HELLO, as twemproxy does, so go-redis cannot connect",
			"connect to Redis itself, or through a proxy that go-redis works with")
	default:
		return nil, err
	}
	return []*checkup{u}, nil
}

// firstLine sends a request on a new connection. It returns "" if no answer comes.
func (s *server) firstLine(ctx context.Context, request string) string {
	conn, err := s.Dial(ctx, s.Network, s.Addrs[0])
	if err != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(timeout)) // failures show in the read
	_, _ = io.WriteString(conn, request)
	reply := bufio.NewScanner(conn)
	reply.Scan()
	return reply.Text()
}

// answersGet reports whether addr answers a read of a missing key as memcached does.
func (s *server) answersGet(ctx context.Context, addr, key string) bool {
	lines, err := s.askMemcached(ctx, addr, "get "+key)
	return err == nil && slices.Equal(lines, []string{"END"})
}
