// Peer runs the commands on its standard input, and answers each with one line.
// It must use only the public API of release 0.2.
//
//	peer redis|memcached host:port namespace
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/ttl"
)

// timeout is long, so that a busy machine is not mistaken for an outage.
const timeout = time.Minute

type row struct{ Text string }

type session struct{ User, Cart string }

type peer struct {
	input     *bufio.Scanner
	backend   backend.Backend
	namespace string
	caches    map[string]*aside.Cache[string, row]
	sessions  *aside.Store[string, session]
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: peer redis|memcached host:port namespace")
	}
	b, err := open(os.Args[1], os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	p, err := newPeer(b, os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	p.serve(context.Background())
}

func open(kind, addr string) (backend.Backend, error) {
	if kind == "redis" {
		client := redis.NewClient(&redis.Options{Addr: addr, DialTimeout: timeout, ReadTimeout: timeout})
		return goredis.New(client, goredis.WithTimeout(timeout))
	}
	client, err := memcached.NewClient(addr)
	if err != nil {
		return nil, err
	}
	client.Timeout = timeout
	return memcached.New(client, memcached.WithTimeout(timeout))
}

func newPeer(b backend.Backend, namespace string) (*peer, error) {
	p := &peer{input: bufio.NewScanner(os.Stdin), backend: b, namespace: namespace, caches: map[string]*aside.Cache[string, row]{}}
	err := p.openCaches(aside.LocalOptions{})
	if err != nil {
		return nil, err
	}
	p.sessions, err = aside.NewStore(b, aside.StoreOptions[string, session]{
		Name: "sessions", Namespace: namespace, TTL: ttl.Session(),
		Tags: func(_ string, s session) []string { return []string{s.User} },
	})
	return p, err
}

func (p *peer) openCaches(local aside.LocalOptions) (err error) {
	for _, name := range []string{"plain", "tagged", "derived"} {
		o := aside.CacheOptions[string, row]{Name: name, Namespace: p.namespace, TTL: ttl.For(time.Hour), Local: local}
		if name == "tagged" {
			o.Tags = func(key string) []string { return []string{"tag-" + key} }
		}
		if p.caches[name], err = aside.NewCache(p.backend, o); err != nil {
			return err
		}
	}
	return nil
}

// serve answers commands until "commit" or the end of the input.
func (p *peer) serve(ctx context.Context) {
	for p.input.Scan() && p.input.Text() != "commit" {
		words := strings.Fields(p.input.Text())
		answer, err := p.run(ctx, words[0], words[1:])
		switch {
		case errors.Is(err, aside.ErrNotFound):
			fmt.Println("not found")
		case errors.Is(err, aside.ErrMiss) && !errors.Is(err, aside.ErrUnavailable):
			fmt.Println("miss")
		case err != nil:
			fmt.Printf("error: %q\n", err)
		default:
			fmt.Println(answer)
		}
	}
}

func (p *peer) run(ctx context.Context, command string, args []string) (string, error) {
	switch command {
	case "load": // cache, key, what the database holds
		r, err := p.load(ctx, args[0], args[1], args[2])
		return r.Text, err
	case "peek": // cache, key
		r, err := p.caches[args[0]].Peek(ctx, args[1])
		return r.Text, err
	case "delete": // cache, key
		return "ok", p.caches[args[0]].Delete(ctx, args[1])
	case "delete-tag": // cache, tag
		return "ok", p.caches[args[0]].DeleteTag(ctx, args[1])
	case "clear": // cache
		return "ok", p.caches[args[0]].Clear(ctx)
	case "use-local": // No copy grows too old during a test.
		return "ok", p.openCaches(aside.LocalOptions{Size: 10, MaxAge: time.Hour})
	case "local-hits":
		var hits int64
		for _, c := range p.caches {
			hits += c.Stats().LocalHits
		}
		return fmt.Sprint(hits), nil
	case "begin": // The commands up to "commit" run inside a Write.
		return "ok", aside.Write(ctx, func(ctx context.Context) error {
			fmt.Println("ok")
			p.serve(ctx)
			return nil
		})
	case "session-set": // id, user, cart
		return "ok", p.sessions.Set(ctx, args[0], session{User: args[1], Cart: args[2]})
	case "session-get": // id
		s, err := p.sessions.Get(ctx, args[0])
		return s.User + " " + s.Cart, err
	case "session-update": // id, what to add to the cart
		_, err := p.sessions.Update(ctx, args[0], func(s session) (session, error) {
			s.Cart += "," + args[1]
			return s, nil
		})
		return "ok", err
	case "session-rename": // id, new id
		return "ok", p.sessions.Rename(ctx, args[0], args[1])
	case "session-delete": // id
		return "ok", p.sessions.Delete(ctx, args[0])
	case "session-delete-tag": // user
		return "ok", p.sessions.DeleteTag(ctx, args[0])
	}
	return "", fmt.Errorf("unknown command %s", command)
}

// load returns the cached row, or else one with this text. The loader of
// "derived" also reads the same key of "tagged", and so depends on that entry.
func (p *peer) load(ctx context.Context, cache, key, text string) (row, error) {
	return p.caches[cache].Get(ctx, key, func(ctx context.Context, key string) (row, error) {
		if cache == "derived" {
			if _, err := p.load(ctx, "tagged", key, text); err != nil {
				return row{}, err
			}
		}
		return row{Text: text}, nil
	})
}
