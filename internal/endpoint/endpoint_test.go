package endpoint

import (
	"fmt"
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	const password = "s3cr3t"
	f.Add("rediss://app:", "@host:1/2?addr=other:1&master_name=m")
	f.Add("memcached://:1/", "@host?tls=true")
	f.Add("memcached://host?addr=", "")
	f.Add("memory:", "")
	f.Add("valkeys://?skip_verify=", "")
	f.Add("unix://:", "@/run/redis.sock?db=1")
	f.Add("redis://host?max_redirects=1&", "=1")
	f.Add("redis://host?master_name=m&username=app&password=", "&addr=other")
	f.Fuzz(func(t *testing.T, before, after string) {
		e, err := Parse(before + password + after)
		if err == nil && len(e.Addrs) == 0 || strings.Contains(fmt.Sprint(err), password) {
			t.Errorf("got %+v and %v, want an address, or an error without the password", e, err)
		}
	})
}

func TestAURLMeansWhatItSays(t *testing.T) {
	t.Setenv("BESTBY_PASSWORD", "env")
	for url, want := range map[string]string{
		"redis://":             "single [localhost:6379] :env db=0",
		"valkey://app:pw@:7/2": "single [localhost:7] app:pw db=2",
		"valkeys://h?db=3&skip_verify=true&pool_size=4":         "single [h:6379] :env db=3 tls= skip=true",
		"redis://[::1]?tls=T&cluster=&master_name=":             "single [[::1]:6379] :env db=0 tls= skip=false",
		"unix://app@/run/redis@1.sock?db=1":                     "single [/run/redis@1.sock] app:env db=1",
		"redis://h?read_only=true":                              "cluster [h:6379] :env",
		"rediss://h/0?addr=i:1":                                 "cluster [h:6379 i:1] :env tls= skip=false",
		"rediss://h?tls_verify_node_host=false":                 "cluster [h:6379] :env tls=h skip=false",
		"redis://app@h/1?master_name=m&route_randomly=true":     "m [h:26379] app:env sentinel=: shared=true",
		"redis://?master_name=m&username=app":                   "m [localhost:26379] app:env sentinel=: shared=false",
		"redis://w:x@h?master_name=m&username=app&password=p@w": "m [h:26379] app:p@w sentinel=w:x shared=false",
		"redis://w@h?master_name=m&password=":                   "m [h:26379] : sentinel=w:env shared=false",
	} {
		e, err := Parse(url)
		if err != nil {
			t.Errorf("%s: %v", url, err)
			continue
		}
		if got := describe(&e); got != want {
			t.Errorf("%s: got %q, want %q", url, got, want)
		}
		_ = e.NewRedisClient().Close() // go-redis panics at some options
	}
}

func describe(e *Endpoint) (text string) {
	if o := e.single; o != nil {
		text = fmt.Sprintf("single %v %s:%s db=%d", e.Addrs, o.Username, o.Password, e.DB)
	}
	if o := e.cluster; o != nil {
		text = fmt.Sprintf("cluster %v %s:%s", o.Addrs, o.Username, o.Password)
	}
	if o := e.failover; o != nil {
		text = fmt.Sprintf("%s %v %s:%s sentinel=%s:%s shared=%t",
			o.MasterName, o.SentinelAddrs, o.Username, o.Password, o.SentinelUsername, o.SentinelPassword, e.sharesLogin)
	}
	if e.TLS != nil {
		text += fmt.Sprintf(" tls=%s skip=%t", e.TLS.ServerName, e.TLS.InsecureSkipVerify)
	}
	return text
}
