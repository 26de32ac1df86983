package dial_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/dial"
	"github.com/bestby-go/bestby/internal/endpoint"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

const password = "s3cr3t"

func open(t *testing.T, url string) dial.Backend {
	t.Helper()
	b, err := dial.Open(url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	return b
}

// roundTrip writes and reads keys that a Cluster spreads over its three primaries.
func roundTrip(t *testing.T, b dial.Backend) {
	t.Helper()
	ctx := backend.WithPatience(t.Context())
	for _, key := range []string{"a", "b", "c"} {
		err := b.Apply(ctx, []backend.Op{{Key: key, Value: []byte("v"), TTL: time.Minute}})[0]
		got := make([]backend.Result, 1)
		if b.Get(ctx, []string{key}, got); err != nil || string(got[0].Value) != "v" {
			t.Fatalf("wrote v with the error %v, and read %q with %v", err, got[0].Value, got[0].Err)
		}
	}
}

func TestEachDriverKeepsItsOwnOptionalInterfaces(t *testing.T) {
	t.Parallel()
	type abilities struct{ watcher, mortal, keepsWarm bool }
	for url, want := range map[string]abilities{
		"memory:": {watcher: true},
		"redis://" + testserver.StartRedis(t).Addr:                                                        {watcher: true, mortal: true, keepsWarm: true},
		"memcached://" + testserver.StartMemcached(t).Addr + "?addr=" + testserver.StartMemcached(t).Addr: {},
	} {
		b := open(t, url)
		roundTrip(t, b)
		var got abilities
		_, got.watcher = b.(backend.Watcher)
		_, got.mortal = b.(backend.Mortal)
		_, got.keepsWarm = b.(interface{ KeepsWarm() bool })
		if got != want {
			t.Errorf("%s: got %+v, want %+v", url, got, want)
		}
	}
}

func TestOpenReachesASentinelsPrimary(t *testing.T) {
	t.Parallel()
	roundTrip(t, open(t, "redis://"+testserver.StartSentinel(t).Watcher.Addr+"?master_name="+testserver.MasterName))
}

func TestOpenLogsInToSentinelHoweverItIsSetUp(t *testing.T) {
	t.Parallel()
	s := testserver.StartSentinel(t)
	s.Primary.Do("acl", "setuser", "app", "on", ">"+password, "~*", "&*", "+@all")
	s.Primary.Do("acl", "setuser", "default", "-@read", "-@write", "-@scripting") // Sentinel still uses it
	admin := testserver.Client(t, s.Watcher.Addr).Conn()                          // stays logged in
	defer admin.Close()
	setUser := func(name string, rules ...string) {
		t.Helper()
		if err := admin.ACLSetUser(t.Context(), name, rules...).Err(); err != nil {
			t.Fatal(err)
		}
	}
	sentinel := s.Watcher.Addr + "?client_name=shop&min_idle_conns=1&master_name=" + testserver.MasterName
	shared, separate := "redis://app:"+password+"@"+sentinel, sentinel+"&username=app&password="+password

	t.Log("Sentinel has no login")
	roundTrip(t, open(t, shared))
	roundTrip(t, open(t, "redis://"+separate))
	if clients := s.Primary.Do("client", "list"); !strings.Contains(clients, "name=shop") {
		t.Errorf("got the clients %s, want one named shop", clients)
	}

	t.Log("Sentinel has only the password")
	setUser("default", ">"+password)
	roundTrip(t, open(t, shared))

	t.Log("Sentinel has a login of its own")
	setUser("default", "resetpass", ">other")
	roundTrip(t, open(t, "redis://:other@"+separate))
	got := make([]backend.Result, 1)
	open(t, shared+"&dialer_retries=1&max_retries=-1").Get(backend.WithPatience(t.Context()), []string{"a"}, got)
	if text := fmt.Sprint(got[0].Err); !strings.Contains(text, "WRONGPASS") || strings.Contains(text, password) {
		t.Errorf("got %s, want WRONGPASS without the password", text)
	}

	t.Log("Sentinel has the same user")
	setUser("app", "on", ">"+password, "&*", "+@all")
	roundTrip(t, open(t, shared))

	t.Log("both have only the password")
	setUser("default", "resetpass", ">"+password)
	s.Primary.Do("acl", "setuser", "default", "+@all", ">"+password)
	roundTrip(t, open(t, "redis://:"+password+"@"+sentinel))
}

func TestOpenTakesTheURLsOfProvidersAndOfGoRedis(t *testing.T) {
	t.Parallel()
	cert, key := testserver.Certificate(t)
	socket := filepath.Join(filepath.Dir(cert), "socket")
	server := testserver.StartRedis(t, testserver.TLSArgs(cert, key, "--unixsocket", socket)...)
	roundTrip(t, open(t, "valkeys://"+server.Addr+"?skip_verify=true&protocol=2&pool_size=2&read_timeout=3s"))
	roundTrip(t, open(t, "unix://"+socket+"?db=2"))
}

func TestOpenReachesACluster(t *testing.T) {
	t.Parallel()
	addrs := testserver.DefaultRedis.StartCluster(t, false).Addrs()
	roundTrip(t, open(t, "redis://"+addrs[0]+"?cluster=true"))
	roundTrip(t, open(t, "redis://"+addrs[0]+"?addr="+addrs[1]))
	roundTrip(t, open(t, "redis://"+addrs[0]+"?route_randomly=true"))
}

func TestOpenLogsInOverTLS(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("needs SSL_CERT_FILE")
	}
	if trusted {
		t.Skip("a process reads its trusted certificates once")
	}
	trusted = true
	cert, key := testserver.Certificate(t)
	t.Setenv("SSL_CERT_FILE", cert)
	server := testserver.StartRedis(t, testserver.TLSArgs(cert, key, "--requirepass", password)...)
	roundTrip(t, open(t, "rediss://:"+password+"@"+server.Addr))

	users := filepath.Join(filepath.Dir(cert), "users")
	if err := os.WriteFile(users, []byte("app:"+password+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	server = testserver.StartMemcached(t, "-Z", "-o", "ssl_chain_cert="+cert+",ssl_key="+key, "-Y", users)
	t.Setenv("BESTBY_PASSWORD", password)
	roundTrip(t, open(t, "memcached://app@"+server.Addr+"?tls=true"))
}

var trusted bool

func TestCloseClosesTheConnectionsToRedis(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	b := open(t, "redis://"+server.Addr+"/3")
	roundTrip(t, b)
	connected := func() bool { return strings.Contains(server.Do("client", "list"), " db=3 ") }
	if !connected() {
		t.Fatal("no client uses database 3")
	}
	if err := b.Close(); err != nil {
		t.Fatal(err)
	}
	testserver.Eventually(t, "the connections are closed", func() bool { return !connected() })
}

func TestCloseClosesTheConnectionsToMemcached(t *testing.T) {
	t.Parallel()
	addr := testserver.StartMemcached(t).Addr
	b := open(t, "memcached://"+addr)
	roundTrip(t, b)
	if err := b.Close(); err != nil {
		t.Fatal(err)
	}
	conn, err := new(endpoint.Endpoint).Dial(t.Context(), "tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	testserver.Eventually(t, "only the test is connected", func() bool {
		stats, _ := endpoint.Exchange(conn, "stats")
		return strings.Contains(fmt.Sprint(stats), "STAT curr_connections 1 ")
	})
}

func TestAWrongURLIsExplainedWithoutItsPassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                             "must start with",
		"memory:" + password:                           `just "memory:"`,
		"redis://:1/" + password + "@host":             "%2F",
		"redis://host?password=" + password:            "options",
		"memcached://host?addr=" + password:            "host:port",
		"memcached://host/1":                           "no database number",
		"redis://host/1?cluster=true":                  "only database 0",
		"redis://host?cluster=true&master_name=m":      "not both",
		"redis://host?master_name=m&replica_only=true": "remove replica_only",
		"redis://host?pool_size=9999999999":            "options",
		"redis://host?dial_timeout=" + password:        "options",
		"redis://host?addr=" + password:                "host:port",
		"redis://host/" + password:                     "database number",
		"unix://:1/" + password + "@/socket":           "%2F",
	} {
		b, err := dial.Open(url)
		if text := fmt.Sprint(err); b != nil || !strings.Contains(text, want) || strings.Contains(text, password) {
			t.Errorf("%q: got %v and %q, want no backend and %q", url, b, text, want)
		}
	}
}

type deaf struct{}

func (deaf) Announced(string) {}
func (deaf) Alive(time.Time)  {}

// startEchoingRedis starts a server that answers a login with an error that quotes it.
func startEchoingRedis(t *testing.T) *testserver.Server {
	return testserver.StartRedis(t, "--rename-command", "AUTH", "", "--rename-command", "HELLO", "")
}

func TestAPasswordThatRedisEchoesIsHidden(t *testing.T) {
	t.Parallel()
	server := startEchoingRedis(t)
	for _, secret := range []string{password, strings.Repeat(password, 40)} {
		for _, query := range []string{"", "?cluster=true"} {
			b, ctx := open(t, "redis://:"+secret+"@"+server.Addr+query), backend.WithPatience(t.Context())
			got := make([]backend.Result, 1)
			b.Get(ctx, []string{"k"}, got)
			for call, err := range map[string]error{
				"Get":   got[0].Err,
				"Apply": b.Apply(ctx, []backend.Op{{Key: "k", Value: []byte("v")}})[0],
				"Watch": b.(backend.Watcher).Watch(ctx, []string{"topic"}, deaf{}),
			} {
				if err == nil || strings.Contains(err.Error(), password) {
					t.Errorf("%s with the query %q: got %v, want an error without the password", call, query, err)
				}
			}
		}
	}
}

func TestAPasswordThatRedisEchoesLateIsHidden(t *testing.T) {
	t.Parallel()
	relay := testserver.NewRelay(t, startEchoingRedis(t).Addr)
	b := open(t, "redis://:"+password+"@"+relay.Addr)
	relay.Delay(2 * b.Timeout())
	var outcome string
	testserver.Eventually(t, "the login is refused after the timeout", func() bool {
		err := b.Apply(t.Context(), []backend.Op{{Key: "k", Delete: true}})[0]
		if late, ok := errors.AsType[*backend.LateError](err); ok {
			outcome = fmt.Sprint(late.Outcome(t.Context()))
		}
		return strings.Contains(outcome, "unknown command")
	})
	if strings.Contains(outcome, password) {
		t.Errorf("got %s, want an error without the password", outcome)
	}
}
