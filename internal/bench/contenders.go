package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	rediscache "github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"
	zerocache "github.com/zeromicro/go-zero/core/stores/cache"
	zeroredis "github.com/zeromicro/go-zero/core/stores/redis"
	"github.com/zeromicro/go-zero/core/syncx"
	"golang.org/x/sync/singleflight"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/backend/goredis"
	"github.com/bestby-go/bestby/backend/memcached"
	"github.com/bestby-go/bestby/backend/memory"
	"github.com/bestby-go/bestby/internal/coalesce"
	"github.com/bestby-go/bestby/internal/testkit/testserver/backends"
	"github.com/bestby-go/bestby/ttl"
)

const lifetime = time.Hour

// backendTimeout is bestby's default. Tests raise it, so that a busy machine is no outage.
var backendTimeout = coalesce.DefaultTimeout

// An arena is one contender's place in a row.
type arena struct {
	*scope
	database
	server  string // redis, cluster, memcached or memory
	addrs   []string
	name    string // of its keys
	filled  bool   // whether an earlier turn has stored its keys
	callers int
	codec   aside.Codec[product]

	sharedBackend backend.Backend // if set, its Caches use this one
}

func (a *arena) key(id int64) string { return a.name + ":" + strconv.FormatInt(id, 10) }

// redis returns a client with a connection for each caller, as suits the peers.
func (a *arena) redis() redis.UniversalClient {
	return backends.Owned(redis.NewUniversalClient(&redis.UniversalOptions{Addrs: a.addrs, PoolSize: a.poolSize()}), nil)(a)
}

// cachingRedis returns such a client with its client-side cache on. With refresh, it
// reads a key again as soon as it hears that the key has changed.
func (a *arena) cachingRedis(size int, refresh bool) redis.UniversalClient {
	return backends.Owned(redis.NewClient(&redis.Options{
		Addr: a.addrs[0], PoolSize: a.poolSize(),
		ClientSideCacheConfig: &redis.ClientSideCacheConfig{MaxEntries: size}, ClientSideCacheRefreshOnInvalidate: refresh,
	}), nil)(a)
}

func (a *arena) poolSize() int { return max(20, a.callers) }

// backend has every setting at its default.
func (a *arena) backend() backend.Backend {
	switch {
	case a.sharedBackend != nil:
		return a.sharedBackend
	case a.server == "memory":
		return backends.Owned(memory.New(memory.WithMaxBytes(1 << 30)))(a)
	case a.server == "memcached":
		client := backends.Owned(memcache.New(a.addrs...), nil)(a)
		return backends.Owned(memcached.New(client, memcached.WithTimeout(backendTimeout)))(a)
	}
	client := backends.Owned(redis.NewUniversalClient(&redis.UniversalOptions{Addrs: a.addrs}), nil)(a)
	return backends.Owned(goredis.New(client, goredis.WithTimeout(backendTimeout)))(a)
}

func newCache[V any](a *arena, o aside.CacheOptions[int64, V]) *aside.Cache[int64, V] {
	o.Name, o.TTL = a.name, ttl.For(lifetime)
	c := must(aside.NewCache(a.backend(), o))
	a.Cleanup(func() { check(c.Close(context.Background())) })
	return c
}

type getter func(ctx context.Context, id int64) (product, error)

type contender struct {
	name string
	open func(*arena) getter
}

func goRedisCache() contender {
	return contender{"go-redis/cache", func(a *arena) getter { return openGoRedisCache(a).get }}
}

func openGoRedisCache(a *arena) instance {
	c := rediscache.New(&rediscache.Options{
		Redis:   a.redis(),
		Marshal: func(v any) ([]byte, error) { return a.codec.Marshal(v.(product)) },
		Unmarshal: func(data []byte, v any) (err error) {
			*v.(*product), err = a.codec.Unmarshal(data)
			return err
		},
	})
	return instance{
		get: func(ctx context.Context, id int64) (p product, err error) {
			err = c.Once(&rediscache.Item{Ctx: ctx, Key: a.key(id), Value: &p, TTL: lifetime, Do: func(*rediscache.Item) (any, error) { return a.load(ctx, id) }})
			return p, err
		},
		delete: func(ctx context.Context, id int64) error { return c.Delete(ctx, a.key(id)) },
	}
}

// rueidisAside makes every hit a local one unless its client-side cache is off.
func rueidisAside(flushDelay time.Duration, local bool) contender {
	return contender{"rueidisaside" + map[bool]string{true: " 20 µs"}[flushDelay > 0], func(a *arena) getter {
		return openRueidisAside(a, flushDelay, local).get
	}}
}

func openRueidisAside(a *arena, flushDelay time.Duration, local bool) instance {
	c := must(rueidisaside.NewClient(rueidisaside.ClientOption{
		ClientOption: rueidis.ClientOption{InitAddress: a.addrs, MaxFlushDelay: flushDelay, DisableCache: !local},
	}))
	a.Cleanup(c.Close)
	return instance{
		get: func(ctx context.Context, id int64) (product, error) {
			text, err := c.Get(ctx, lifetime, a.key(id), func(ctx context.Context, _ string) (string, error) {
				data, err := a.codec.Marshal(must(a.load(ctx, id)))
				return rueidis.BinaryString(data), err
			})
			if err != nil {
				return product{}, err
			}
			return a.codec.Unmarshal([]byte(text))
		},
		delete: func(ctx context.Context, id int64) error { return c.Del(ctx, a.key(id)) },
	}
}

func goZero() contender {
	return contender{"go-zero", func(a *arena) getter { return openGoZero(a).get }}
}

func openGoZero(a *arena) instance {
	kind := map[string]string{"redis": zeroredis.NodeType, "cluster": zeroredis.ClusterType}[a.server]
	client := must(zeroredis.NewRedis(zeroredis.RedisConf{Host: a.addrs[0], Type: kind, NonBlock: true}))
	c := zerocache.NewNode(client, syncx.NewSingleFlight(), zerocache.NewStat(a.name), aside.ErrNotFound, zerocache.WithExpiry(lifetime))
	return instance{
		get: func(ctx context.Context, id int64) (p product, err error) {
			err = c.TakeCtx(ctx, &p, a.key(id), func(v any) (err error) {
				*v.(*product), err = a.load(ctx, id)
				return err
			})
			return p, err
		},
		delete: func(ctx context.Context, id int64) error { return c.DelCtx(ctx, a.key(id)) },
	}
}

func libraries(local bool) []contender {
	return []contender{goRedisCache(), rueidisAside(0, local), rueidisAside(20*time.Microsecond, local), goZero()}
}

func sturdy() contender {
	return contender{"sturdyc", func(a *arena) getter {
		c := sturdyc.New[product](4*keyCount, 64, lifetime, 10, sturdyc.WithNoContinuousEvictions())
		keys := make([]string, keyCount) // made beforehand, as bestby's are integers
		for id := range keys {
			keys[id] = strconv.Itoa(id)
		}
		return func(ctx context.Context, id int64) (product, error) {
			return c.GetOrFetch(ctx, keys[id], func(ctx context.Context) (product, error) { return a.load(ctx, id) })
		}
	}}
}

// handWritten is get, load and set, with single-flight on a miss and no fencing.
func handWritten(a *arena, miss error, get func(context.Context, string) ([]byte, error), set func(context.Context, string, []byte) error) getter {
	var flights singleflight.Group
	return func(ctx context.Context, id int64) (product, error) {
		key := a.key(id)
		data, err := get(ctx, key)
		if err == nil {
			return a.codec.Unmarshal(data)
		}
		if !errors.Is(err, miss) {
			return product{}, err
		}
		p, err, _ := flights.Do(key, func() (any, error) {
			p := must(a.load(ctx, id))
			return p, set(ctx, key, must(a.codec.Marshal(p)))
		})
		return p.(product), err
	}
}

func overRedis(a *arena, client redis.StringCmdable, get func(context.Context, string) *redis.StringCmd) getter {
	return handWritten(a, redis.Nil,
		func(ctx context.Context, key string) ([]byte, error) { return get(ctx, key).Bytes() },
		func(ctx context.Context, key string, data []byte) error {
			return client.Set(ctx, key, data, lifetime).Err()
		})
}

func plainRedis() contender {
	return contender{"go-redis", func(a *arena) getter {
		client := a.redis()
		return overRedis(a, client, client.Get)
	}}
}

const clientSideName = "go-redis client-side cache"

func clientSideRedis(size int) contender {
	return contender{clientSideName, func(a *arena) getter {
		client := a.cachingRedis(size, false)
		return overRedis(a, client, client.Get)
	}}
}

func autoPipeline() contender {
	return contender{"AutoPipeline", func(a *arena) getter {
		client := backends.Owned(a.redis().(*redis.Client).AutoPipeline())(a)
		return overRedis(a, client, client.Get)
	}}
}

func plainMemcached() contender {
	return contender{"gomemcache", func(a *arena) getter {
		client := backends.Owned(memcache.New(a.addrs...), nil)(a)
		client.MaxIdleConns, client.Timeout = a.callers, 5*time.Second
		return handWritten(a, memcache.ErrCacheMiss,
			func(_ context.Context, key string) ([]byte, error) {
				item, err := client.Get(key)
				if err != nil {
					return nil, err
				}
				return item.Value, nil
			},
			func(_ context.Context, key string, data []byte) error {
				return client.Set(&memcache.Item{Key: key, Value: data, Expiration: int32(lifetime.Seconds())})
			})
	}}
}

func getEx() contender {
	return contender{"go-redis GETEX", func(a *arena) getter {
		client := a.redis()
		return overRedis(a, client, func(ctx context.Context, key string) *redis.StringCmd { return client.GetEx(ctx, key, lifetime) })
	}}
}

// The batch contenders read batchSize products from id on, and return the first.
const batchSize = 100

func batchFrom(id int64) []int64 {
	ids := make([]int64, batchSize)
	for i := range ids {
		ids[i] = (id + int64(i)) % keyCount
	}
	return ids
}

func mget() contender {
	return contender{"go-redis MGET", func(a *arena) getter {
		client := a.redis()
		single := overRedis(a, client, client.Get)
		return func(ctx context.Context, id int64) (product, error) {
			ids, keys, found := batchFrom(id), make([]string, batchSize), make(map[int64]product, batchSize)
			for i, id := range ids {
				keys[i] = a.key(id)
			}
			for i, value := range must(client.MGet(ctx, keys...).Result()) {
				if text, hit := value.(string); hit {
					found[ids[i]] = must(a.codec.Unmarshal([]byte(text)))
				} else {
					found[ids[i]] = must(single(ctx, ids[i]))
				}
			}
			return a.verified(ids, found), nil
		}
	}}
}

func (a *arena) verified(ids []int64, found map[int64]product) product {
	for _, id := range ids {
		p := found[id]
		verify(id, a.lines, &p, nil)
	}
	return found[ids[0]]
}
