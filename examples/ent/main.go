// Ent caches rows that are read with entgo.io/ent.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"
	_ "modernc.org/sqlite"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/examples/ent/ent"
	"github.com/bestby-go/bestby/examples/internal/program"
	"github.com/bestby-go/bestby/negative"
	"github.com/bestby-go/bestby/ttl"
)

// User is what is cached of an ent.User.
type User struct {
	ID   int
	Name string
}

func newUsers(env program.Env, client *ent.Client) (*aside.Cache[int, User], error) {
	return aside.NewCache(env.Backend, aside.CacheOptions[int, User]{
		Name:      "user",
		Namespace: env.Namespace,
		TTL:       ttl.For(time.Minute),
		Negative:  negative.Policy{Match: ent.IsNotFound, Errors: []error{&ent.NotFoundError{}}},
		Loader: func(ctx context.Context, id int) (User, error) {
			row, err := client.User.Get(ctx, id)
			if err != nil {
				return User{}, err
			}
			return User{ID: row.ID, Name: row.Name}, nil
		},
	})
}

func main() { program.Main(run) }

func run(ctx context.Context, env program.Env) error {
	db, err := sql.Open("sqlite", "file::memory:?_pragma=foreign_keys(1)")
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	client := ent.NewClient(ent.Driver(entsql.OpenDB(dialect.SQLite, db)))
	defer client.Close()
	if err := client.Schema.Create(ctx); err != nil {
		return err
	}
	if err := client.User.Create().SetName("Ada").Exec(ctx); err != nil {
		return err
	}

	users, err := newUsers(env, client)
	if err != nil {
		return err
	}
	defer users.Close(ctx)

	for _, id := range []int{1, 1, 2, 2} {
		switch user, err := users.Load(ctx, id); {
		case ent.IsNotFound(err):
			fmt.Fprintf(env.Out, "user %d: not found, hits: %d\n", id, users.Stats().Hits)
		case err != nil:
			return err
		default:
			fmt.Fprintf(env.Out, "user %d: %s, hits: %d\n", id, user.Name, users.Stats().Hits)
		}
	}
	return nil
}
