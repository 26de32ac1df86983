// Protobuf caches protobuf messages in their own wire format.
package main

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/bestby-go/bestby/aside"
	"github.com/bestby-go/bestby/examples/internal/program"
	"github.com/bestby-go/bestby/ttl"
)

// protoCodec is an aside.Codec for M, a pointer to a generated message.
type protoCodec[M proto.Message] struct{}

func (protoCodec[M]) Marshal(message M) ([]byte, error) { return proto.Marshal(message) }

func (protoCodec[M]) Unmarshal(data []byte) (M, error) {
	var none M // a nil message still knows its type
	message := none.ProtoReflect().Type().New().Interface().(M)
	return message, proto.Unmarshal(data, message)
}

func main() { program.Main(run) }

func run(ctx context.Context, env program.Env) error {
	profiles, err := aside.NewCache(env.Backend, aside.CacheOptions[string, *structpb.Struct]{
		Name:      "profile",
		Namespace: env.Namespace,
		TTL:       ttl.For(time.Minute),
		Codec:     protoCodec[*structpb.Struct]{},
	})
	if err != nil {
		return err
	}
	defer profiles.Close(ctx)

	queries := 0
	query := func(context.Context, string) (*structpb.Struct, error) {
		queries++
		return structpb.NewStruct(map[string]any{"plan": "team", "seats": 5})
	}
	for range 2 {
		profile, err := profiles.Get(ctx, "acme", query)
		if err != nil {
			return err
		}
		fmt.Fprintf(env.Out, "%v, queries: %d\n", profile.AsMap(), queries)
	}
	return nil
}
