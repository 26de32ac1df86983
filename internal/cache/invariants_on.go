//go:build invariants

package cache

import (
	"fmt"
	"time"
)

// checkFlightsEnd panics if a closed Cache has a flight that nothing will finish. The
// simulation builds with this check; in its virtual time the wait costs nothing.
func (c *Cache) checkFlightsEnd() {
	const step, limit = 100 * time.Millisecond, time.Minute
	for waited := time.Duration(0); ; waited += step {
		f := c.flights.anyUnfinished()
		if f == "" {
			return
		}
		if waited > limit {
			panic(fmt.Sprintf("bestby: the flight for %s was left unfinished", f))
		}
		time.Sleep(step)
	}
}

// anyUnfinished returns the key of a flight that has no loader running, or "".
func (t *flightTable) anyUnfinished() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, f := range t.newest {
		if f.running == 0 {
			return key
		}
	}
	return ""
}
