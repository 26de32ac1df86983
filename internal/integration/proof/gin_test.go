//go:build unix

package proof

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/internal/testkit/scenario"
	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

func init() { gin.SetMode(gin.TestMode) }

// serveTenants sends requests through gin, which reuses its contexts, until there
// have been as many refreshes as tenants. Each tenant's row is its number.
func serveTenants(t *testing.T, c *aside.Cache[int, int], handle func(ctx *gin.Context, tenant int) (int, error)) {
	router := gin.New()
	router.GET("/:tenant", func(ctx *gin.Context) {
		tenant := must(strconv.Atoi(ctx.Param("tenant")))
		ctx.Set("tenant", tenant)
		row, err := handle(ctx, tenant)
		ctx.String(http.StatusOK, "%d, %v", row, err)
	})
	const clients = 2
	tenants, requests := sized(20, 100), 0
	round := func() {
		requests += tenants
		together(clients, func(client int) {
			for tenant := 1 + client; tenant <= tenants; tenant += clients {
				response := httptest.NewRecorder()
				router.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprint("/", tenant), nil))
				if got, want := response.Body.String(), fmt.Sprint(tenant, ", <nil>"); got != want {
					t.Errorf("tenant %d got %q, want %q", tenant, got, want)
				}
			}
		})
	}
	testserver.Eventually(t, "the rows are refreshed", func() bool {
		round()
		return t.Failed() || c.Stats().Refreshes >= int64(tenants)
	})
	round()
	stats := c.Stats()
	if t.Logf("%d requests, %d refreshes", requests, stats.Refreshes); stats.LoadErrors > 0 {
		t.Errorf("%d loads failed, want none", stats.LoadErrors)
	}
}

func TestARefreshUnderGinNeverCachesAnotherTenantsRow(t *testing.T) {
	onBothThroughBoth(t, func(t *testing.T, top topology, via scenario.Via) {
		o := privateOptions(func(ctx context.Context, tenant int) (int, error) {
			if ctx.Value("tenant") != nil {
				return 0, errors.New("the Cache's loader sees a request")
			}
			return tenant, nil
		})
		o.TTL = alwaysDue()
		c := newCache(t, top.patient(), o)
		serveTenants(t, c, func(ctx *gin.Context, tenant int) (int, error) {
			return read(ctx, c, via, tenant, func(ctx context.Context, _ int) (int, error) {
				time.Sleep(time.Millisecond) // time for gin to reuse the context, if the request has ended
				row, _ := ctx.Value("tenant").(int)
				return row, nil
			})
		})
	})
}

func requestKeepsItsConnection(t *testing.T, top topology, via scenario.Via, pool *pgxpool.Pool) {
	o := privateOptions(selectKey(pool, time.Millisecond))
	o.TTL = alwaysDue()
	c := newCache(t, top.patient(), o)
	serveTenants(t, c, func(ctx *gin.Context, tenant int) (int, error) {
		pooled := must(pool.Acquire(t.Context()))
		defer pooled.Release()
		query := selectKey(pooled.Conn(), time.Millisecond)
		row, err := read(ctx, c, via, tenant, query)
		if err == nil {
			_, err = query(t.Context(), tenant) // the handler's own work
		}
		return row, err
	})
}
