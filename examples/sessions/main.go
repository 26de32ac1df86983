// Sessions is a net/http login with an idle and a maximum lifetime, rotation, and
// "log out everywhere". With no flags it plays one user on two devices.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"strings"

	"github.com/bestby-go/bestby/examples/internal/program"
)

func main() {
	addr := flag.String("serve", "", "keep serving on `host:port`")
	program.Main(func(ctx context.Context, env program.Env) error {
		if *addr == "" {
			return run(ctx, env)
		}
		handler, err := newHandler(env)
		if err != nil {
			return err
		}
		return env.Serve(ctx, *addr, handler)
	})
}

func run(ctx context.Context, env program.Env) error {
	handler, err := newHandler(env)
	if err != nil {
		return err
	}
	server := httptest.NewTLSServer(handler) // the cookie is Secure
	defer server.Close()

	devices := map[string]*http.Client{"laptop": newDevice(server), "phone": newDevice(server)}
	for _, step := range []string{
		"laptop GET /me", "laptop POST /login?user=demo", "phone POST /login?user=demo", "laptop POST /rotate", "laptop GET /me",
		"phone POST /logout-everywhere", "laptop GET /me", "laptop POST /login?user=demo", "laptop POST /logout", "laptop GET /me",
	} {
		parts := strings.Fields(step)
		answer, err := call(ctx, devices[parts[0]], parts[1], server.URL+parts[2])
		if err != nil {
			return err
		}
		fmt.Fprintf(env.Out, "%s: %s\n", step, answer)
	}
	return nil
}

func newDevice(server *httptest.Server) *http.Client {
	jar, _ := cookiejar.New(nil) // it never fails
	return &http.Client{Jar: jar, Transport: server.Client().Transport}
}

func call(ctx context.Context, device *http.Client, method, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return "", err
	}
	response, err := device.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return strings.TrimSpace(fmt.Sprint(response.StatusCode, " ", string(body))), err
}
