package goredis_test

import (
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend/goredis"
)

func ExampleNew() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"}) // or NewFailoverClient, NewClusterClient
	defer rdb.Close()

	b, err := goredis.New(rdb)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	fmt.Println(b.Timeout())
	// Output: 250ms
}
