//go:build !invariants

package cache

func (*Cache) checkFlightsEnd() {}
