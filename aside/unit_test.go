package aside_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

func TestALifetimeUnderAMillisecondIsRefusedUnlessTTLForChoseIt(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		ctx, b := t.Context(), s.Open()
		for policy, refused := range map[ttl.Policy]bool{
			ttl.For(3600):                 true,
			ttl.For(time.Millisecond - 1): true,
			ttl.Sliding(1800, time.Hour):  true,
			ttl.For(time.Millisecond):     false,
			ttl.Until(time.Now().Add(1)):  false,
			ttl.Unix(0):                   false,
			ttl.Daily(0, 0, 0, time.UTC):  false,
			ttl.Forever():                 false,
		} {
			want := func(call string, err error, refused bool) {
				if refused && (err == nil || !strings.Contains(err.Error(), "time.Second")) || !refused && err != nil {
					t.Errorf("%s with %v: got %v, want a complaint about time.Second: %v", call, policy, err, refused)
				}
			}
			closed := func(c interface{ Close(context.Context) error }, err error) error {
				if err != nil {
					return err
				}
				return c.Close(ctx)
			}
			if policy.Idle() == 0 {
				want("NewCache", closed(aside.NewCache(b, aside.CacheOptions[int, int]{Name: "c", TTL: policy})), refused)
			}
			want("NewStore", closed(aside.NewStore(b, aside.StoreOptions[int, int]{Name: "s", TTL: policy})), refused)

			st, err := aside.NewStore(b, aside.StoreOptions[int, ttl.Policy]{
				Name: "s", TTL: ttl.For(time.Hour), TTLFor: func(_ int, p ttl.Policy) ttl.Policy { return p },
			})
			check(t, err)
			want("TTLFor", st.Set(ctx, 1, policy), false)
			want("Set", st.Set(ctx, 2, ttl.Policy{}), false)
			want("Expire", st.Expire(ctx, 2, policy), refused)
			want("Close", st.Close(ctx), false)
		}
	})
}
