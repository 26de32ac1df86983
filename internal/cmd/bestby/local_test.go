package main

import (
	"strings"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func TestDoctorNamesThePermissionsThatLocalNeeds(t *testing.T) {
	t.Parallel()
	for name, flavour := range map[string]testserver.Flavour{
		"Redis 6": testserver.Redis6, "Redis 7": testserver.DefaultRedis, "Redis 8": testserver.Redis8, "Valkey": testserver.Valkey,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := flavour.Start(t)
			grant := func(rules string) {
				command := []any{"acl", "setuser", "app", "on", ">" + password}
				for rule := range strings.FieldsSeq(rules) {
					command = append(command, rule)
				}
				server.Do(command...)
			}
			const forLocal = "+hget +hgetall +hdel +time +hset +hincrby"
			args := words("doctor", "redis://app:"+password+"@"+server.Addr)
			grant("resetchannels ~bb:* &bb:* +get +mget +set +del +getrange +exists +strlen +eval +evalsha +publish +subscribe +ping +info")
			bestby(t, 0, args, "ok permissions", "warning local tier", "every process needs: "+forLocal)
			grant(forLocal)
			if out := bestby(t, 0, args, "ok permissions"); strings.Contains(out, "local tier") {
				t.Errorf("got\n%s\nwant no warning about the local tier", out)
			}
			if got := server.Do("dbsize"); got != "0" {
				t.Errorf("doctor has left %s keys, want none", got)
			}
		})
	}
}

func TestDeleteLeavesNoCopyInASlowListener(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (primary, url string){
		"standalone": func(t *testing.T) (string, string) {
			addr := testserver.StartRedis(t).Addr
			return addr, "redis://" + addr
		},
		"Sentinel": func(t *testing.T) (string, string) {
			s := testserver.StartSentinel(t)
			return s.Primary.Addr, "redis://" + s.Watcher.Addr + "?master_name=" + testserver.MasterName
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, url := start(t)
			relay := testserver.NewRelay(t, primary)
			b := backends.Owned(goredis.New(testserver.Client(t, relay.Addr), goredis.WithTimeout(backends.Patient)))(t)
			app := openApplication(t, b, "row", aside.LocalOptions{Size: 10, MaxAge: time.Hour})
			testserver.Eventually(t, "the key is local", func() bool {
				app.read(1)
				return app.Stats().LocalHits > 0
			})
			relay.Delay(100 * time.Millisecond)
			bestby(t, 0, words("delete", "--namespace", "app", url, "row", "0"))
			app.wantLoads(1, 1)
		})
	}
}
