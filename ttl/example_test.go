package ttl_test

import (
	"fmt"
	"time"

	"github.com/bestby-go/bestby/ttl"
)

func ExampleDaily() {
	now := time.Date(2030, 5, 1, 18, 30, 0, 0, time.UTC)
	fmt.Println(ttl.Daily(0, 0, 0, time.UTC).Deadline(now))
	// Output: 2030-05-02 00:00:00 +0000 UTC
}

func ExampleParse() {
	policy, err := ttl.Parse("hot, lifetime=1 hour, stale_if_error=15m")
	fmt.Println(policy, err)
	// Output: 1h, refresh_ahead=10%, stale_if_error=15m <nil>
}

func ExampleLoad() {
	presets, err := ttl.Load("testdata/presets-v1.yaml")
	if err != nil {
		panic(err)
	}
	fmt.Println(presets.Get("session"))
	// Output: idle=20m, lifetime=9h <nil>
}
