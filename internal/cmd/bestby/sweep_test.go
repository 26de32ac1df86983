package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

var long = flag.Bool("long", false, "sweep a million keys, and time it")

func encoded(key string, e entry.Entry) string {
	b, _ := e.Encode(key)
	return string(b)
}

func TestSweepChangesOnlyWhatItIsToldTo(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	url, past := "redis://"+server.Addr, entry.Now()-60_000
	server.Do("mset", "app:user:1", "v", "app:user:2", "v", "app:"+awkwardText+":1", "v", "elsewhere", "v",
		"app:row:forever", encoded("app:row:forever", entry.Entry{Kind: entry.Record, Deadline: entry.Forever}),
		"app:row:in grace", encoded("app:row:in grace", entry.Entry{Kind: entry.Value, Deadline: past, Grace: 3_600_000}),
		"app:row:corrupt", entry.Magic+"?",
		"app:row:expired", encoded("app:row:expired", entry.Entry{Kind: entry.Value, Deadline: past}))
	server.Do("rpush", "app:list", "v")
	server.Do("set", "app:user:3", "v", "ex", 3*3600)
	lifetimes := func() (minutes string) {
		for _, key := range []string{"app:user:3", "elsewhere", "app:row:forever", "app:row:in grace", "app:row:corrupt", "app:row:expired", "app:list", "app:" + awkwardText + ":1"} {
			seconds, _ := strconv.Atoi(server.Do("ttl", key))
			minutes += fmt.Sprint(" ", min(seconds, (seconds+1799)/3600))
		}
		return minutes
	}

	args := words("sweep", url, "--match", "app:*", "--set-ttl", "1h", "--delete-expired")
	bestby(t, 0, args, "app:user: 3 ", `"app:a b*[\x1b[31m\u009b:" 1 `, "total 9 ", "6h 1 ####", "4 keys would", "1 expired entries would")
	if got := lifetimes(); got != " 3 -1 -1 -1 -1 -1 -1 -1" {
		t.Errorf("without --apply, the lifetimes in hours are%s", got)
	}
	bestby(t, 0, append(args, "--apply", "--json"), `"lifetimes_given":4,"deleted":1`, `"no_lifetime":8`)
	if got := lifetimes(); got != " 3 -1 -1 -1 -1 -2 1 1" {
		t.Errorf("with --apply, the lifetimes in hours are%s", got)
	}
	bestby(t, 0, words("sweep", url, "--match", `app:a b\*\[*`), "total 1 ")

	precious := writeFile(t, filepath.Join(t.TempDir(), "precious"), `{"mine": true}`)
	bestby(t, exitUsage, words("sweep", url, "--checkpoint", precious), "not a readable checkpoint")
}

func TestSweepDeletesWhatATagHasInvalidated(t *testing.T) {
	t.Parallel()
	site := backends.At(t, "redis", testserver.StartRedis(t).Addr)
	s, _ := aside.NewStore(site.Open(), aside.StoreOptions[string, string]{
		Name: "login", TTL: ttl.Forever(), Tags: func(_, user string) []string { return []string{user} },
	})
	if err := errors.Join(s.Set(t.Context(), "a", "gone"), s.Set(t.Context(), "b", "kept"), s.DeleteTag(t.Context(), "gone")); err != nil {
		t.Fatal(err)
	}
	renaming := entry.Entry{Kind: entry.Record, Deadline: entry.Forever, Stamps: []entry.Stamp{{Tag: s.ServerKey("b"), Version: 1}}}
	testserver.Client(t, site.Addr).Set(t.Context(), s.ServerKey("c"), encoded(s.ServerKey("c"), renaming), 0)

	bestby(t, 0, words("sweep", "redis://"+site.Addr, "--match", "*", "--delete-expired", "--apply"), "1 expired entries were")
	if _, err := s.Get(t.Context(), "b"); err != nil {
		t.Error(err)
	}
	bestby(t, exitProblem, words("inspect", "redis://"+site.Addr, s.ServerKey("a")), "no key")
}

func TestSweepTakesAPresetOnlyFromTheFileThatIsNamed(t *testing.T) {
	t.Parallel()
	args := words("sweep", "redis://"+testserver.StartRedis(t).Addr, "--presets", writeFile(t, filepath.Join(t.TempDir(), "p.yaml"), "hot: 30d"), "--set-ttl")
	bestby(t, 0, append(args, "hot"), "a lifetime: 30d", "10% jitter")
	bestby(t, exitUsage, append(args, "hot, jitter=50%"), "no preset")
}

func TestSweepSaysWhatItCannotKnow(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	server.Do("set", "k", "v")
	server.Do("acl", "setuser", "default", "-info", "-memory", "-eval")
	args := words("sweep", "redis://"+server.Addr, "--set-ttl", "1h", "--checkpoint", filepath.Join(t.TempDir(), "c"))
	bestby(t, exitServer, args, "NOPERM")
	server.Do("acl", "setuser", "default", "+eval")
	bestby(t, 0, args, "starting again: without INFO", "total 1 unknown")
}

func TestAKeyThatGotALifetimeMeanwhileKeepsIt(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	server.Do("set", "k", "v", "ex", 100_000)
	w, p := sweeper{plan: sweepPlan{SetTTL: ttl.For(time.Second), Apply: true}}, &page{keys: []string{"k"}, lifetimes: []int64{noLifetime}}
	if err := w.giveLifetimes(t.Context(), node{Client: testserver.Client(t, server.Addr)}, p); err != nil || p.given != 0 || len(server.Do("ttl", "k")) < 5 {
		t.Errorf("%v; its lifetime is %s", err, server.Do("ttl", "k"))
	}
}

type cancelAfter struct {
	writes int
	cancel func()
}

func (c *cancelAfter) Write(p []byte) (int, error) {
	if c.writes--; c.writes == 0 {
		c.cancel()
	}
	return len(p), nil
}

func TestSweepRepeatsAtItsRateUntilItIsStopped(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t, "--enable-debug-command", "yes")
	server.Do("debug", "populate", 500)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	out, start := &cancelAfter{3, cancel}, time.Now()
	run(ctx, words("sweep", "redis://"+server.Addr, "--json", "--every", "1ms", "--rate", "2000", "--checkpoint", filepath.Join(t.TempDir(), "c")), out, io.Discard)
	if out.writes != 0 || time.Since(start) < 300*time.Millisecond {
		t.Errorf("%d reports in %v", 3-out.writes, time.Since(start))
	}
}

func TestASweepThatIsKilledResumesAndMissesNothing(t *testing.T) {
	// The sweep would take 20 s, so a stalled test still kills it long before its end.
	size, rate, killAfter := 10_000, 500, 500
	if *long {
		size, rate, killAfter = 1_000_000, 250_000, 500_000
	}
	server := testserver.StartRedis(t, "--enable-debug-command", "yes")
	server.Do("debug", "populate", size)
	path := filepath.Join(t.TempDir(), "checkpoint")
	args := words("sweep", "redis://"+server.Addr, "--match", "key:*", "--set-ttl", "1h", "--apply", "--json", "--checkpoint", path)

	self, _ := os.Executable()
	process := testserver.Command(self, append(args, "--rate", strconv.Itoa(rate))...)
	process.Env = append(os.Environ(), asCommand+"=1")
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	reach := func(keys int) (memory []byte) {
		testserver.Eventually(t, "the sweep gets on", func() bool {
			var saved checkpoint
			data, _ := os.ReadFile(path)
			return json.Unmarshal(data, &saved) == nil && saved.Tally.Total.Keys > int64(keys)
		})
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Process.Pid)) // on Linux
		_, memory, _ = bytes.Cut(status, []byte("VmHWM:"))
		memory, _, _ = bytes.Cut(memory, []byte("\n"))
		return bytes.TrimSpace(memory)
	}
	t.Logf("peak memory after %d keys: %s; after %d: %s", killAfter/5, reach(killAfter/5), killAfter, reach(killAfter))
	_, _ = process.Process.Kill(), process.Wait()

	report := decoded[sweepReport](t, bestby(t, 0, append(args, "--rate", "0"), "resuming after"))
	if _, err := os.Stat(path); err == nil || report.Keys != int64(size) || !strings.Contains(server.Do("info", "keyspace"), fmt.Sprint("expires=", size)) {
		t.Errorf("it counted %d keys, and the server has %s", report.Keys, server.Do("info", "keyspace"))
	}

	start := time.Now()
	report = decoded[sweepReport](t, bestby(t, 0, words("sweep", "redis://"+server.Addr, "--json", "--rate", "0")))
	swept := time.Since(start)
	if peak := max(report.Expiries[3].Peak, report.Expiries[4].Peak); peak == 0 || peak > int64(size/4) {
		t.Errorf("%d keys expire in one minute", peak)
	}
	if client := testserver.Client(t, server.Addr); *long {
		for cursor, keys := uint64(0), []string(nil); cursor != 0 || keys == nil; {
			keys, cursor = client.Scan(t.Context(), cursor, "*", pageSize).Val()
			for _, key := range keys {
				client.PTTL(t.Context(), key)
			}
		}
		t.Logf("the sweep took %v, and a loop of SCAN and PTTL %.1f times that", swept, float64(time.Since(start)-swept)/float64(swept))
	}
}
