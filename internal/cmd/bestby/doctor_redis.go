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
	nodes, err := s.primaries(ctx)
	for _, n := range nodes {
		u := &checkup{Server: n.name, stats: map[string]string{}}
		sections, err := n.InfoMap(ctx).Result()
		for _, section := range sections {
			for name, value := range section {
				u.stats[name] = printable(value)
			}
		}
		switch {
		case err == nil:
			u.checkInfo(n.ConfigGet(ctx, "save").Val())
		case redis.IsPermissionError(err):
			u.add("info", "INFO is forbidden, so memory and eviction are unknown", true, warning, "run doctor as a user with +info")
		default:
			return nil, s.explain(n.name, err)
		}
		asked := time.Now()
		if now, err := n.Time(ctx).Result(); err == nil {
			u.checkClock(now, asked, time.Now(), 0)
		} else {
			u.add("clock", "TIME is forbidden", true, warning, "run doctor as a user with +time")
		}
		u.checkPermissions(ctx, n, space)
		checkups = append(checkups, u)
	}
	return checkups, err
}

// checkInfo takes an empty config where CONFIG is forbidden.
func (u *checkup) checkInfo(config map[string]string) {
	var major, minor int
	_, _ = fmt.Sscanf(u.stats["redis_version"], "%d.%d", &major, &minor) // an odd version counts as old
	u.add("version", u.stats["redis_version"], major*100+minor < 602, problem, "upgrade to Redis 6.2 or later")
	u.add("role", u.stats["role"], u.stats["role"] != "master", problem, "point the application at the primary; a replica lags and refuses writes")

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

	const restores = ", so a crash can bring back deleted keys"
	detail := ""
	switch schedule, known := config["save"]; {
	case u.number("aof_enabled") == 1:
		detail = "the append-only file is on, so a host's crash can bring back keys deleted since its last sync"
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
		{"eval", "", 1, key}, {"evalsha", redis.NewScript("").Hash(), 1, key}, {"publish", key, ""}, {"ping"}, {"echo", ""},
	} {
		note(command[0], n.Do(ctx, command...).Err())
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
