package negative_test

import (
	"database/sql"
	"errors"
	"fmt"

	"github.com/bestby-go/bestby/negative"
)

func ExamplePolicy() {
	errNoDocument := errors.New("no document") // your driver's sentinel
	policy := negative.Policy{Errors: []error{errNoDocument}}

	fmt.Println(policy.Lifetime())
	fmt.Println(policy.IsAbsent(fmt.Errorf("find: %w", errNoDocument)), policy.IsAbsent(sql.ErrConnDone))
	fmt.Println(errors.Is(policy.Err(), errNoDocument), errors.Is(policy.Err(), sql.ErrNoRows))
	// Output:
	// 1m0s
	// true false
	// true true
}
