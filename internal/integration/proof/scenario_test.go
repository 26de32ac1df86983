//go:build unix

package proof

import (
	"sync"
	"testing"

	"github.com/bestby-go/bestby/internal/testkit/scenario"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func play(t *testing.T, server string, top topology, s scenario.Scenario) {
	t.Run(s.Name, func(t *testing.T) {
		s.Play(&scenario.Run{T: t, Site: backends.At(t, server, top.Addrs[0]), Via: s.Via, Timed: *long})
	})
}

func TestScenariosHoldOnRealServers(t *testing.T) {
	alone(t)
	for _, server := range []string{"redis", "memcached"} {
		t.Run(server, func(t *testing.T) {
			alone(t)
			// Scenarios mostly sleep, so more of them run at once than -parallel would allow.
			top, turns := start(t, server), make(chan struct{}, sized(6, 1))
			var all sync.WaitGroup
			for _, s := range scenario.All() {
				turns <- struct{}{}
				all.Go(func() {
					defer func() { <-turns }()
					play(t, server, top, s)
				})
			}
			all.Wait()
		})
	}
}

func TestMemoryIsBoundedAndFreedOnRealServers(t *testing.T) {
	for _, server := range []string{"redis", "memcached"} {
		t.Run(server, func(t *testing.T) {
			for _, s := range scenario.Solitary() {
				play(t, server, start(t, server), s)
			}
		})
	}
}

// onBothThroughBoth runs test on Redis and memcached, through Get and Load.
func onBothThroughBoth(t *testing.T, test func(*testing.T, topology, scenario.Via)) {
	onBoth(t, func(t *testing.T, top topology) {
		for _, via := range []scenario.Via{scenario.Get, scenario.Load} {
			t.Run(string(via), func(t *testing.T) { test(t, top, via) })
		}
	})
}
