package main

import (
	"context"
	"errors"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

// bestby's contenders are named after the method that they time.

type (
	productOptions = aside.CacheOptions[int64, product]
	productCache   = aside.Cache[int64, product]
)

func loadingCache(a *arena, localSize int) *productCache {
	return newCache(a, productOptions{Loader: a.load, Local: aside.LocalOptions{Size: localSize}})
}

func bestbyGet(localSize int) contender {
	return contender{"Get", func(a *arena) getter {
		c, load := newCache(a, productOptions{Local: aside.LocalOptions{Size: localSize}}), a.load
		return func(ctx context.Context, id int64) (product, error) { return c.Get(ctx, id, load) }
	}}
}

func bestbyLoad(localSize int) contender {
	return contender{"Load", func(a *arena) getter {
		return loadingCache(a, localSize).Load
	}}
}

func bestbyBatchLoader() contender {
	return contender{"Load with a BatchLoader", func(a *arena) getter {
		return newCache(a, productOptions{BatchLoader: a.loadMany}).Load
	}}
}

func bestbyGetMany() contender {
	return contender{"GetMany", func(a *arena) getter {
		c, load := newCache(a, productOptions{}), a.loadMany
		return func(ctx context.Context, id int64) (product, error) {
			ids := batchFrom(id)
			return a.verified(ids, must(c.GetMany(ctx, ids, load))), nil
		}
	}}
}

func bestbyLoadMany() contender {
	return contender{"LoadMany", func(a *arena) getter {
		c := newCache(a, productOptions{BatchLoader: a.loadMany})
		return func(ctx context.Context, id int64) (product, error) {
			ids := batchFrom(id)
			return a.verified(ids, must(c.LoadMany(ctx, ids))), nil
		}
	}}
}

func bestbySessions() contender {
	return contender{"Store.Get", func(a *arena) getter {
		s := must(aside.NewStore(a.backend(), aside.StoreOptions[string, product]{Name: a.name, TTL: ttl.Session()}))
		return func(ctx context.Context, id int64) (product, error) {
			p, err := s.Get(ctx, a.key(id))
			if errors.Is(err, aside.ErrNotFound) {
				p = must(a.load(ctx, id))
				err = s.Set(ctx, a.key(id), p)
			}
			return p, err
		}
	}}
}
