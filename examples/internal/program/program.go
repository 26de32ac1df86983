// Package program is the start-up that the examples share.
package program

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/dial"
)

// Env is what an example runs on.
type Env struct {
	Backend   backend.Backend
	Namespace string
	Out       io.Writer
}

// Main parses the flags, opens the backend that they name, and calls run.
func Main(run func(context.Context, Env) error) {
	redisAddr := flag.String("redis", "", "use Redis at `host:port` or a redis:// URL, in place of memory")
	memcachedAddrs := flag.String("memcached", "", "use memcached at `host:port,...`, in place of memory")
	namespace := flag.String("namespace", "example", "the `prefix` of all keys")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	b, err := open(*redisAddr, *memcachedAddrs)
	if err == nil {
		err = errors.Join(run(ctx, Env{Backend: b, Namespace: *namespace, Out: os.Stdout}), b.Close())
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func open(redisAddr, memcachedAddrs string) (dial.Backend, error) {
	switch {
	case flag.NArg() > 0:
		return nil, fmt.Errorf("%q is not a flag; see -help", flag.Arg(0))
	case redisAddr != "" && memcachedAddrs != "":
		return nil, errors.New("give -redis or -memcached, not both")
	case strings.Contains(redisAddr, "://"):
		return dial.Open(redisAddr)
	case redisAddr != "":
		return dial.Open("redis://" + redisAddr)
	case memcachedAddrs != "":
		addrs := strings.Split(memcachedAddrs, ",")
		return dial.Open("memcached://" + addrs[0] + "?" + url.Values{"addr": addrs[1:]}.Encode())
	}
	return dial.Open("memory:")
}

// Serve answers HTTP on addr until ctx ends.
func (e Env) Serve(ctx context.Context, addr string, handler http.Handler) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Fprintf(e.Out, "serving on http://%s\n", listener.Addr())
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
