// First is the smallest complete program: a cached SQL query, and a write.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/ttl"
)

func main() {
	ctx := context.Background()
	db := must(sql.Open("sqlite", "file:shop?mode=memory&cache=shared"))
	defer db.Close()
	must(db.ExecContext(ctx, "CREATE TABLE prices AS SELECT 'tea' AS item, 300 AS cents"))

	b := must(memory.New()) // or goredis.New(rdb), memcached.New(mc)
	defer b.Close()
	prices := must(aside.NewCache(b, aside.CacheOptions[string, int]{
		Name: "price",
		TTL:  ttl.Hot(),
		Loader: func(ctx context.Context, item string) (cents int, err error) {
			fmt.Println("querying", item)
			err = db.QueryRowContext(ctx, "SELECT cents FROM prices WHERE item = ?", item).Scan(&cents)
			return cents, err
		},
	}))
	defer prices.Close(ctx)

	fmt.Println(must(prices.Load(ctx, "tea"))) // 300, from the database
	fmt.Println(must(prices.Load(ctx, "tea"))) // 300, from the cache

	err := aside.Write(ctx, func(ctx context.Context) error {
		if err := prices.Delete(ctx, "tea"); err != nil { // nobody caches tea until Write returns
			return err
		}
		_, err := db.ExecContext(ctx, "UPDATE prices SET cents = 350 WHERE item = 'tea'")
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(must(prices.Load(ctx, "tea"))) // 350, from the database
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
