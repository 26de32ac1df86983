package sim

import (
	"math/rand/v2"
	"sync"
	"time"
)

const ms = time.Millisecond

// dice make every choice of a run. They are safe for concurrent use.
type dice struct {
	mu     sync.Mutex
	source *rand.Rand
}

func newDice(seed uint64) *dice { return &dice{source: rand.New(rand.NewPCG(seed, 0))} }

func (d *dice) fraction() float64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.source.Float64()
}

func (d *dice) chance(p float64) bool { return d.fraction() < p }

func (d *dice) below(n int) int { return int(d.fraction() * float64(n)) }

// upTo is never zero, so that what comes after a pause has a later time.
func (d *dice) upTo(most time.Duration) time.Duration {
	return 1 + time.Duration(d.fraction()*float64(most))
}

func pick[T any](d *dice, choices ...T) T { return choices[d.below(len(choices))] }
