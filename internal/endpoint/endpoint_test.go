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
	f.Fuzz(func(t *testing.T, before, after string) {
		e, err := Parse(before + password + after)
		if err == nil && len(e.Addrs) == 0 || strings.Contains(fmt.Sprint(err), password) {
			t.Errorf("got %+v and %v, want an address, or an error without the password", e, err)
		}
	})
}
