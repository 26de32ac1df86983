package main

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

const (
	password    = "s3cr3t"
	asCommand   = "BESTBY_TEST_AS_COMMAND"
	awkwardText = "a b*[\x1b[31m\u009b"
)

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	logging.Disable()
	os.Exit(m.Run())
}

// bestby runs the command, and returns its output. That must hold all of wants.
func bestby(t *testing.T, wantCode int, args []string, wants ...string) string {
	t.Helper()
	if args[0] == "sweep" && !slices.Contains(args, "--checkpoint") {
		args = append(args, "--checkpoint", filepath.Join(t.TempDir(), "checkpoint"))
	}
	var stdout, stderr bytes.Buffer
	code := run(t.Context(), args, &stdout, &stderr)
	all := strings.Join(strings.Fields(stdout.String()+stderr.String()), " ")
	if code != wantCode || strings.Contains(all, password) || strings.ContainsAny(all, "\x1b\u009b") || code != 0 && strings.Count(stderr.String(), "\n") != 1 {
		t.Errorf("%q: exit code %d, want %d, with\n%s%s", args, code, wantCode, &stdout, &stderr)
	}
	for _, want := range wants {
		if !strings.Contains(all, want) {
			t.Errorf("%q: no %q in\n%s%s", args, want, &stdout, &stderr)
		}
	}
	return stdout.String()
}

func words(args ...string) []string { return args }

func decoded[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEachMistakeIsOneClearLine(t *testing.T) {
	t.Parallel()
	dead, locked := testserver.StartRedis(t), testserver.StartRedis(t, "--requirepass", "right")
	dead.Stop()
	for url, want := range map[string]struct {
		code int
		text string
	}{
		"http://:" + password + "@" + dead.Addr:          {exitUsage, "must start with"},
		dead.Addr:                                        {exitUsage, "URL"},
		"redis://:1/" + password + "@" + dead.Addr:       {exitUsage, "%2F"},
		"redis://" + password + "@" + dead.Addr:          {exitUsage, "no password"},
		"redis://" + dead.Addr + "?password=" + password: {exitUsage, "options"},
		"redis://:" + password + "@" + dead.Addr:         {exitServer, "cannot reach " + dead.Addr},
		"redis://:" + password + "@" + locked.Addr:       {exitServer, "password is wrong"},
		"redis://" + locked.Addr:                         {exitServer, "password is wrong or missing"},
	} {
		for _, args := range [][]string{{"doctor", url}, {"sweep", url}, {"inspect", url, "key"}, {"delete", url, "row", "1"}, {"clear", url, "row"}} {
			bestby(t, want.code, args, want.text)
		}
	}
	url := "redis://:" + password + "@" + dead.Addr
	bestby(t, exitServer, words("doctor", "memcached://"+dead.Addr), "cannot reach")
	bestby(t, exitServer, words("inspect", "memcached://"+dead.Addr, "key"), "cannot reach")
	bestby(t, exitServer, words("doctor", "memcached://"+locked.Addr), "like Redis")
	plain := testserver.StartRedis(t).Addr
	bestby(t, exitServer, words("doctor", "redis://"+testserver.StartMemcached(t).Addr), "like memcached")
	bestby(t, exitServer, words("doctor", "redis://"+plain+"?addr="+plain), "not a Cluster")
	bestby(t, exitServer, words("doctor", "redis://"+plain+"?cluster=true"), "not a Cluster")
	bestby(t, exitUsage, words("sweep", url, "--every", "soon"), "not an interval")
	bestby(t, exitUsage, words("sweep", url, "--set-ttl", "sesion"), "session")
	bestby(t, exitUsage, words("doctor", "memory:"), "one process")
	bestby(t, exitUsage, words(url), "first argument")
	bestby(t, exitUsage, words("sweep", "--rate", url), "invalid value")
	bestby(t, exitProblem, words("presets", url), "no such file")
	bestby(t, exitUsage, words("inspect", url), "URL KEY")
	bestby(t, exitUsage, words("sweep", url, "--set-ttl", "1h", "--apply"), "needs --match")
	bestby(t, exitUsage, words("sweep", url, "--set-ttl", "forever"), "no lifetime")
	bestby(t, exitUsage, words("sweep", "memcached://"+dead.Addr), "cannot run on memcached")
	bestby(t, 0, words("sweep", "--help"), "-set-ttl")
}

func TestEachCommandWithAPasswordAndTLS(t *testing.T) {
	t.Parallel()
	cert, key := testserver.Certificate(t)
	url := "rediss://:" + password + "@" + testserver.StartRedis(t, testserver.TLSArgs(cert, key, "--requirepass", password)...).Addr
	bestby(t, 0, words("doctor", url, "--ca", cert), "ok permissions")
	bestby(t, 0, words("sweep", "--ca", cert, url), "total 0")
	bestby(t, exitProblem, words("inspect", url, "--ca", cert, "k"), "no key k")
	bestby(t, exitServer, words("doctor", url), "certificate")
	bestby(t, exitServer, words("doctor", strings.Replace(url, "rediss", "redis", 1)), "TLS")

	users := writeFile(t, filepath.Join(filepath.Dir(cert), "users"), "app:"+password+"\n")
	addr := testserver.StartMemcached(t, "-Z", "-o", "ssl_chain_cert="+cert+",ssl_key="+key, "-Y", users).Addr + "?tls=true"
	bestby(t, 0, words("doctor", "memcached://app:"+password+"@"+addr, "--ca", cert), "ok CAS")
	bestby(t, exitProblem, words("inspect", "memcached://app:"+password+"@"+addr, "--ca", cert, "k"), "no key k")
	bestby(t, 0, words("delete", "memcached://app:"+password+"@"+addr, "--ca", cert, "row", "1"), "deleted bb:row:1")
	bestby(t, exitServer, words("doctor", "memcached://app:wrong@"+addr, "--ca", cert), "password is wrong")
	bestby(t, exitServer, words("inspect", "memcached://"+addr, "--ca", cert, "k"), "password is wrong")
}

func TestDoctorOnRedis(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, "--save", "60 1")
	url := "redis://" + server.Addr
	bestby(t, 0, words("doctor", url), "no limit Fix: set maxmemory", "snapshots are on", "ok clock", "ok hit ratio")
	for policy, meaning := range map[string]string{"allkeys-lru": "can lose sessions", "volatile-ttl": "spares those with none", "noeviction": "refuses writes"} {
		server.Do("config", "set", "maxmemory", "100mb", "maxmemory-policy", policy)
		bestby(t, 0, words("doctor", url), "of 100.0 MiB used", policy, meaning)
	}

	server.Do("acl", "setuser", "app", "on", ">"+password, "~bb:*", "resetchannels", "+@all", "-config", "-evalsha")
	limited := "redis://app:" + password + "@" + server.Addr
	checkups := decoded[[]checkup](t, bestby(t, exitProblem, words("doctor", "--json", limited), `missing: +evalsha \u0026bb:*`, "CONFIG is forbidden"))
	for _, f := range checkups[0].Findings {
		if (f.Level == fine) != (f.Fix == "") {
			t.Errorf("%+v", f)
		}
	}
	bestby(t, exitProblem, words("doctor", limited, "--namespace", "other"), "missing: ~other:* +evalsha &other:*")
	for want, last := range map[string]string{"ok permissions": "+info", "missing: +info": "-info"} {
		server.Do("acl", "setuser", "app", "&bb:*", "-@all", "+get", "+mget", "+set", "+del", "+getrange", "+exists", "+strlen",
			"+eval", "+evalsha", "+publish", "+subscribe", "+ping", last)
		bestby(t, map[string]int{"-info": exitProblem}[last], words("doctor", limited), want)
	}
	server.Do("config", "set", "maxmemory", "1", "maxmemory-policy", "noeviction")
	bestby(t, exitProblem, words("doctor", url), "problem memory")
	if stats := server.Do("info", "commandstats"); server.Do("dbsize") != "0" || !strings.Contains(stats, "config|set:calls=4,") {
		t.Errorf("doctor changed something:\n%s", stats)
	}
}

func TestDoctorNoticesAClockThatDiffers(t *testing.T) {
	var u checkup
	now := time.Now()
	u.checkClock(now.Add(-time.Minute), now, now.Add(time.Second), 0)
	if f := u.Findings[0]; f.Level != warning || !strings.Contains(f.Detail, "1m0s") {
		t.Errorf("%+v", f)
	}
}

func TestDoctorOnMemcached(t *testing.T) {
	t.Parallel()
	plain, odd := testserver.StartMemcached(t).Addr, testserver.StartMemcached(t, "-C", "-M", "-I", "2m").Addr
	bestby(t, 0, words("doctor", "memcached://"+plain), "of 64.0 MiB used", "item limit 1.0 MiB", "ok clock")
	bestby(t, 0, words("doctor", "memcached://:"+password+"@"+plain))
	bestby(t, exitProblem, words("inspect", "memcached://"+plain, "auth", "--value"), "no key auth")
	bestby(t, exitProblem, words("doctor", "memcached://"+plain+"?addr="+odd), odd+" has a problem: CAS", "remove -C", "refuses writes", "2.0 MiB")
}

func TestEachCommandThroughSentinelAndOnACluster(t *testing.T) {
	t.Parallel()
	sentinel := testserver.StartSentinel(t)
	sentinel.Primary.Do("set", "k", "v")
	url := "redis://" + sentinel.Watcher.Addr + "?master_name=" + testserver.MasterName
	bestby(t, 0, words("doctor", url), "ok role")
	bestby(t, 0, words("sweep", url), "total 1 ")
	bestby(t, exitProblem, words("inspect", url, "k"), "foreign")
	bestby(t, exitUsage, words("doctor", "redis://"+sentinel.Watcher.Addr), "master_name")
	bestby(t, exitProblem, words("doctor", "redis://"+sentinel.Replica.Addr), "problem role")

	cluster := testserver.DefaultRedis.StartCluster(t, false)
	for i, key := range []string{"b", "c", "a"} { // one for each primary
		cluster.Primaries[i].Do("set", key, "v")
	}
	url = "redis://" + cluster.Addrs()[0]
	bestby(t, 0, words("doctor", url), append(cluster.Addrs(), "warning cluster mode on, with 3 primaries", "NewClusterClient")...)
	bestby(t, 0, words("sweep", url, "--match", "*", "--set-ttl", "hot", "--delete-expired", "--apply"), "3 keys were given")
	got := decoded[inspection](t, bestby(t, exitProblem, words("inspect", url, "a", "--value", "--json")))
	if left := entry.Millis(got.LifetimeMS).Duration(); got.Value != `"v"` || left < 5*time.Minute || left > 10*time.Minute {
		t.Errorf(`got %+v, want the value "v" and most of 10 minutes`, got)
	}
	for _, primary := range cluster.Primaries { // doctor tries a write on each
		primary.Do("config", "set", "min-replicas-to-write", 1)
		bestby(t, exitProblem, words("doctor", url), primary.Addr+" has a problem: writes")
		primary.Do("config", "set", "min-replicas-to-write", 0)
	}
}

func TestInspect(t *testing.T) {
	backends.EachServer(t, func(t *testing.T, site *backends.Site) {
		c, _ := aside.NewCache(site.Open(), aside.CacheOptions[string, map[string]string]{
			Name: "row", Namespace: site.Namespace, TTL: ttl.For(time.Hour), Tags: func(string) []string { return []string{"x", "y"} },
		})
		defer c.Close(t.Context())
		_, err := c.Get(t.Context(), awkwardText, func(context.Context, string) (map[string]string, error) {
			return map[string]string{"Name": awkwardText}, nil
		})
		if err != nil || c.DeleteTag(t.Context(), "y") != nil {
			t.Fatal(err)
		}
		url, key := site.Name+"://"+site.Addr, c.ServerKey(awkwardText)
		if out := bestby(t, 0, words("inspect", url, key), "kind value", "server lifetime", ":x (current)", ":y (invalidated)"); strings.Contains(out, "Name") {
			t.Error("the value is shown unasked")
		}
		got := decoded[inspection](t, bestby(t, 0, words("inspect", url, key, "--value", "--json")))
		if left := time.Until(got.Deadline); left < 50*time.Minute || got.LifetimeMS < left.Milliseconds() || got.Value != `{"Name": "a b*[\u001b[31m\u009b"}` {
			t.Errorf("%+v", got)
		}
		bestby(t, map[string]int{"redis": exitProblem, "memcached": exitUsage}[site.Name], words("inspect", url, "--", "-"+awkwardText), `\x1b`)
	})
}

func TestInspectDoesNotGuess(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	server.Do("hset", "hash", "field", "v")
	server.Do("set", awkwardText, encoded(awkwardText, entry.Entry{Kind: entry.Record, Deadline: entry.Forever, Payload: []byte("5")}))
	bestby(t, exitProblem, words("inspect", "redis://"+server.Addr, "hash"), "a Redis hash")
	got := decoded[inspection](t, bestby(t, 0, words("inspect", "redis://"+server.Addr, awkwardText, "--value", "--json")))
	if got.Key != awkwardText || got.Value != `-22 in CBOR, or the JSON "5"` {
		t.Errorf("%+v", got)
	}
}

func TestPresets(t *testing.T) {
	path := writeFile(t, filepath.Join(t.TempDir(), "p.yaml"), "\"\\e[31m\": forever\nsale: {until: 2000000000}\nold: {until: 1000000000}")
	bestby(t, 0, words("presets", path), `"\x1b[31m" forever never`, "sale until=2033-05-18T03:33:20Z 2033-05-18T03:33:20Z", "(past)", "captcha 5m")
	bestby(t, 0, words("presets", path, "--json"), `{"name":"hot","policy":"10m, refresh_ahead=10%","deadline":"`)
	bestby(t, exitProblem, words("presets", writeFile(t, path, "sale: 300")), "p.yaml", "sale", "300s?")
}
