package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/internal/keys"
)

func examineRedis(ctx context.Context, s *server, space keys.Space) (checkups []*checkup, err error) {
	if err := s.connect(ctx); err != nil {
		return explainRefusal(ctx, s, err)
	}
	nodes, err := s.primaries(ctx)
	_, clustered := s.redis.(*redis.ClusterClient)
	for _, n := range nodes {
		u := newCheckup(n.name)
		if err := u.checkServer(ctx, n); err != nil {
			return nil, s.explain(n.name, err)
		}
		if clustered {
			u.add("cluster mode", fmt.Sprintf("on, with %d primaries", len(nodes)), len(nodes) > 1, warning,
				"connect with redis.NewClusterClient; a plain client works only while there is one primary")
		} else {
			u.checkRedisProxy(ctx, n, space)
		}
		asked := time.Now()
		if now, err := n.Time(ctx).Result(); err == nil {
			u.checkClock(now, asked, time.Now(), 0)
		} else {
			u.add("clock", "TIME is forbidden", true, warning, "run doctor as a user with +time")
		}
		u.checkWrites(ctx, n, space)
		u.checkPermissions(ctx, n, space)
		checkups = append(checkups, u)
	}
	return checkups, err
}

// checkServer makes the checks that need INFO.
func (u *checkup) checkServer(ctx context.Context, n node) error {
	sections, err := n.InfoMap(ctx).Result()
	for _, section := range sections {
		for name, value := range section {
			u.stats[name] = printable(value)
		}
	}
	const unchecked = ", and doctor cannot check memory, eviction or connections"
	switch {
	case err == nil:
		u.checkInfo(n.ConfigGet(ctx, "save").Val())
	case redis.IsPermissionError(err):
		u.add("info", "INFO is forbidden"+blindToLives+unchecked, true, warning, "grant +info")
	case isUnknownCommand(err):
		u.add("info", "INFO is renamed, or a proxy does not pass it on"+blindToLives+unchecked, true, warning, blindFix)
	default:
		return err
	}
	return nil
}

// What follows when the backend cannot learn a server's life.
const (
	blindToLives = ", so bestby cannot notice a restart, a failover or a replica"
	blindFix     = "connect to Redis itself if you can; if not, expect deleted entries to return after a crash or a failover"
)

// checkWrites sends a write that changes nothing. Unlike INFO, that shows every
// cause of a refusal.
func (u *checkup) checkWrites(ctx context.Context, n node, space keys.Space) {
	err := n.Del(ctx, space.Probe(0)).Err()
	switch {
	case err == nil:
		u.add("writes", "accepted", false, "", "")
	case redis.HasErrorPrefix(err, "MISCONF"):
		u.add("writes", "refused after a failed snapshot or append, so nothing can be invalidated", true, problem,
			"see the server's log, and repair its disk; for a server with only Caches, turn persistence off")
	case redis.HasErrorPrefix(err, "READONLY"):
		u.add("writes", "refused, because this is a replica", true, problem, "point the application at the primary")
	case redis.HasErrorPrefix(err, "NOREPLICAS"):
		u.add("writes", "refused, because too few replicas are in step", true, problem, "bring the replicas back, or lower min-replicas-to-write")
	}
}

// checkInfo takes an empty config where CONFIG is forbidden.
func (u *checkup) checkInfo(config map[string]string) {
	var major, minor int
	_, _ = fmt.Sscanf(u.stats["redis_version"], "%d.%d", &major, &minor) // an odd version counts as old
	u.add("version", u.stats["redis_version"], major*100+minor < 602, problem, "upgrade to Redis 6.2 or later")
	u.add("role", u.stats["role"], u.stats["role"] == "slave", problem, "point the application at the primary; bestby never reads a replica")
	if u.stats["master_replid"] == "" {
		u.add("info", "INFO has no master_replid"+blindToLives, true, warning, blindFix)
	}
	u.checkConnections(u.number("connected_clients"), u.number("maxclients"), u.number("rejected_connections"), "maxclients")

	policy, limit := u.stats["maxmemory_policy"], u.number("maxmemory")
	u.checkMemory(u.number("used_memory"), limit, policy != "noeviction", "maxmemory")
	meaning, fix := "when full, it refuses writes: a Cache stops filling, and a Store keeps its sessions but refuses new ones",
		"keep it for a Store, with room to spare; for a server with only Caches, use allkeys-lru"
	switch {
	case strings.HasPrefix(policy, "allkeys"):
		meaning, fix = "when full, it drops any key: right for a Cache, but a Store can lose sessions", "keep Stores on a server with noeviction"
	case strings.HasPrefix(policy, "volatile"):
		meaning, fix = "when full, it drops keys with a lifetime, sessions too, and spares those with none until they fill it",
			"use allkeys-lru for Caches and noeviction for Stores; bestby sweep finds keys with no lifetime"
	}
	u.add("eviction policy", policy+": "+meaning, limit > 0, warning, fix)
	u.checkTraffic(u.number("evicted_keys"), u.number("expired_keys"), u.number("keyspace_hits"), u.number("keyspace_misses"))

	const restores = ", so a crash can bring back what a Store deleted, if the process that deleted it is gone"
	detail := ""
	switch schedule, known := config["save"]; {
	case u.number("aof_enabled") == 1:
		detail = "the append-only file is on, so a host's crash can undo what a Store wrote since the last sync"
	case schedule != "":
		detail = "snapshots are on" + restores
	case u.number("rdb_saves") > 0 || u.number("rdb_last_load_keys_loaded") > 0:
		detail = "a snapshot has been written" + restores
	case !known:
		detail = "CONFIG is forbidden; snapshots are on by default" + restores
	default:
		u.add("snapshots", "off", false, "", "")
		return
	}
	u.add("snapshots", detail, true, warning, `for Caches, set save "" and appendonly no, and remove dump.rdb; for Stores, use appendonly yes with appendfsync always`)
}

// checkPermissions tries each command in a form that changes nothing.
func (u *checkup) checkPermissions(ctx context.Context, n node, space keys.Space) {
	key := space.Probe(0)
	namespace, _, _ := strings.Cut(key, ":")
	var missing []string
	note := func(command any, err error) {
		grant := fmt.Sprint("+", command)
		switch text := fmt.Sprint(err); {
		case !redis.IsPermissionError(err) && !redis.HasErrorPrefix(err, "unknown command"):
			return
		case strings.Contains(text, " command"):
		case strings.Contains(text, " channel"):
			grant = "&" + namespace + ":*"
		default:
			grant = "~" + namespace + ":*"
		}
		if !slices.Contains(missing, grant) {
			missing = append(missing, grant)
		}
	}
	for _, command := range [][]any{
		{"get", key}, {"mget", key}, {"set", key, "", "xx"}, {"del", key}, {"getrange", key, 0, 0}, {"exists", key}, {"strlen", key},
		{"eval", "", 1, key}, {"evalsha", redis.NewScript("").Hash(), 1, key}, {"publish", key, ""}, {"ping"},
	} {
		note(command[0], n.Do(ctx, command...).Err())
	}
	if err := n.Info(ctx, "replication").Err(); !isUnknownCommand(err) { // no grant cures that
		note("info", err)
	}
	subscription := n.Subscribe(ctx, space.TagTopic())
	defer subscription.Close()
	_, err := subscription.ReceiveTimeout(ctx, timeout)
	note("subscribe", err)

	detail := "all that bestby uses are granted"
	if missing != nil {
		detail = "missing: " + strings.Join(missing, " ")
	}
	u.add("permissions", detail, missing != nil, problem, "ACL SETUSER <user> "+strings.Join(missing, " "))
}
