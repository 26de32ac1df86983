//go:build !unix

package socket

import "net"

// Peek cannot tell on this system.
func Peek(net.Conn) State { return Unknown }
