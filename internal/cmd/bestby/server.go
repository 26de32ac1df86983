package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend/memcached"
)

const timeout = 5 * time.Second

// A server is all that a URL names.
type server struct {
	location
	redis redis.UniversalClient // nil for memcached
}

// parseWithURL parses a command line whose first argument is a URL.
func (c *call) parseWithURL(more ...string) (s *server, args []string, err error) {
	ca := c.String("ca", "", "trust the PEM certificates in `file`")
	if args, err = c.parse(append([]string{"URL"}, more...)...); err != nil {
		return nil, nil, err
	}
	l, err := parseURL(args[0])
	if err == nil && *ca != "" {
		err = l.trust(*ca)
	}
	if err != nil {
		return nil, nil, failure{err, exitUsage}
	}
	return &server{location: l}, args[1:], nil
}

func (s *server) connect(ctx context.Context) error {
	if s.memcached {
		return nil // each request dials
	}
	o := &redis.UniversalOptions{
		Addrs: s.addrs, Username: s.user, Password: s.password, DB: s.db, TLSConfig: s.tls,
		MasterName: s.master, SentinelUsername: s.user, SentinelPassword: s.password,
		DialTimeout: timeout, ReadTimeout: timeout, DialerRetries: 1, MaxRetries: -1,
	}
	s.redis = redis.NewUniversalClient(o)
	info, err := s.redis.Info(ctx).Result()
	if redis.IsPermissionError(err) || isUnknownCommand(err) {
		err = nil
		if s.redis.ClusterSlots(ctx).Err() == nil {
			info = "cluster_enabled:1"
		}
	}
	if err != nil {
		return s.explain(s.addrs[0], err)
	}
	if strings.Contains(info, "_mode:sentinel") {
		return failf(exitUsage, "%s is a sentinel; add ?master_name=NAME to the URL", s.addrs[0])
	}
	if strings.Contains(info, "cluster_enabled:1") {
		s.close()
		s.redis = redis.NewClusterClient(o.Cluster())
	}
	return nil
}

// isUnknownCommand knows the words of Redis and of Envoy.
func isUnknownCommand(err error) bool {
	return redis.HasErrorPrefix(err, "unknown command") || redis.HasErrorPrefix(err, "unsupported command")
}

func (s *server) close() {
	if s.redis != nil {
		_ = s.redis.Close()
	}
}

var errPassword = errors.New("the user or the password is wrong or missing")

func (s *server) explain(addr string, err error) error {
	if redis.IsAuthError(err) || errors.Is(err, errPassword) {
		return fmt.Errorf("%s: %w", addr, errPassword)
	}
	text := err.Error()
	if _, fromServer := errors.AsType[redis.Error](err); fromServer && s.password != "" {
		text = strings.ReplaceAll(text, s.password, "***") // it may echo the arguments of AUTH
	}
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case op != nil && op.Op == "dial":
		return fmt.Errorf("cannot reach %s: %s", addr, text)
	case strings.Contains(text, `"ERROR"`):
		text = "it answers like memcached; use memcached://"
	case strings.Contains(text, "cluster support disabled"):
		text = "it is no Cluster, so it takes no addr= in the URL"
	case op != nil || errors.Is(err, io.EOF) || errors.Is(err, context.DeadlineExceeded):
		text += "; do the URL and the server agree about TLS?"
	}
	return fmt.Errorf("%s: %s", addr, text)
}

// A node is one Redis primary.
type node struct {
	*redis.Client
	name string
}

func (s *server) primaries(ctx context.Context) (nodes []node, err error) {
	cluster, ok := s.redis.(*redis.ClusterClient)
	if !ok {
		name := s.addrs[0]
		if s.master != "" {
			name = printable(s.master)
		}
		return []node{{s.redis.(*redis.Client), name}}, nil
	}
	var mu sync.Mutex
	err = cluster.ForEachMaster(ctx, func(_ context.Context, client *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		nodes = append(nodes, node{client, client.Options().Addr})
		return nil
	})
	slices.SortFunc(nodes, func(a, b node) int { return strings.Compare(a.name, b.name) })
	return nodes, err
}

func (s *server) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: timeout}
	if s.tls == nil {
		return dialer.DialContext(ctx, network, addr)
	}
	return (&tls.Dialer{NetDialer: dialer, Config: s.tls}).DialContext(ctx, network, addr)
}

func (s *server) memcachedClient(addr string) (*memcache.Client, error) {
	client, err := memcached.NewClient(addr)
	if err != nil {
		return nil, failure{err, exitUsage}
	}
	client.Timeout, client.DialContext = timeout, s.dialMemcached
	return client, nil
}

// dialMemcached logs in only if the server asks: any other would store the password.
func (s *server) dialMemcached(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	conn, err = s.dial(ctx, network, addr)
	if err != nil || s.password == "" {
		return conn, err
	}
	token := s.user + " " + s.password
	if _, err = exchange(conn, "version"); errors.Is(err, errPassword) {
		_, err = exchange(conn, fmt.Sprintf("set auth 0 0 %d\r\n%s", len(token), token))
	}
	if err != nil {
		_ = conn.Close()
	}
	return conn, err
}

// askMemcached is for the commands that gomemcache lacks.
func (s *server) askMemcached(ctx context.Context, addr, command string) (lines []string, err error) {
	conn, err := s.dialMemcached(ctx, "tcp", addr)
	if err == nil {
		defer conn.Close()
		lines, err = exchange(conn, command)
	}
	if err != nil {
		return nil, s.explain(addr, err)
	}
	return lines, nil
}

// exchange returns a reply's STAT lines, and the line that ends it.
func exchange(conn net.Conn, command string) (lines []string, err error) {
	_ = conn.SetDeadline(time.Now().Add(timeout)) // a failure shows in the write
	if _, err := io.WriteString(conn, command+"\r\n"); err != nil {
		return nil, err
	}
	reply := bufio.NewScanner(io.LimitReader(conn, 1<<20))
	for reply.Scan() {
		switch line := reply.Text(); {
		case strings.HasPrefix(line, "CLIENT_ERROR") && strings.Contains(line, "authenticat"):
			return nil, errPassword
		case strings.HasPrefix(line, "-"):
			return nil, errors.New("it answers like Redis; use redis://")
		case !strings.HasPrefix(line, "STAT "):
			return append(lines, line), nil
		default:
			lines = append(lines, line)
		}
	}
	return nil, errors.Join(errors.New("it did not answer; does it need TLS?"), reply.Err())
}
