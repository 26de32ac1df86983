//go:build unix

package proof

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/ttl"
)

type storeCall struct {
	verb  string
	value int
}

type storeReply struct {
	value int
	err   error
}

// storeStep is a Store with one key, in which 0 is no entry.
func storeStep(state int, call storeCall) (next int, reply storeReply) {
	switch {
	case call.verb == "Set" || call.verb == "Add" && state == 0:
		return call.value, reply
	case call.verb == "Add":
		return state, storeReply{err: aside.ErrExists}
	case call.verb == "Delete":
		return 0, reply
	case state == 0:
		return 0, storeReply{err: aside.ErrNotFound}
	}
	switch call.verb {
	case "Replace":
		return call.value, reply
	case "Update":
		return state + 1, storeReply{value: state + 1}
	case "Take":
		return 0, storeReply{value: state}
	case "Get":
		return state, storeReply{value: state}
	}
	return state, reply
}

func TestSingleKeyStoreOperationsAreLinearizable(t *testing.T) {
	model := porcupine.Model{
		Init: func() any { return 0 },
		Step: func(state, input, output any) (bool, any) {
			next, want := storeStep(state.(int), input.(storeCall))
			got := output.(storeReply)
			return got.value == want.value && errors.Is(got.err, want.err), next
		},
	}
	verbs := []string{"Set", "Add", "Delete", "Replace", "Update", "Take", "Get", "Get", "Expire"}
	onBoth(t, func(t *testing.T, top topology) {
		ctx, stores := t.Context(), []*aside.Store[int, int]{}
		for range 3 {
			stores = append(stores, must(aside.NewStore(top.patient().backend(t), aside.StoreOptions[int, int]{
				Name: "session", TTL: ttl.Session(), Tags: func(int, int) []string { return []string{"user"} },
			})))
		}
		for key := range sized(5, 500) {
			histories, start := make([][]porcupine.Operation, 6), time.Now()
			together(len(histories), func(client int) {
				s, random := stores[client%3], rand.New(rand.NewPCG(*seed, uint64(key*10+client)))
				for i := range 30 {
					call, began := storeCall{verbs[random.IntN(len(verbs))], 1000 * (1 + client*30 + i)}, time.Since(start)
					var r storeReply
					switch call.verb {
					case "Set":
						r.err = s.Set(ctx, key, call.value)
					case "Add":
						r.err = s.Add(ctx, key, call.value)
					case "Delete":
						r.err = s.Delete(ctx, key)
					case "Replace":
						r.err = s.Replace(ctx, key, call.value)
					case "Update":
						r.value, r.err = s.Update(ctx, key, func(v int) (int, error) { return v + 1, nil })
					case "Take":
						r.value, r.err = s.Take(ctx, key)
					case "Get":
						r.value, r.err = s.Get(ctx, key)
					case "Expire":
						r.err = s.Expire(ctx, key, ttl.Session())
					}
					histories[client] = append(histories[client], porcupine.Operation{ClientId: client, Input: call, Call: int64(began), Output: r, Return: int64(time.Since(start))})
				}
			})
			if history := slices.Concat(histories...); !porcupine.CheckOperations(model, history) {
				t.Fatalf("this history is not linearizable: %+v", history)
			}
		}
	})
}
