package memcached

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/coalesce"
)

// turnSize is how many ops of one call may queue for a server at a time. Each write
// takes a round trip or two, so thousands would hold up all other writes for seconds.
const turnSize = 256

// Apply implements [backend.Backend].
func (b *Backend) Apply(ctx context.Context, ops []backend.Op) []error {
	if len(ops) <= turnSize {
		return b.mux.Apply(ctx, ops)
	}
	errs, places := make([]error, len(ops)), map[string][]int{}
	for i := range ops {
		if errs[i] = ops[i].Validate(); errs[i] == nil {
			shard := b.Shard(ops[i].Key)
			places[shard] = append(places[shard], i)
		}
	}
	var servers sync.WaitGroup
	for _, own := range places {
		servers.Go(func() { b.applyInTurns(ctx, ops, errs, own) })
	}
	servers.Wait()
	return errs
}

// applyInTurns applies the ops at places, which are all for one server. It sends no more
// after a turn that got no answer, or each turn would wait out the timeout.
func (b *Backend) applyInTurns(ctx context.Context, ops []backend.Op, errs []error, places []int) {
	var outage error
	for turn := range slices.Chunk(places, turnSize) {
		if outage != nil {
			for _, i := range turn {
				errs[i] = outage
			}
			continue
		}
		some := make([]backend.Op, len(turn))
		for n, i := range turn {
			some[n] = ops[i]
		}
		results := b.mux.Apply(ctx, some)
		for n, i := range turn {
			errs[i] = results[n]
		}
		if !slices.ContainsFunc(results, coalesce.IsAnswer) {
			outage = results[len(results)-1]
			if late, ok := errors.AsType[*backend.LateError](outage); ok {
				outage = late.Err // an op that is not sent has no late answer
			}
		}
	}
}
