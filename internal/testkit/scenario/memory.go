package scenario

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/ttl"
)

const (
	mebibyte   = 1 << 20
	largeValue = 512 << 10
	heapSlack  = 6 // MiB, for buffers and bookkeeping
)

// Solitary returns the scenarios that weigh the heap, so nothing may run beside them.
func Solitary() []Scenario {
	return slices.Concat(
		throughBoth("the local tier keeps to its bytes and frees what is deleted", func(r *Run) {
			largeLocalValues(r, time.Hour, func(c *reader, keys []string) { r.check(c.Delete(r.Context(), keys...)) })
		}),
		through(Load, "the local tier keeps to its bytes and frees what has expired", func(r *Run) {
			lifetime := sized(r, time.Second, 5*time.Second)
			largeLocalValues(r, lifetime, func(*reader, []string) { time.Sleep(lifetime) })
		}),
	)
}

func heapMebibytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second one empties each sync.Pool
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc / mebibyte)
}

func largeLocalValues(r *Run, lifetime time.Duration, end func(*reader, []string)) {
	local, limit, keys := aside.LocalOptions{Size: 10_000, MaxAge: time.Hour}, 64, numbered(1000)
	if !r.Timed || r.simulated() {
		local.MaxBytes, limit, keys = 16*mebibyte, 16, keys[:60]
	}
	c := r.newReader(options{TTL: ttl.For(lifetime), Local: local, Loader: func(context.Context, string) (string, error) {
		if r.simulated() { // the server shares this heap, so give it what compresses to nothing
			return strings.Repeat("x", largeValue), nil
		}
		random := make([]byte, largeValue/2)
		_, _ = rand.Read(random) // it never fails
		return hex.EncodeToString(random), nil
	}})
	testserver.Eventually(r, "the local tier is in use", func() bool {
		_, err := c.read(r.Context(), "first")
		return err == nil && c.Stats().LocalHits > 0
	})
	before := heapMebibytes()
	for _, key := range keys {
		_, err := c.read(r.Context(), key)
		r.check(err)
	}
	held := heapMebibytes() - before
	if atLeast(r, "MiB held", held, limit/4); held > limit+heapSlack {
		r.Errorf("%d MiB are held, want at most %d", held, limit)
	}
	end(c, keys)
	atMost(r, "freeing them took", timed(func() {
		testserver.Eventually(r, "the values are freed", func() bool {
			time.Sleep(250 * time.Millisecond)
			return heapMebibytes()-before <= 2
		})
	}), 2500*time.Millisecond)
}
