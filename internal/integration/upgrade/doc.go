// Package upgrade tests that processes of release 0.2 and of the current code can share a server.
package upgrade
