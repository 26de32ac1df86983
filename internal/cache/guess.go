package cache

import (
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
)

// While nearly all keys are missing, as in a cold cache, a read skips its lookup and
// goes straight for the lease. That saves one round trip of three. If the key is there
// after all, the lease is refused, and the read looks it up as it would after any race.
const (
	maxMissScore = 32
	guessFrom    = 16

	// presentCost is how many missing keys it takes to make up for one that is there.
	presentCost = 4
)

// missScore rises with each key that is missing, and falls with each that is there.
// It is an estimate, so a lost update does no harm.
type missScore struct{ atomic.Int32 }

func (s *missScore) note(present bool) {
	switch score := s.Load(); {
	case present && score > 0:
		s.Store(max(0, score-presentCost))
	case !present && score < maxMissScore:
		s.Store(score + 1)
	}
}

// guessMissing reports whether it has given r's item the view of a missing key.
func (c *Cache) guessMissing(r *Read) bool {
	if c.missScore.Load() < guessFrom || len(r.Items) != 1 || r.call.mode == Peek || r.call.direct {
		return false
	}
	it := &r.Items[0]
	if _, shut := c.gate(it.Query.Name, nil); shut || len(it.Query.Tags) > 0 || c.keyspace.SkipsWrites(it.Query.Name) {
		return false
	}
	// What may be a hit must not wait for a slot, or for another's load.
	if !c.markers.recent(c.local.Now()) || !c.flights.Idle(it.Query.Name) {
		return false
	}
	it.seen = view{
		state:   entry.Missing,
		guessed: true,
		at:      time.Now(),
		shape:   c.shapeOf(nil),
		cleared: c.markers.own.Load(),
		cell:    c.keyspace.Vacant(it.Query.Name),
	}
	return true
}
