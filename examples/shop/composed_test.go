package main

import (
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bestby-go/bestby/examples/internal/programtest"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
)

// A shop is one process of the service.
type shop struct {
	t      *testing.T
	server *httptest.Server
	db     *database
}

func openShop(t *testing.T, site *backends.Site, where string) shop {
	db := backends.Owned(openDatabase(t.Context(), where, 30))(t)
	c := backends.Owned(newCatalog(programtest.Env(t, site), db, nil))(t)
	server := httptest.NewServer(routes(c, c))
	t.Cleanup(server.Close)
	return shop{t, server, db}
}

func (s shop) want(r request, wantStatus int, text string) {
	s.t.Helper()
	if status, body, err := send(s.t.Context(), s.server, r, 599); err != nil || status != wantStatus || !strings.Contains(body, text) {
		s.t.Errorf("%v: got %d %s %v, want %d with %s", r, status, body, err, wantStatus, text)
	}
}

// read also checks how many queries the request takes.
func (s shop) read(path string, wantQueries int64, status int, text string) {
	s.t.Helper()
	before := s.db.queries.Load()
	s.want(request{path: path}, status, text)
	if got := s.db.queries.Load() - before; got != wantQueries {
		s.t.Errorf("%s: got %d queries, want %d", path, got, wantQueries)
	}
}

// withTwoShops runs test on each backend with SQLite, and on Redis with PostgreSQL.
func withTwoShops(t *testing.T, test func(reader, writer shop)) {
	backends.Each(t, func(t *testing.T, site *backends.Site) {
		where := filepath.Join(t.TempDir(), "shop.db")
		test(openShop(t, site, where), openShop(t, site, where))
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		site, where := backends.NewSite(t, "redis"), programtest.Postgres(t)
		test(openShop(t, site, where), openShop(t, site, where))
	})
}

var (
	changeOrdered   = request{"/products", `[{"id": 1, "slug": "product-1", "cents": 500}]`}
	changeUnordered = request{"/products", `[{"id": 9, "slug": "product-9", "cents": 500}]`}
)

func TestAPriceChangeNeedsNoDeleteForTheOrderPage(t *testing.T) {
	withTwoShops(t, func(reader, writer shop) {
		reader.read("/orders/1", 2, 200, `"total":304`)
		writer.want(changeUnordered, 200, "")
		reader.read("/orders/1", 0, 200, `"total":304`)

		writer.want(changeOrdered, 200, "")
		reader.read("/orders/1", 2, 200, `"total":1102`)
		reader.read("/orders/1", 0, 200, `"total":1102`)
		reader.read("/orders/2", 1, 404, "")
	})
}

func TestALookupByEmailFollowsAChangeOfAddress(t *testing.T) {
	withTwoShops(t, func(reader, writer shop) {
		const before, after = "/customers?email=customer-1@example.com", "/customers?email=new@example.com"
		reader.read(before, 2, 200, `"id":1`)
		reader.read(before, 0, 200, `"id":1`)
		reader.read(after, 1, 404, "")

		writer.want(request{"/customers", `{"id": 1, "email": "new@example.com"}`}, 200, "")
		reader.read(before, 1, 404, "")
		reader.read(after, 2, 200, `"id":1`)
		writer.want(request{"/customers", `{"id": 1}`}, 400, "needs an e-mail address")
	})
}

func TestAListGoesOnlyWithTheRowsThatItFound(t *testing.T) {
	withTwoShops(t, func(reader, writer shop) {
		reader.read("/bestsellers", 2, 200, `"cents":101},{"id":2`) // its tags are new, so it loads twice
		writer.want(changeUnordered, 200, "")
		reader.read("/bestsellers", 0, 200, `"cents":101`)

		writer.want(changeOrdered, 200, "")
		reader.read("/bestsellers", 1, 200, `"cents":500`)
	})
}
