//go:build !unix

package goredis

import "net"

// isQuiet cannot tell here, so each check reads.
func isQuiet(net.Conn) bool { return false }
