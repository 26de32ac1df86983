package backendtest_test

import (
	"testing"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/backendtest"
	"github.com/bestby-go/bestby/backend/memory"
)

func TestConformance(t *testing.T) {
	backendtest.Run(t, func(t *testing.T) backend.Backend {
		b, err := memory.New()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = b.Close() })
		return b
	})
}
