package backend

// Mortal is a [Backend] whose servers can go back in time: after a restart from a
// snapshot, or a failover to a replica that was behind, deleted keys are there again.
//
// Each stretch without such an event is a life, and has a number that no other
// life of any server has. A Mortal backend sets [Result.Life], which may be at most
// 50 ms out of date. The number 0 means that the server does not tell.
type Mortal interface {
	// Life returns the life in which key's server last answered a read or a write,
	// without I/O.
	Life(key string) uint64
}

// Warm is a [Mortal] backend whose user may prefer a warm cache to a fresh one.
type Warm interface {
	// KeepsWarm reports whether a Cache should serve the entries of an earlier life.
	KeepsWarm() bool
}
