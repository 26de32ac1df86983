package goredis

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"
)

// sentinelAddr is what go-redis has as the address of a client that asks Sentinel.
const sentinelAddr = "FailoverClient"

var errNewPrimary = errors.New("goredis: the subscription's server is no longer the primary")

type subscription struct {
	pubsub *redis.PubSub
	node   *node // the primary, if there is only one

	// send makes a round trip as writes do. It fails once the subscription's server may have
	// stopped hearing every write.
	send func(context.Context, []redis.Cmder) error
}

// subscribeToPrimary is for servers that do not pass announcements to each other. A
// subscription stays on the old primary after a failover, and that still answers pings.
// So send uses the same connections as writes do, and fails if their server has a new life.
func subscribeToPrimary(ctx context.Context, channels []string, primary func() (*node, error)) (subscription, error) {
	identify := func(ctx context.Context, cmds []redis.Cmder) (*node, uint64, error) {
		n, err := primary()
		if err != nil {
			return nil, 0, err
		}
		t, err := n.roundTrip(ctx, cmds, false)
		return n, t.life, err
	}
	subscribed, subscribedLife, err := identify(ctx, nil)
	if err != nil {
		return subscription{}, err
	}
	usesSentinel := subscribed.client.Options().Addr == sentinelAddr
	if usesSentinel && subscribedLife == 0 && len(channels) > 0 {
		return subscribeWithOwnChannel(ctx, channels, subscribed), nil
	}
	send := func(ctx context.Context, cmds []redis.Cmder) error {
		n, life, err := identify(ctx, cmds)
		if err == nil && (n != subscribed || life != subscribedLife) {
			return errNewPrimary
		}
		return err
	}
	return subscription{pubsub: subscribed.bounded().Subscribe(ctx, channels...), node: subscribed, send: send}, nil
}

// subscribeWithOwnChannel needs no INFO. It adds a channel that nobody else knows:
// while a PUBLISH to that has a receiver, writes go to the subscription's server.
func subscribeWithOwnChannel(ctx context.Context, channels []string, n *node) subscription {
	own := channels[0] + ":" + rand.Text() // the prefix lets it pass the topic's ACL pattern
	send := func(ctx context.Context, cmds []redis.Cmder) error {
		publish := redis.NewIntCmd(ctx, "publish", own, "")
		if _, err := n.roundTrip(ctx, append(cmds, publish), false); err != nil {
			return err
		}
		if publish.Err() == nil && publish.Val() == 0 {
			return errNewPrimary
		}
		return publish.Err()
	}
	// Subscribe to own first, so that it is active by the time the others are confirmed.
	return subscription{pubsub: n.bounded().Subscribe(ctx, slices.Concat([]string{own}, channels)...), node: n, send: send}
}
