//go:build unix

package proof

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
)

const itemCount = 48

// A service is a child process with a cache of items and an outbox. Only its
// outbox calls Delete.
type service struct {
	Target   target
	Database database
	Polls    bool // it calls Run
	Reads    bool // without pause, in the background
	Stalls   bool // halfway through its first batch, until it is told to go on
}

func (s service) spawn(t *testing.T) *child { return spawn(t, role{Service: &s}) }

func (s service) serve() {
	ctx, db, commands := context.Background(), s.Database.open(), bufio.NewScanner(os.Stdin)
	b, _ := s.Target.open()
	cache := must(aside.NewCache(b, rowOptions()))
	var stall sync.Once
	box := s.Database.outbox(db, func(ctx context.Context, ids ...int) error {
		if s.Stalls {
			stall.Do(func() {
				must(0, cache.Delete(ctx, ids[:len(ids)/2]...))
				fmt.Println("halfway")
				commands.Scan()
			})
		}
		return cache.Delete(ctx, ids...)
	})
	if s.Polls {
		go func() { panic(box.Run(ctx)) }()
	}
	if s.Reads {
		go together(2, func(int) { keepReading(ctx, cache, db) })
	}
	fmt.Println("ready")
	for commands.Scan() {
		switch verb, statement, _ := strings.Cut(commands.Text(), " "); verb {
		case "execute":
			must(db.ExecContext(ctx, statement))
			fmt.Println("done")
		case "drain":
			if err := box.Drain(ctx); err != nil {
				fmt.Printf("%q\n", err)
			} else {
				fmt.Println("drained")
			}
		case "compare":
			fmt.Println(staleItems(ctx, cache, db))
		}
	}
}

// keepReading lingers after each query, so that commits fall between a load and its fill.
func keepReading(ctx context.Context, cache *aside.Cache[int, int], db *sql.DB) {
	for ; ; time.Sleep(time.Millisecond) {
		orAbsent(cache.Get(ctx, rand.IntN(itemCount), func(ctx context.Context, id int) (int, error) {
			version, err := selectVersion(db)(ctx, id)
			time.Sleep(rand.N(5 * time.Millisecond))
			return version, err
		}))
	}
}

// orAbsent gives a missing row the version -1.
func orAbsent(version int, err error) int {
	if errors.Is(err, sql.ErrNoRows) {
		return -1
	}
	return must(version, err)
}

// staleItems reads every item through the cache, and describes those that differ from the database.
func staleItems(ctx context.Context, cache *aside.Cache[int, int], db *sql.DB) (stale []string) {
	load := selectVersion(db)
	for id := range itemCount {
		if got, want := orAbsent(cache.Get(ctx, id, load)), orAbsent(load(ctx, id)); got != want {
			stale = append(stale, fmt.Sprintf("item %d is %d, want %d;", id, got, want))
		}
	}
	return stale
}

func (c *child) ask(words ...any) string {
	c.t.Helper()
	c.tell(words...)
	return strings.Join(c.hear(), " ")
}

func (c *child) drain() {
	c.t.Helper()
	if answer := c.ask("drain"); answer != "drained" {
		c.t.Fatalf("Drain: %s", answer)
	}
}

// wantNoStaleItem leaves every item cached.
func wantNoStaleItem(t *testing.T, when string, services ...*child) {
	t.Helper()
	for _, c := range services {
		c.tell("compare")
	}
	for i, c := range services {
		if stale := strings.Join(c.hear(), " "); stale != "[]" {
			t.Fatalf("%s, process %d read old rows: %s", when, i, stale)
		}
	}
}
