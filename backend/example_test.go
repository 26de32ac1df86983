package backend_test

import (
	"context"
	"fmt"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/memory"
)

func ExampleBackend() {
	b, _ := memory.New()
	defer b.Close()

	claim := backend.Op{Key: "k", Value: []byte("mine"), TTL: time.Minute, If: backend.IfAbsent}
	fmt.Println(b.Apply(context.Background(), []backend.Op{claim}))
	fmt.Println(b.Apply(context.Background(), []backend.Op{claim}))
	// Output:
	// [<nil>]
	// [bestby: the condition does not hold]
}
