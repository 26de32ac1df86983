package dial_test

import (
	"cmp"
	"fmt"
	"log"
	"os"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/dial"
)

func ExampleOpen() {
	b, err := dial.Open(cmp.Or(os.Getenv("CACHE_URL"), "memory:"))
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	_, announces := b.(backend.Watcher)
	fmt.Println("announces invalidations:", announces)
}
