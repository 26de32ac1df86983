package asideotel_test

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/otel"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/aside/asideotel"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/ttl"
)

func ExampleNew() {
	b, _ := memory.New()
	defer b.Close()

	observer, err := asideotel.New(otel.GetMeterProvider(), otel.GetTracerProvider())
	if err != nil {
		log.Fatal(err)
	}
	names, err := aside.NewCache(b, aside.CacheOptions[int, string]{Name: "name", TTL: ttl.Hot(), Observer: observer})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(names.Close(context.Background()))
	// Output: <nil>
}
