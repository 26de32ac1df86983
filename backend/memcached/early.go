package memcached

import (
	"sync"
	"time"

	"github.com/bestby-go/bestby/internal/coalesce"
)

// An earlyRead fetches a CAS id before the write that needs it has come.
type earlyRead struct {
	asked time.Time
	reply coalesce.Pending
}

// earlyReads keeps each earlyRead under its key. At most once in casLifetime, put drops the old map and
// the young one takes its place. That frees the reads that nobody took.
type earlyReads struct {
	mu         sync.Mutex
	young, old map[string]earlyRead
	youngSince time.Time
}

func (e *earlyReads) put(key string, read earlyRead) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if read.asked.Sub(e.youngSince) > casLifetime {
		e.old, e.young, e.youngSince = e.young, map[string]earlyRead{}, read.asked
	}
	e.young[key] = read
}

// take reports false unless there is a read whose CAS id can still be trusted.
func (e *earlyReads) take(key string, now time.Time) (earlyRead, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	read, found := e.young[key]
	if !found {
		read, found = e.old[key]
	}
	delete(e.young, key)
	delete(e.old, key)
	return read, found && now.Sub(read.asked) < casLifetime
}
