package main

import (
	"testing"

	"github.com/bestby-go/bestby/examples/internal/programtest"
)

func TestAChangeAndThenAnOutage(t *testing.T) {
	programtest.WantOutput(t, run, `at first: "welcome", stale: false, error: <nil>
after a change: "sale", stale: false, error: <nil>
with the database down: "sale", stale: true, error: <nil>
`)
}
