package testserver

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// ProxyKind is what a [Proxy] does with a command that has several keys.
type ProxyKind int

// The kinds.
const (
	// FirstKey splits MGET, and sends any other command where its first key is, as Envoy does.
	FirstKey ProxyKind = iota
	// CrossSlot refuses it, as Redis Enterprise does for a script.
	CrossSlot
)

// Proxy spreads keys over two private Redis servers, which answer INFO in turn. It
// speaks RESP2, and has no subscriptions.
type Proxy struct {
	Addr     string
	Refusals atomic.Int64 // CROSSSLOT replies so far

	kind    ProxyKind
	servers [2]*redis.Client
	infos   atomic.Uint32
}

// StartProxy starts a proxy and its servers.
func StartProxy(t T, kind ProxyKind) *Proxy {
	t.Helper()
	p := &Proxy{Addr: loopback(reservePort(t)), kind: kind}
	for i := range p.servers {
		p.servers[i] = redis.NewClient(&redis.Options{Addr: StartRedis(t).Addr, Protocol: 2})
		t.Cleanup(func() { _ = p.servers[i].Close() })
	}
	listener, err := net.Listen("tcp", p.Addr)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { p.serve(ctx, conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		cancel()
		serving.Wait()
	})
	return p
}

func (p *Proxy) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	for in := bufio.NewReader(conn); ; {
		args, err := readCommand(in)
		if err != nil {
			return
		}
		if _, err := io.WriteString(conn, p.answer(ctx, args)); err != nil {
			return
		}
	}
}

func (p *Proxy) answer(ctx context.Context, args []string) string {
	verb := strings.ToLower(args[0])
	isScript := (verb == "eval" || verb == "evalsha") && len(args) > 3
	hasSeveralKeys := verb == "mget" && len(args) > 2 || isScript && args[2] != "1"
	switch {
	case verb == "info":
		return p.forward(ctx, p.infos.Add(1), args...)
	case verb == "hello", verb == "client", len(args) < 2:
		return "-ERR unknown command\r\n"
	case hasSeveralKeys && p.kind == CrossSlot:
		p.Refusals.Add(1)
		return "-CROSSSLOT Keys in request don't hash to the same slot\r\n"
	case isScript:
		return p.forward(ctx, placeOf(args[3]), args...)
	case verb == "mget":
		replies := []string{fmt.Sprintf("*%d\r\n", len(args)-1)}
		for _, key := range args[1:] {
			replies = append(replies, p.forward(ctx, placeOf(key), "get", key))
		}
		return strings.Join(replies, "")
	default:
		return p.forward(ctx, placeOf(args[1]), args...)
	}
}

func placeOf(key string) uint32 { return crc32.ChecksumIEEE([]byte(key)) }

func (p *Proxy) forward(ctx context.Context, place uint32, args ...string) string {
	boxed := make([]any, len(args))
	for i, arg := range args {
		boxed[i] = arg
	}
	var reply strings.Builder
	if err := p.servers[place%2].Process(ctx, redis.NewRawWriteToCmd(ctx, &reply, boxed...)); err != nil {
		return fmt.Sprintf("-ERR %q\r\n", err)
	}
	return reply.String()
}

func readCommand(in *bufio.Reader) ([]string, error) {
	var count, size uint32
	if _, err := fmt.Fscanf(in, "*%d\n", &count); err != nil {
		return nil, err
	}
	if count == 0 {
		return nil, errors.New("the command is empty")
	}
	var args []string
	for range count {
		if _, err := fmt.Fscanf(in, "$%d\n", &size); err != nil {
			return nil, err
		}
		arg := make([]byte, int(size)+len("\r\n"))
		if _, err := io.ReadFull(in, arg); err != nil {
			return nil, err
		}
		args = append(args, string(arg[:size]))
	}
	return args, nil
}
