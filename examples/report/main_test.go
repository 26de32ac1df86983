package main

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bestby-go/bestby/examples/internal/programtest"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func output(t *testing.T, site *backends.Site) string {
	var out bytes.Buffer
	env := programtest.Env(t, site)
	env.Out = &out
	if err := run(t.Context(), env, "presets.yaml"); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestASecondRunGetsTheSameReport(t *testing.T) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		first, second := output(t, site), output(t, site)
		_, deadline, _ := strings.Cut(first, "valid until")
		if first != second && strings.HasSuffix(second, deadline) { // else midnight has passed
			t.Errorf("got\n%s%s", first, second)
		}
	})
}

func TestTheReportEndsAtMidnightInShanghai(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := backends.NewSite(t, "memory")
		got := output(t, site)
		time.Sleep(16*time.Hour - time.Millisecond)
		got += output(t, site)
		time.Sleep(time.Millisecond)
		if got += output(t, site); got != `sales, built 2000-01-01T00:00:00Z, valid until 2000-01-02T00:00:00+08:00
sales, built 2000-01-01T00:00:00Z, valid until 2000-01-02T00:00:00+08:00
sales, built 2000-01-01T16:00:00Z, valid until 2000-01-03T00:00:00+08:00
` {
			t.Errorf("got\n%s", got)
		}
	})
}
