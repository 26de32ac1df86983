package memcached

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"reflect"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/bestby-go/bestby/backend/internal/socket"
)

const (
	// A connection that has been idle for suspectAfter is probed before a write. That is
	// less than a second, which is the server's shortest idle_timeout.
	suspectAfter = 500 * time.Millisecond

	// probeTime is how long the probe reads, to see an EOF, if it cannot look at the socket.
	// It is not zero, because Go does not even try a read past its deadline.
	probeTime = time.Millisecond
)

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// reopenIdleConnections makes the client replace a connection that the server has
// closed, before it sends a write. Afterwards would be too late: EOF does not say
// whether the write was applied. It reports false if another backend has already set
// this client up.
func reopenIdleConnections(client *memcache.Client) (isFirst bool) {
	dial := client.DialContext
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	wrapped := redialer{dial}.open
	if reflect.ValueOf(dial).Pointer() == reflect.ValueOf(wrapped).Pointer() {
		return false // another backend has this client, and may be using it
	}
	client.DialContext = wrapped
	_ = client.Close() // drops only the idle connections, which lack the check
	return true
}

// A redialer is a type and not a closure, so that reopenIdleConnections can recognise its method.
type redialer struct{ dial dialFunc }

func (r redialer) open(ctx context.Context, network, address string) (net.Conn, error) {
	redial := func(ctx context.Context) (net.Conn, error) { return r.dial(ctx, network, address) }
	conn, err := redial(ctx)
	if err != nil {
		return nil, err
	}
	return &reopeningConn{Conn: conn, redial: redial}, nil
}

// A reopeningConn serves one request at a time, as gomemcache uses it.
type reopeningConn struct {
	net.Conn
	redial    func(context.Context) (net.Conn, error)
	deadline  time.Time
	idleSince time.Time // zero from a request's first byte to its reply
}

func (c *reopeningConn) SetDeadline(deadline time.Time) error {
	c.deadline = deadline
	return c.Conn.SetDeadline(deadline)
}

func (c *reopeningConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.idleSince = time.Now()
	return n, err
}

func (c *reopeningConn) Write(p []byte) (int, error) {
	suspect := !c.idleSince.IsZero() && time.Since(c.idleSince) > suspectAfter
	c.idleSince = time.Time{}
	isRead := bytes.HasPrefix(p, []byte("gets ")) // can be sent again, so it is spared the probe
	if suspect && !isRead {
		if err := c.reopenIfClosed(); err != nil {
			return 0, err
		}
	}
	return c.Conn.Write(p)
}

func (c *reopeningConn) reopenIfClosed() error {
	if c.isClosed() {
		_ = c.Close()
		ctx, cancel := context.WithDeadline(context.Background(), c.deadline)
		defer cancel()
		conn, err := c.redial(ctx)
		if err != nil {
			return err
		}
		c.Conn = conn
	}
	return c.Conn.SetDeadline(c.deadline)
}

// isClosed takes anything that can be read for the end, since memcached never speaks unasked.
func (c *reopeningConn) isClosed() bool {
	if state := socket.Peek(c.Conn); state != socket.Unknown {
		return state == socket.Readable
	}
	_ = c.SetReadDeadline(time.Now().Add(probeTime)) // if that fails, so does the read
	_, err := c.Conn.Read(make([]byte, 1))
	return !errors.Is(err, os.ErrDeadlineExceeded)
}
