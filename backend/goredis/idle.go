package goredis

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend/internal/socket"
)

// The client's pool notices that the server has closed a connection, but not through TLS.
// The next request then gets EOF, which does not say whether a write was applied. So the
// backend checks an idle TLS connection itself, before the first byte of a request.

const (
	// A connection that has been idle for suspectAfter is checked. That is less than a
	// second, which is the server's shortest timeout.
	suspectAfter = 500 * time.Millisecond

	// probeTime is how long a check reads, to see an EOF. It is not zero, because Go does
	// not even try a read past its deadline.
	probeTime = 5 * time.Millisecond
)

var (
	errUnsent    error = unsentError{}
	errUnchecked       = errors.New("goredis: closing an idle connection from before the backend, which cannot check it")
)

// An unsentError proves that no byte of a request was sent. It passes for EOF, so that
// the client retries the application's own commands as it would without the check.
type unsentError struct{}

func (unsentError) Error() string        { return "goredis: the server had closed the idle connection" }
func (unsentError) Is(target error) bool { return target == io.EOF }

// isUnsent reports whether err proves that the connection failed before a request was sent.
// The client itself may meet the closed connection first, when it looks for push messages,
// and only the text of its error says so.
func isUnsent(err error) bool {
	return err != nil && (errors.Is(err, errUnsent) || !isReply(err) && strings.Contains(err.Error(), ": pipeline push drain: "))
}

// An idleHook makes each TLS connection that a client dials a [checkedConn].
type idleHook struct {
	client   *redis.Client
	usesTLS  atomic.Bool // known from the options, or else from a dial
	hasOlder atomic.Bool // the client may have connections from before the hook
	dropping sync.Once
}

func addIdleHook(client *redis.Client) *idleHook {
	h, options := &idleHook{client: client}, client.Options()
	h.usesTLS.Store(options.TLSConfig != nil)
	client.AddHook(h)
	main, pipeline := poolStats(client)
	dialsAhead := options.MinIdleConns > 0 || options.PipelineMinIdleConns > 0
	h.hasOlder.Store(dialsAhead || main.TotalConns+pipeline.TotalConns > 0)
	return h
}

func poolStats(client *redis.Client) (main, pipeline redis.PoolStats) {
	main = *client.PoolStats()
	if main.PipelineStats != nil {
		pipeline = redis.PoolStats(*main.PipelineStats)
	}
	return main, pipeline
}

func (*idleHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (*idleHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h *idleHook) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		if _, isTLS := conn.(*tls.Conn); isTLS {
			h.usesTLS.Store(true)
		}
		if _, isChecked := conn.(*checkedConn); isChecked || !h.usesTLS.Load() {
			return conn, nil
		}
		return &checkedConn{Conn: conn, idleSince: time.Now()}, nil
	}
}

// dropOlder closes, once, the idle connections from before the hook. The client has no
// call for that, but it does close a connection for which a command fails to encode.
func (h *idleHook) dropOlder(ctx context.Context, bounded func() *redis.Client) {
	if !h.hasOlder.Load() || !h.usesTLS.Load() {
		return
	}
	h.dropping.Do(func() {
		// If the caller's context ended midway, some connections would stay.
		ctx, client := context.WithoutCancel(ctx), bounded()
		ping := func() redis.Cmder { return sentOnce{redis.NewCmd(ctx, "ping", unencodable{})} }
		main, pipeline := poolStats(h.client)
		for range pipeline.IdleConns {
			pipe := client.Pipeline()
			_ = pipe.Process(ctx, ping()) // it only queues
			_, _ = pipe.Exec(ctx)
		}
		for range main.IdleConns {
			_ = client.Process(ctx, ping())
		}
		h.hasOlder.Store(false)
	})
}

type unencodable struct{}

func (unencodable) MarshalBinary() ([]byte, error) { return nil, errUnchecked }

// A checkedConn refuses a request with [errUnsent] if the server has closed it while it
// was idle. It cannot dial again by itself, since only the client can log in.
type checkedConn struct {
	net.Conn

	mu           sync.Mutex // a subscription reads and writes at the same time
	idleSince    time.Time  // zero from a request's first byte to its reply
	reading      bool
	used         bool // something has been written
	readDeadline time.Time
	early        bytes.Buffer // what a check has read, such as a push message
}

// NetConn lets the client look for push messages on the socket, as it does for a [tls.Conn].
func (c *checkedConn) NetConn() net.Conn { return c.Conn }

func (c *checkedConn) SetDeadline(deadline time.Time) error {
	return errors.Join(c.SetReadDeadline(deadline), c.SetWriteDeadline(deadline))
}

func (c *checkedConn) SetReadDeadline(deadline time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readDeadline = deadline
	return c.Conn.SetReadDeadline(deadline)
}

func (c *checkedConn) Read(p []byte) (n int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.early.Len() > 0 {
		n, err = c.early.Read(p)
	} else {
		c.reading = true
		c.mu.Unlock()
		n, err = c.Conn.Read(p)
		c.mu.Lock()
		c.reading = false
	}
	if n > 0 {
		c.idleSince = time.Now()
	}
	if err != nil && !c.used && !errors.Is(err, os.ErrDeadlineExceeded) {
		err = errUnsent // a spare connection: the client looks for push messages before it logs in
	}
	return n, err
}

func (c *checkedConn) Write(p []byte) (int, error) {
	if c.closedWhileIdle() {
		return 0, errUnsent
	}
	return c.Conn.Write(p)
}

func (c *checkedConn) closedWhileIdle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	suspect := !c.reading && !c.idleSince.IsZero() && time.Since(c.idleSince) > suspectAfter
	c.idleSince, c.used = time.Time{}, true
	return suspect && socket.Peek(c.Conn) != socket.Quiet && c.readsEOFLocked()
}

// readsEOFLocked reads what has arrived, and reports whether the connection ends after it.
func (c *checkedConn) readsEOFLocked() bool {
	defer func() { _ = c.Conn.SetReadDeadline(c.readDeadline) }() // if that fails, so does the request
	for wait := probeTime; c.Conn.SetReadDeadline(time.Now().Add(wait)) == nil; wait *= 2 {
		n, err := c.early.ReadFrom(c.Conn)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return true
		}
		if n > 0 || socket.Peek(c.Conn) != socket.Readable {
			return false
		}
		// The deadline passed before this goroutine got to read.
	}
	return false
}
