//go:build unix

package socket

import (
	"crypto/tls"
	"errors"
	"net"
	"syscall"
)

// Peek returns the state of the socket under conn, and does not wait. A read with a short
// deadline is less sure: Go does not even try it if the goroutine gets no CPU until then.
func Peek(conn net.Conn) State {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return Unknown
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return Unknown
	}
	var peekErr error
	err = raw.Control(func(fd uintptr) {
		_, _, peekErr = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK) // Go's sockets never block
	})
	switch {
	case err != nil:
		return Unknown
	case errors.Is(peekErr, syscall.EAGAIN):
		return Quiet
	default:
		return Readable
	}
}
