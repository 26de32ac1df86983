package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

// awkwardLoaders is about keys that the database rejects or equates, and callbacks that panic.
func awkwardLoaders() []Scenario {
	return slices.Concat(
		through(Load, "a bad key fails only the caller who asked for it", func(r *Run) { badKey(r, 1) }),
		through(Load, "a bad key fails only the batch call that asked for it", func(r *Run) { badKey(r, 3) }),
		throughBoth("a spelling that lost its row to another in the batch is not remembered as absent", twoSpellings),
		throughBoth("a panic of TTLFor after waiting for another process is an error", func(r *Run) {
			panicAfterWaiting(r, options{TTLFor: func(string, string) ttl.Policy { panic(badValue) }})
		}),
		throughBoth("a panic of the codec after waiting for another process is an error", func(r *Run) {
			// With TTLFor, the goroutine that watches the other process decodes the value.
			sameTTL := func(string, string) ttl.Policy { return ttl.Policy{} }
			panicAfterWaiting(r, options{Codec: textCodec{panics: true}, TTLFor: sameTTL})
		}),
	)
}

func badKey(r *Run, keysPerRead int) {
	const callers, readsEach = 32, 50
	errSyntax := errors.New("invalid input syntax for type uuid")
	db := database{takes: 2 * time.Millisecond}
	c := r.newReader(options{BatchLoader: func(ctx context.Context, keys []string) (map[string]string, error) {
		rows, err := db.loadMany(ctx, keys)
		if slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, "bad") }) {
			return nil, errSyntax
		}
		return rows, err
	}})
	var reads, failed atomic.Int64
	together(callers, func(int) {
		for range readsEach {
			n, keys := reads.Add(1), numbered(keysPerRead)
			for i := range keys {
				keys[i] += fmt.Sprint("-", n)
			}
			isBad := n%100 == 0
			if isBad {
				keys[0] = "bad" + keys[0]
			}
			if _, err := c.readMany(r.Context(), keys); isBad {
				r.is(err, errSyntax)
			} else if err != nil {
				failed.Add(1)
			}
		}
	})
	equal(r, "good reads that failed", failed.Load(), 0)
	atMost(r, "queries for 1,600 reads", db.queries.Load(), callers*readsEach)
}

func twoSpellings(r *Run) {
	rowOf := map[string]string{"san remo": "San Remo", "Zurich": "Zürich", "MALAGA": "Málaga", "Cafe\u0301": "Café"}
	c := r.newReader(options{BatchLoader: func(_ context.Context, keys []string) (map[string]string, error) {
		rows := map[string]string{}
		for _, key := range keys {
			if stored, isVariant := rowOf[key]; isVariant {
				rows[stored] = stored
			} else if key != "Atlantis" {
				rows[key] = key
			}
		}
		return rows, nil
	}})
	for variant, stored := range rowOf {
		rows, err := c.readMany(r.Context(), []string{variant, stored})
		r.check(err)
		equal(r, "the row of "+stored, rows[stored], stored)
		if _, err := c.Peek(r.Context(), variant); !errors.Is(err, aside.ErrMiss) {
			r.Errorf("Peek(%q): got the error %v, want %v", variant, err, aside.ErrMiss)
		}
	}

	// An absence beside a key that is spelled quite differently is still remembered.
	_, err := c.readMany(r.Context(), []string{"Atlantis", "Rome"})
	r.check(err)
	_, err = c.Peek(r.Context(), "Atlantis")
	r.is(err, aside.ErrNotFound)
}

const badValue = "a bad value"

type textCodec struct{ panics bool }

func (textCodec) Marshal(row string) ([]byte, error) { return []byte(row), nil }

func (c textCodec) Unmarshal(data []byte) (string, error) {
	if c.panics {
		panic(badValue)
	}
	return string(data), nil
}

// panicAfterWaiting reads with the options o, while a sound process loads the key.
func panicAfterWaiting(r *Run, o options) {
	var db database
	loading := make(chan struct{})
	sound := options{Loader: func(ctx context.Context, key string) (string, error) {
		close(loading)
		return key, sleep(ctx, 200*time.Millisecond)
	}}
	if o.Codec != nil {
		sound.Codec = textCodec{} // of the same type, so that both read the same entries
	}
	o.Loader = db.load
	other, c := r.newReader(sound), r.newReader(o)
	together(2, func(i int) {
		if i == 0 {
			other.wantRow(r.Context(), "a", "a")
			return
		}
		<-loading
		atLeast(r, "the caller waited", timed(func() {
			if _, err := c.read(r.Context(), "a"); !strings.Contains(fmt.Sprint(err), badValue) {
				r.Errorf("got the error %v, want the panic", err)
			}
		}), 100*time.Millisecond)
	})
}
