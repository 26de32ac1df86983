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
	check  func() error // fails once its server may have stopped hearing every write
}

// subscribeToPrimary is for servers that do not pass announcements to each other. A
// subscription stays on the old primary after a failover, and that still answers pings.
// So the check uses the same connections as writes do, and fails if their server has a new life.
func subscribeToPrimary(ctx context.Context, topics []string, primary func() (*node, error)) (subscription, error) {
	identify := func() (*node, uint64, error) {
		n, err := primary()
		if err != nil {
			return nil, 0, err
		}
		t, err := n.roundTrip(ctx, nil, false)
		return n, t.life, err
	}
	subscribed, subscribedLife, err := identify()
	if err != nil {
		return subscription{}, err
	}
	usesSentinel := subscribed.client.Options().Addr == sentinelAddr
	if usesSentinel && subscribedLife == 0 && len(topics) > 0 {
		return subscribeWithOwnChannel(ctx, topics, subscribed), nil
	}
	check := func() error {
		n, life, err := identify()
		if err == nil && (n != subscribed || life != subscribedLife) {
			return errNewPrimary
		}
		return err
	}
	return subscription{pubsub: subscribed.bounded().Subscribe(ctx, topics...), check: check}, nil
}

// subscribeWithOwnChannel needs no INFO. It adds a channel that nobody else knows:
// while a PUBLISH to that has a receiver, writes go to the subscription's server.
func subscribeWithOwnChannel(ctx context.Context, topics []string, n *node) subscription {
	own := topics[0] + ":" + rand.Text() // the prefix lets it pass the topic's ACL pattern
	check := func() error {
		publish := redis.NewIntCmd(ctx, "publish", own, "")
		if _, err := n.roundTrip(ctx, []redis.Cmder{publish}, false); err != nil {
			return err
		}
		if publish.Err() == nil && publish.Val() == 0 {
			return errNewPrimary
		}
		return publish.Err()
	}
	// Subscribe to own first, so that it is active by the time the topics are confirmed.
	return subscription{pubsub: n.bounded().Subscribe(ctx, slices.Concat([]string{own}, topics)...), check: check}
}
