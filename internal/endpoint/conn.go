package endpoint

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

// Timeout limits connecting, and each [Exchange].
const Timeout = 5 * time.Second

// ErrPassword reports a login that failed.
var ErrPassword = errors.New("the user or the password is wrong or missing")

// Dial connects to addr, with TLS if the URL asks for it.
func (e *Endpoint) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: Timeout}
	if e.TLS == nil {
		return dialer.DialContext(ctx, network, addr)
	}
	return (&tls.Dialer{NetDialer: dialer, Config: e.TLS}).DialContext(ctx, network, addr)
}

// DialMemcached connects, and logs in only if the server asks for that. A login is a set
// command, so a server without logins would store the password as a value.
func (e *Endpoint) DialMemcached(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	conn, err = e.Dial(ctx, network, addr)
	if err != nil || e.Password == "" {
		return conn, err
	}
	token := e.User + " " + e.Password
	if _, err = Exchange(conn, "version"); errors.Is(err, ErrPassword) {
		_, err = Exchange(conn, fmt.Sprintf("set auth 0 0 %d\r\n%s", len(token), token))
	}
	if err != nil {
		_ = conn.Close()
	}
	return conn, err
}

// Exchange sends a command to memcached. It returns the reply's STAT lines, and the line that ends it.
func Exchange(conn net.Conn, command string) (lines []string, err error) {
	_ = conn.SetDeadline(time.Now().Add(Timeout)) // a failure shows in the write
	if _, err := io.WriteString(conn, command+"\r\n"); err != nil {
		return nil, err
	}
	reply := bufio.NewScanner(io.LimitReader(conn, 1<<20))
	for reply.Scan() {
		switch line := reply.Text(); {
		case strings.HasPrefix(line, "CLIENT_ERROR") && strings.Contains(line, "authenticat"):
			return nil, ErrPassword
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
