package memcached_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

func adds(n int) []backend.Op {
	ops := make([]backend.Op, n)
	for i := range ops {
		ops[i] = backend.Op{Key: fmt.Sprint("k", i), Value: []byte("v"), If: backend.IfAbsent}
	}
	return ops
}

func TestASmallWriteOvertakesALargeOne(t *testing.T) {
	t.Parallel()
	addr := testserver.StartMemcached(t).Addr
	relay := testserver.NewRelay(t, addr)
	relay.Delay(2 * time.Millisecond)
	b, direct, ops := open(t, memcache.New(relay.Addr)), open(t, memcache.New(addr)), adds(4096)
	large := make(chan []error)
	go func() { large <- b.Apply(t.Context(), ops) }()
	testserver.Eventually(t, "the large write has begun", func() bool {
		_, results := read(t, direct, 1)
		return results[0].Found
	})
	const late = 4000
	if err := b.Apply(t.Context(), ops[late:late+1])[0]; err != nil {
		t.Errorf("adding one of the large write's last keys: got %v, want to be there first", err)
	}
	if err := errors.Join((<-large)[:late]...); err != nil {
		t.Errorf("the large write: %v", err)
	}
}

func TestALargeWriteWaitsForASilentServerOnce(t *testing.T) {
	t.Parallel()
	silent := testserver.NewRelay(t, testserver.StartMemcached(t).Addr)
	silent.Delay(time.Second)
	client := backends.Owned(memcache.New(silent.Addr), nil)(t)
	b, began := backends.Owned(memcached.New(client))(t), time.Now()
	errs := b.Apply(t.Context(), adds(8192))
	if took := time.Since(began); took > 4*time.Second {
		t.Errorf("it took %v, want about one timeout", took)
	}
	last := errs[len(errs)-1]
	if _, late := errors.AsType[*backend.LateError](last); last == nil || late {
		t.Errorf("an op that was never sent: got %#v, want a plain error", last)
	}
}
