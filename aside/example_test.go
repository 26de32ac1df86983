package aside_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/ttl"
)

type Product struct {
	Name  string
	Cents int
}

// shop stands for an application and its database.
type shop struct {
	rows     map[int64]Product
	backend  *memory.Backend
	products *aside.Cache[int64, Product]
}

func (s *shop) query(_ context.Context, id int64) (Product, error) {
	fmt.Println("query", id)
	if p, ok := s.rows[id]; ok {
		return p, nil
	}
	return Product{}, sql.ErrNoRows
}

func (s *shop) queryMany(_ context.Context, ids []int64) (map[int64]Product, error) {
	fmt.Println("query", ids)
	found := map[int64]Product{}
	for _, id := range ids {
		if p, ok := s.rows[id]; ok {
			found[id] = p
		}
	}
	return found, nil
}

func (s *shop) setPrice(_ context.Context, id int64, cents int) error {
	s.rows[id] = Product{s.rows[id].Name, cents}
	return nil
}

func openShop() *shop {
	s := &shop{rows: map[int64]Product{1: {"tea", 300}, 2: {"jam", 450}}}
	s.backend, _ = memory.New()
	s.products, _ = aside.NewCache(s.backend, aside.CacheOptions[int64, Product]{
		Name: "product", TTL: ttl.Hot(), Loader: s.query, Logger: slog.New(slog.DiscardHandler),
	})
	return s
}

func (s *shop) Close() error {
	return errors.Join(s.products.Close(context.Background()), s.backend.Close())
}

func Example() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	b, id := db.backend, int64(1)

	p, err := db.query(ctx, id)
	fmt.Println(p, err)

	products, err := aside.NewCache(b, aside.CacheOptions[int64, Product]{Name: "product", TTL: ttl.Hot(), Loader: db.query})
	if err != nil {
		log.Fatal(err)
	}
	defer products.Close(ctx)

	p, err = products.Load(ctx, id)
	fmt.Println(p, err)
	fmt.Println(products.Load(ctx, id))
	// Output:
	// query 1
	// {tea 300} <nil>
	// query 1
	// {tea 300} <nil>
	// {tea 300} <nil>
}

func ExampleCache_Load_absent() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	products := db.products

	for range 2 {
		_, err := products.Load(ctx, 404)
		if errors.Is(err, sql.ErrNoRows) { // or aside.ErrNotFound
			fmt.Println("no such product")
		}
	}
	// Output:
	// query 404
	// no such product
	// no such product
}

func ExampleCache_LoadMany() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	b := db.backend

	products, err := aside.NewCache(b, aside.CacheOptions[int64, Product]{
		Name:        "product",
		TTL:         ttl.Hot(),
		BatchLoader: db.queryMany, // func(context.Context, []int64) (map[int64]Product, error)
	})
	if err != nil {
		log.Fatal(err)
	}
	defer products.Close(ctx)
	_, _ = products.Load(ctx, 1)

	found, err := products.LoadMany(ctx, []int64{1, 2, 404})
	fmt.Println(found, err)
	// Output:
	// query [1]
	// query [2 404]
	// map[1:{tea 300} 2:{jam 450}] <nil>
}

func ExampleCache_Get() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	products, id := db.products, int64(1)

	// Get's loader runs only during the call, so it may use the request's state.
	queries := 0
	p, err := products.Get(ctx, id, func(ctx context.Context, id int64) (Product, error) {
		queries++
		return db.query(ctx, id)
	})
	fmt.Println(p, err, queries)
	// Output:
	// query 1
	// {tea 300} <nil> 1
}

func ExampleCache_GetMany() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	products := db.products
	_, _ = products.Load(ctx, 1)

	fmt.Println(products.GetMany(ctx, []int64{1, 2, 404}, db.queryMany))
	// Output:
	// query 1
	// query [2 404]
	// map[1:{tea 300} 2:{jam 450}] <nil>
}

func ExampleWrite() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	products, id := db.products, int64(1)
	fmt.Println(products.Load(ctx, id))

	err := aside.Write(ctx, func(ctx context.Context) error {
		if err := products.Delete(ctx, id); err != nil { // before the commit
			return err
		}
		return db.setPrice(ctx, id, 350) // the commit
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(products.Load(ctx, id))
	// Output:
	// query 1
	// {tea 300} <nil>
	// query 1
	// {tea 350} <nil>
}

func ExampleRolledBack() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	products, id := db.products, int64(1)
	errSoldOut := errors.New("sold out")

	err := aside.Write(ctx, func(ctx context.Context) error {
		if err := products.Delete(ctx, id); err != nil {
			return err
		}
		return aside.RolledBack(errSoldOut) // no commit was sent
	})
	fmt.Println(errors.Is(err, errSoldOut))

	// The key is cached again at once.
	fmt.Println(products.Load(ctx, id))
	fmt.Println(products.Load(ctx, id))
	// Output:
	// true
	// query 1
	// {tea 300} <nil>
	// {tea 300} <nil>
}

func ExampleCache_Delete() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	products, id := db.products, int64(1)
	db.backend.SetError(errors.New("connection refused"))

	if err := db.setPrice(ctx, id, 350); err != nil {
		log.Fatal(err)
	}
	if err := products.Delete(ctx, id); errors.Is(err, aside.ErrPending) {
		fmt.Println("saved; the cache will catch up")
	}

	db.backend.SetError(nil)
	fmt.Println(products.Flush(ctx))
	// Output:
	// saved; the cache will catch up
	// <nil>
}

func ExampleCache_DeleteTag() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	b := db.backend

	type page struct {
		Category string
		Number   int
	}
	queryPage := func(context.Context, page) ([]Product, error) { return []Product{db.rows[1]}, nil }
	pages, err := aside.NewCache(b, aside.CacheOptions[page, []Product]{
		Name:   "page",
		TTL:    ttl.For(time.Hour),
		Loader: queryPage,
		Tags:   func(p page) []string { return []string{"category:" + p.Category} },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer pages.Close(ctx)

	_, _ = pages.Load(ctx, page{"pantry", 0})
	fmt.Println(pages.DeleteTag(ctx, "category:pantry"))
	fmt.Println(pages.Peek(ctx, page{"pantry", 0}))
	// Output:
	// <nil>
	// [] bestby: nothing is cached
}

func ExampleStore() {
	ctx := context.Background()
	b, _ := memory.New()
	defer b.Close()

	codes, err := aside.NewStore(b, aside.StoreOptions[string, string]{Name: "code", TTL: ttl.Captcha()})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(codes.Set(ctx, "recipient", "493817"))
	fmt.Println(codes.Take(ctx, "recipient"))
	_, err = codes.Take(ctx, "recipient")
	fmt.Println(errors.Is(err, aside.ErrNotFound))
	// Output:
	// <nil>
	// 493817 <nil>
	// true
}

func ExampleCache_Clear() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	products := db.products

	fmt.Println(products.Load(ctx, 1))
	if err := products.Clear(ctx); err != nil { // takes a second
		log.Fatal(err)
	}
	fmt.Println(products.Load(ctx, 1))
	// Output:
	// query 1
	// {tea 300} <nil>
	// query 1
	// {tea 300} <nil>
}

func ExampleCache_SetBypass() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	products := db.products
	_, _ = products.Load(ctx, 1)

	products.SetBypass(true)
	fmt.Println(products.Load(ctx, 1))
	products.SetBypass(false)
	fmt.Println(products.Load(ctx, 1))
	// Output:
	// query 1
	// query 1
	// {tea 300} <nil>
	// {tea 300} <nil>
}

func ExampleBypass() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	products, id := db.products, int64(1)
	fmt.Println(products.Load(ctx, id))
	db.rows[id] = Product{"tea", 350} // another writer has committed, and not yet invalidated

	product, err := products.Load(aside.Bypass(ctx), id) // from the database, never from the cache
	if err != nil {
		log.Fatal(err)
	}
	product.Name = "green tea"
	db.rows[id] = product
	fmt.Println(products.Delete(ctx, id))
	fmt.Println(products.Load(ctx, id))
	// Output:
	// query 1
	// {tea 300} <nil>
	// query 1
	// <nil>
	// query 1
	// {green tea 350} <nil>
}

func ExampleUntracked() {
	ctx, db := context.Background(), openShop()
	defer db.Close()
	tokens, err := aside.NewCache(db.backend, aside.CacheOptions[string, string]{
		Name:   "token",
		TTL:    ttl.For(time.Minute),
		Loader: func(context.Context, string) (string, error) { return rand.Text(), nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	defer tokens.Close(ctx)
	fetchRate := func(_ context.Context, _, currency string) (float64, error) {
		fmt.Println("asking for", currency)
		return 1.25, nil
	}

	rates, err := aside.NewCache(db.backend, aside.CacheOptions[string, float64]{
		Name: "rate",
		TTL:  ttl.For(time.Hour),
		Loader: func(ctx context.Context, currency string) (float64, error) {
			token, err := tokens.Load(aside.Untracked(ctx), "bank") // a new token changes no rate
			if err != nil {
				return 0, err
			}
			return fetchRate(ctx, token, currency)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer rates.Close(ctx)

	fmt.Println(rates.Load(ctx, "USD"))
	fmt.Println(tokens.Delete(ctx, "bank"))
	fmt.Println(rates.Load(ctx, "USD"))
	// Output:
	// asking for USD
	// 1.25 <nil>
	// <nil>
	// 1.25 <nil>
}

func ExampleCacheOptions_ttlFor() {
	ctx := context.Background()
	b, _ := memory.New()
	defer b.Close()

	type offer struct{ Ends time.Time }
	query := func(_ context.Context, code string) (offer, error) {
		fmt.Println("query", code)
		return offer{Ends: time.Now().Add(time.Hour)}, nil
	}
	offers, err := aside.NewCache(b, aside.CacheOptions[string, offer]{
		Name:   "offer",
		TTL:    ttl.For(time.Minute),
		TTLFor: func(_ string, o offer) ttl.Policy { return ttl.Until(o.Ends) },
		Loader: query,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer offers.Close(ctx)

	_, _ = offers.Load(ctx, "spring")
	_, _ = offers.Load(ctx, "spring")
	// Output:
	// query spring
}
