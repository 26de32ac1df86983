package main

import (
	"testing"

	"github.com/bestby-go/bestby/examples/internal/programtest"
)

func TestTheSecondReadDecodesTheCachedMessage(t *testing.T) {
	programtest.WantOutput(t, run, `map[plan:team seats:5], queries: 1
map[plan:team seats:5], queries: 1
`)
}
