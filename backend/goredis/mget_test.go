package goredis

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/bestby-go/bestby/backend"
)

func FuzzSplitValues(f *testing.F) {
	f.Add([]byte("*3\r\n$1\r\na\r\n_\r\n$-1\r\n"))
	f.Add([]byte("-LOADING\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		results := make([]backend.Result, 3)
		_ = splitValues(data, results) // it must not panic

		err := splitValues(fmt.Appendf(nil, "*3\r\n_\r\n$%d\r\n%s\r\n$0\r\n\r\n", len(data), data), results)
		if err != nil || results[0].Found || !bytes.Equal(results[1].Value, data) || !results[2].Found {
			t.Fatalf("got %+v, %v", results, err)
		}
	})
}
