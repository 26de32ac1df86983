package sim

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

// defaultSeeds is one round, in which every theme comes several times; see themeOf.
const (
	defaultSeeds = plainSeeds + derivedSeeds + announcementSeeds + restartSeeds

	plainSeeds        = 180
	derivedSeeds      = 120
	announcementSeeds = 24
	restartSeeds      = 126
)

var (
	onlySeed = flag.Uint64("seed", 0, "run only this seed")
	runFor   = flag.Duration("for", 0, "go on with further seeds for this long")
)

func TestEveryPromiseHoldsUnderFaults(t *testing.T) {
	if *onlySeed != 0 {
		simulate(t, *onlySeed)
		return
	}
	// Neighbouring seeds are of one kind. Mixing each round lets every kind come early.
	order := rand.New(rand.NewPCG(1, 0)).Perm(defaultSeeds)
	began, n := time.Now(), 0
	for ; n < defaultSeeds || time.Since(began) < *runFor; n++ {
		round, place := n/defaultSeeds, order[n%defaultSeeds]
		simulate(t, uint64(1+round*defaultSeeds+place))
	}
	t.Logf("%d seeds passed", n)
}

// simulate runs one seed, and ends the test if a promise was broken.
func simulate(t *testing.T, seed uint64) {
	// A subtest names the seed even after a data race or a deadlock.
	passed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, seed)
			w.run()
			for _, c := range checks {
				if v := c.find(w.history); v != nil {
					t.Fatalf("broken promise: %s: %s\n\n%+v\n\n%s\nrepeat with: go test ./internal/testkit/sim -run Promise -seed %d -count 100 -failfast",
						c.promise, v.what, *w.scenario, w.history.story(v.about, v.at), seed)
				}
			}
		})
	})
	if !passed {
		t.FailNow()
	}
}
