// Package fakes_test runs the backends on the fake servers that applications use in
// their own tests.
package fakes_test

import (
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/backendtest"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// keepTime makes server expire keys, which it does only when told to. Its clock runs
// slow, since a key's first step includes time from before the key was set.
func keepTime(t *testing.T, server *miniredis.Miniredis) {
	const tick = 100 * time.Millisecond
	var ticking sync.WaitGroup
	t.Cleanup(ticking.Wait)
	ticking.Go(func() {
		for t.Context().Err() == nil {
			time.Sleep(tick)
			server.FastForward(tick * 3 / 4)
		}
	})
}

func TestConformanceOnMiniredis(t *testing.T) {
	server := miniredis.RunT(t)
	keepTime(t, server)
	backendtest.Run(t, func(t *testing.T) backend.Backend {
		return backends.Owned(goredis.New(testserver.Client(t, server.Addr()), goredis.WithTimeout(backends.Patient)))(t)
	})
}
