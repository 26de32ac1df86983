package memcached

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/bestby-go/bestby/backend"
)

// A budget bounds the connections to one server, which gomemcache does not.
type budget struct {
	all     *semaphore.Weighted
	patient *semaphore.Weighted // smaller, so that Stores always leave some connections to Caches
}

func newBudget(connections int) budget {
	return budget{
		all:     semaphore.NewWeighted(int64(connections)),
		patient: semaphore.NewWeighted(int64(connections - max(1, connections/4))),
	}
}

// spend runs call, which uses one connection, unless ctx ends first.
func (b budget) spend(ctx context.Context, call func() error) error {
	if backend.Patient(ctx) {
		if err := b.patient.Acquire(ctx, 1); err != nil {
			return err
		}
		defer b.patient.Release(1)
	}
	if err := b.all.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.all.Release(1)
	return call()
}
