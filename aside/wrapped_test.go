package aside_test

import (
	"errors"
	"strconv"
	"testing"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// wrapped is how an application adds its own metrics or logs to a backend.
type wrapped struct{ backend.Backend }

func TestAColdStartThroughAWrapperLoadsEachKeyOnce(t *testing.T) {
	backends.Each(t, func(t *testing.T, s *site) {
		const keys = 200
		db, c := &database{}, cacheOn(t, s, wrapped{s.Open()}, options{})
		for i := range 2 * keys {
			db.wantRow(t, c, strconv.Itoa(i%keys), strconv.Itoa(i%keys))
		}
		db.wantQueries(t, keys)
	})
}

func TestALogoutThroughAWrapperOutlastsARestart(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	s := backends.At(t, "redis", server.Addr)
	sessions := storeOn(t, s, wrapped{s.Open()}, storeOptions{})
	check(t, sessions.Set(t.Context(), "kept", 1))
	check(t, sessions.Set(t.Context(), "ended", 2))
	crash := server.Snapshot()
	check(t, sessions.Delete(t.Context(), "ended"))
	crash()

	testserver.Eventually(t, "the logout is repeated", func() bool {
		return errors.Is(errOf(sessions.Get(t.Context(), "ended")), aside.ErrNotFound)
	})
	wantStored(t, sessions, "kept", 1)
}

func TestAWrapperKeepsWarmFailover(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	s := backends.At(t, "redis", server.Addr)
	open := func() backend.Backend {
		return wrapped{backends.Owned(goredis.New(testserver.Client(t, s.Addr), goredis.WithTimeout(backends.Patient), goredis.WithWarmFailover()))(t)}
	}
	db := &database{}
	db.wantRow(t, cacheOn(t, s, open(), options{}), "a", "a")
	server.Snapshot()()
	db.wantRow(t, cacheOn(t, s, open(), options{}), "a", "a")
	db.wantQueries(t, 1)
}

func TestALocalTierHearsInvalidationsThroughAWrapper(t *testing.T) {
	t.Parallel()
	s := backends.NewSite(t, "redis")
	wantNoOldCopy(t, cacheOn(t, s, wrapped{s.Open()}, withLocal()), cacheOn(t, s, wrapped{s.Open()}, options{}))
}
