package memcached_test

import (
	"fmt"
	"log"

	"github.com/bestby-go/bestby/backend/memcached"
)

func ExampleNewClient() {
	mc, err := memcached.NewClient("cache-1:11211", "cache-2:11211", "cache-3:11211")
	if err != nil {
		log.Fatal(err)
	}
	defer mc.Close()

	b, err := memcached.New(mc)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	fmt.Println(b.Shard("bb:product:42"))
	// Output: cache-1:11211
}
