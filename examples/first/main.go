// First is the smallest complete program.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/ttl"
)

func main() {
	ctx := context.Background()
	b, err := memory.New() // or goredis.New(rdb), memcached.New(mc)
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	table := map[string]int{"tea": 3} // your database
	query := func(_ context.Context, item string) (int, error) {
		fmt.Println("query", item)
		return table[item], nil
	}
	prices, err := aside.NewCache(b, aside.CacheOptions[string, int]{Name: "price", TTL: ttl.Hot(), Loader: query})
	if err != nil {
		log.Fatal(err)
	}
	defer prices.Close(ctx)

	fmt.Println(prices.Load(ctx, "tea")) // queries: 3
	fmt.Println(prices.Load(ctx, "tea")) // hits: 3

	err = aside.Write(ctx, func(ctx context.Context) error {
		if err := prices.Delete(ctx, "tea"); err != nil { // lasts until Write returns
			return err
		}
		table["tea"] = 4 // your commit
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(prices.Load(ctx, "tea")) // queries: 4
}
