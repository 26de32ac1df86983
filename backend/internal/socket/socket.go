// Package socket looks at a connection without reading from it.
package socket

// State is what [Peek] has found.
type State int

// The states.
const (
	Unknown  State = iota // the socket is hidden, or this system cannot tell
	Quiet                 // it is open, with nothing to read
	Readable              // a read would return at once: with data, EOF or an error
)
