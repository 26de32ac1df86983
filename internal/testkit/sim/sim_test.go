package sim

import (
	"flag"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

// defaultSeeds is enough to catch the removal of each guard; see guards.
const (
	defaultSeeds = plainSeeds + derivedSeeds + 24
	derivedSeeds = 84
	plainSeeds   = 180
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
	began, seed := time.Now(), uint64(1)
	for ; seed <= defaultSeeds || time.Since(began) < *runFor; seed++ {
		simulate(t, seed)
	}
	t.Logf("%d seeds passed", seed-1)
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
