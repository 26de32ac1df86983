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

// guess keeps a score that rises with each key that is missing, and falls with each that
// is there. It is an estimate, so a lost update does no harm.
type guess struct{ score atomic.Int32 }

func (g *guess) learn(r *Read) {
	for i := range r.Wants {
		v := &r.Wants[i].seen
		present := v.cell.Found() || v.state != entry.Missing
		switch score := g.score.Load(); {
		case present && score > 0:
			g.score.Store(max(0, score-presentCost))
		case !present && score < maxMissScore:
			g.score.Store(score + 1)
		}
	}
}

// presumeMissing reports whether it has given r's only want the view of a missing key.
func (g *guess) presumeMissing(r *Read) bool {
	if g.score.Load() < guessFrom || len(r.Wants) != 1 || r.call.mode == Peek || r.call.direct {
		return false
	}
	c, w, name := r.cache, &r.Wants[0], r.Wants[0].Query.Name
	if len(w.Query.Tags) > 0 || !c.gate(name, nil).UsesBackend() || c.keyspace.SkipsWrites(name) {
		return false
	}
	// What may be a hit must not wait for a slot, or for another's load.
	if !c.markers.recent() || !c.flights.idle(name, r.call.depth) {
		return false
	}
	w.seen = view{
		state:       entry.Missing,
		at:          time.Now(),
		cell:        c.keyspace.Vacant(name),
		shape:       c.shapeOf(nil),
		marker:      c.markers.own.Load(),
		maybeCached: true,
	}
	return true
}

// idle reports whether a key has no flight, and a new one would get a slot at once.
func (t *flightTable) idle(name string, depth int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.slotsLocked(depth).HasFree() && t.newest[name] == nil
}
