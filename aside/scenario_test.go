package aside_test

import (
	"testing"
	"testing/synctest"

	"github.com/bestby-go/bestby/internal/testkit/scenario"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func TestScenariosHoldInExactTime(t *testing.T) {
	t.Parallel()
	for _, s := range scenario.All() {
		t.Run(s.Name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, at *site) { s.Play(&scenario.Run{T: t, Site: at, Via: s.Via, Timed: true}) })
		})
	}
}

func TestMemoryIsBoundedAndFreedInExactTime(t *testing.T) {
	for _, s := range scenario.Solitary() {
		t.Run(s.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s.Play(&scenario.Run{T: t, Site: backends.NewSite(t, "memory"), Via: s.Via, Timed: true})
			})
		})
	}
}
