// Package programtest runs an example on each backend.
package programtest

import (
	"bytes"
	"context"
	"testing"

	"github.com/bestby-go/bestby/examples/internal/program"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// Env returns the environment of one process on a site.
func Env(t *testing.T, site *backends.Site) program.Env {
	return program.Env{Backend: site.Open(), Namespace: site.Namespace, Out: t.Output()}
}

// WantOutput runs an example on memory, Redis and memcached.
func WantOutput(t *testing.T, run func(context.Context, program.Env) error, want string) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		var out bytes.Buffer
		env := Env(t, site)
		env.Out = &out
		if err := run(t.Context(), env); err != nil || out.String() != want {
			t.Errorf("got the error %v, and\n%s", err, &out)
		}
	})
}
