package goredis_test

import (
	"context"
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// garnetConn makes master_replid all zeros.
type garnetConn struct{ net.Conn }

var replid = regexp.MustCompile(`master_replid:\w{40}`)

func (c garnetConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	copy(p, replid.ReplaceAll(p[:n], []byte("master_replid:"+strings.Repeat("0", 40))))
	return n, err
}

func TestAReplidOfZerosIsNoLife(t *testing.T) {
	t.Parallel()
	o := at(testserver.Redis(t))
	o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return garnetConn{conn}, err
	}
	b, log := openLogged(t, o)
	if got := get(t, b, "k"); got.Err != nil || got.Life != 0 {
		t.Errorf("got %+v, want life 0", got)
	}
	log.wantOnly(t, "all zeros")
}

// kvrocks makes a script's GETRANGE answer nil in place of an empty string.
type kvrocks struct{ refusal }

func (kvrocks) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	const pcall = `(function(verb, ...)
		local reply = redis.pcall(verb, ...)
		return not (verb == 'GETRANGE' and reply == '') and reply
	end)`
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if cmd.Name() == "eval" {
				cmd.Args()[1] = strings.ReplaceAll(cmd.Args()[1].(string), "redis.pcall", pcall)
			}
		}
		return next(ctx, cmds)
	}
}

func TestAKeyIsMissingIfGETRANGEAnswersNil(t *testing.T) {
	t.Parallel()
	client := testserver.Client(t, testserver.StartRedis(t).Addr)
	client.AddHook(kvrocks{})
	b := backends.Owned(goredis.New(client, goredis.WithTimeout(backends.Patient)))(t)
	mustApply(t, b, backend.Op{Key: "k", Delete: true, If: backend.UnlessPrefix, Match: []byte("held")})
	mustApply(t, b, backend.Op{Key: "k", Value: []byte("v"), If: backend.IfAbsent, Topic: "topic"})
}
