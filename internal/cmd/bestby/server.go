package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/internal/endpoint"
)

const timeout = endpoint.Timeout

// A server is what a URL names: one Redis, a Cluster, a Sentinel's primary, or
// some memcached servers.
type server struct {
	endpoint.Endpoint
	redis redis.UniversalClient // nil for memcached
}

func (s *server) isMemcached() bool { return s.Kind == endpoint.Memcached }

// parseWithURL parses a command line whose first argument is a URL.
func (c *call) parseWithURL(more ...string) (s *server, args []string, err error) {
	ca := c.flags.String("ca", "", "trust the PEM certificates in `file`")
	if args, err = c.parse(append([]string{"URL"}, more...)...); err != nil {
		return nil, nil, err
	}
	e, err := endpoint.Parse(args[0])
	if err == nil && e.Kind == endpoint.Memory {
		err = errors.New("memory: lives inside one process, so the command cannot reach it")
	}
	if err == nil && *ca != "" {
		err = e.Trust(*ca)
	}
	if err != nil {
		return nil, nil, failure{err, exitUsage}
	}
	return &server{Endpoint: e}, args[1:], nil
}

func (s *server) connect(ctx context.Context) error {
	if s.isMemcached() {
		return nil // each request dials
	}
	s.FailFast()
	s.redis = s.NewRedisClient()
	info, err := s.redis.Info(ctx).Result()
	isCluster := strings.Contains(info, "cluster_enabled:1")
	switch {
	case redis.IsPermissionError(err) || isUnknownCommand(err):
		isCluster = s.redis.ClusterSlots(ctx).Err() == nil
	case err != nil:
		return s.explain(s.Addrs[0], err)
	case strings.Contains(info, "_mode:sentinel"):
		return failf(exitUsage, "%s is a sentinel; add ?master_name=NAME to the URL", s.Addrs[0])
	}
	if isCluster && s.SwitchToCluster() {
		s.close()
		s.redis = s.NewRedisClient()
	}
	return nil
}

// isUnknownCommand recognises both Redis's wording of that error and Envoy's.
func isUnknownCommand(err error) bool {
	return redis.HasErrorPrefix(err, "unknown command") || redis.HasErrorPrefix(err, "unsupported command")
}

// isRedirect reports whether a node of a Cluster has answered that another has the key.
func isRedirect(err error) bool {
	return redis.HasErrorPrefix(err, "MOVED") || redis.HasErrorPrefix(err, "ASK")
}

func (s *server) close() {
	if s.redis != nil {
		_ = s.redis.Close()
	}
}

// explain turns a driver's error into one that names the likely mistake.
func (s *server) explain(addr string, err error) error {
	if redis.IsAuthError(err) || errors.Is(err, endpoint.ErrPassword) {
		return fmt.Errorf("%s: %w", addr, endpoint.ErrPassword)
	}
	text := s.Redact(err).Error()
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case op != nil && op.Op == "dial":
		return fmt.Errorf("cannot reach %s: %s", addr, text)
	case strings.Contains(text, `"ERROR"`):
		text = "it answers like memcached; use memcached://"
	case strings.Contains(text, "cluster support disabled"):
		text = "it is not a Cluster, so remove addr=, cluster= and any other Cluster option from the URL"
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
		name := s.Addrs[0]
		if s.Master != "" {
			name = printable(s.Master)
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

func (s *server) memcachedClient(addr string) (*memcache.Client, error) {
	client, err := memcached.NewClient(addr)
	if err != nil {
		return nil, failure{err, exitUsage}
	}
	client.Timeout, client.DialContext = timeout, s.DialMemcached
	return client, nil
}

// askMemcached is for the commands that gomemcache lacks.
func (s *server) askMemcached(ctx context.Context, addr, command string) (lines []string, err error) {
	conn, err := s.DialMemcached(ctx, "tcp", addr)
	if err == nil {
		defer conn.Close()
		lines, err = endpoint.Exchange(conn, command)
	}
	if err != nil {
		return nil, s.explain(addr, err)
	}
	return lines, nil
}
