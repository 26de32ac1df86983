package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bestby-go/bestby/internal/entry"
)

func examineRedis(ctx context.Context, s *server, space entry.Space) (checkups []*checkup, err error) {
	if err := s.connect(ctx); err != nil {
		return explainRefusal(ctx, s, err)
	}
	nodes, err := s.primaries(ctx)
	if err != nil {
		return nil, s.explain(s.Addrs[0], err)
	}
	_, clustered := s.redis.(*redis.ClusterClient)
	for _, n := range nodes {
		u := newCheckup(n.name)
		if err := u.checkServer(ctx, n); err != nil {
			return nil, s.explain(n.name, err)
		}
		if clustered {
			u.warnIf(len(nodes) > 1, "cluster mode", fmt.Sprintf("on, with %d primaries", len(nodes)),
				"connect with redis.NewClusterClient; a plain client works only while there is one primary")
		} else {
			u.checkRedisProxy(ctx, n, space)
		}
		asked := time.Now()
		if now, err := n.Time(ctx).Result(); err == nil {
			u.checkClock(now, asked, time.Now(), 0)
		} else {
			u.warn("clock", "TIME is forbidden", "run doctor as a user with +time")
		}
		u.checkWrites(ctx, n, space)
		u.checkPermissions(ctx, n, space, clustered)
		checkups = append(checkups, u)
	}
	return checkups, nil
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
		u.checkInfo()
		u.checkSnapshots(n.ConfigGet(ctx, "save").Val())
	case redis.IsPermissionError(err):
		u.warn("info", "INFO is forbidden"+blindToRestarts+unchecked, "grant +info")
	case isUnknownCommand(err):
		u.warn("info", "INFO is renamed, or a proxy does not pass it on"+blindToRestarts+unchecked, blindFix)
	default:
		return err
	}
	return nil
}

// What doctor says when INFO cannot show that a server has restarted or failed over.
const (
	blindToRestarts = ", so bestby cannot notice a restart, a failover or a replica"
	blindFix        = "connect to Redis itself if you can; if not, expect deleted entries to return after a crash or a failover"
)

// checkWrites sends a write that changes nothing. Unlike INFO, that shows every
// cause of a refusal.
func (u *checkup) checkWrites(ctx context.Context, n node, space entry.Space) {
	switch err := deleteProbe(ctx, n, space); {
	case err == nil:
		u.ok("writes", "accepted")
	case redis.HasErrorPrefix(err, "MISCONF"):
		u.fail("writes", "refused after a failed snapshot or append, so nothing can be invalidated",
			"see the server's log, and repair its disk; for a server with only Caches, turn persistence off")
	case redis.HasErrorPrefix(err, "READONLY"):
		u.fail("writes", "refused, because this is a replica", "point the application at the primary")
	case redis.HasErrorPrefix(err, "NOREPLICAS"):
		u.fail("writes", "refused, because too few replicas are in step", "bring the replicas back, or lower min-replicas-to-write")
	case redis.IsPermissionError(err): // checkPermissions reports it
	default:
		u.warn("writes", "a trial write failed: "+printable(err.Error()), "see the server's log, and run doctor again")
	}
}

// deleteProbe deletes a key that does not exist. A node of a Cluster redirects the
// keys of other nodes before it would refuse a write, so this looks for one of its own.
func deleteProbe(ctx context.Context, n node, space entry.Space) (err error) {
	const tries = 5000 // enough for a node with a few dozen hash slots
	for i := range tries {
		if err = n.Del(ctx, space.Probe(i)).Err(); !isRedirect(err) {
			break
		}
	}
	return err
}

func (u *checkup) checkInfo() {
	var major, minor int
	_, _ = fmt.Sscanf(u.stats["redis_version"], "%d.%d", &major, &minor) // an odd version counts as old
	isTooOld := major < 6 || major == 6 && minor < 2
	u.failIf(isTooOld, "version", u.stats["redis_version"], "upgrade to Redis 6.2 or later")
	u.failIf(u.stats["role"] == "slave", "role", u.stats["role"], "point the application at the primary; bestby never reads a replica")
	if strings.Trim(u.stats["master_replid"], "0") == "" { // Garnet gives only zeros
		u.warn("info", "INFO has no master_replid"+blindToRestarts, blindFix)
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
	u.warnIf(limit > 0, "eviction policy", policy+": "+meaning, fix)
	u.checkTraffic(u.number("evicted_keys"), u.number("expired_keys"), u.number("keyspace_hits"), u.number("keyspace_misses"))
}

// checkSnapshots warns if a restart can bring back deleted keys. config is empty if the
// server forbids CONFIG.
func (u *checkup) checkSnapshots(config map[string]string) {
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
		u.ok("snapshots", "off")
		return
	}
	u.warn("snapshots", detail, `for Caches, set save "" and appendonly no, and remove dump.rdb; for Stores, use appendonly yes with appendfsync always`)
}

// checkPermissions tries each command in a form that changes nothing.
func (u *checkup) checkPermissions(ctx context.Context, n node, space entry.Space, clustered bool) {
	key := space.Probe(0)
	namespace, _, _ := strings.Cut(key, ":")
	var missing []string
	note := func(command any, err error) {
		if grant := missingGrant(fmt.Sprint(command), namespace, err); grant != "" && !slices.Contains(missing, grant) {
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
	u.failIf(missing != nil, "permissions", detail, "ACL SETUSER <user> "+strings.Join(missing, " "))

	missing = nil
	for _, command := range [][]any{
		{"hget", key, "f"}, {"hgetall", key}, {"hdel", key, "f"}, {"time"},
		{"hset", key, "f", "v", "no value"}, {"hincrby", key, "f", "no number"}, // these fail, but only after the ACL's check
	} {
		note(command[0], n.Do(ctx, command...).Err())
	}
	if missing != nil && !clustered {
		u.warn("local tier", "if any process uses Local in this namespace, every process needs: "+strings.Join(missing, " "),
			"ACL SETUSER <user> "+strings.Join(missing, " "))
	}
}

// missingGrant returns the ACL rule that would cure a command's error, or "" if none would.
func missingGrant(command, namespace string, err error) string {
	switch {
	case !redis.IsPermissionError(err) && !redis.HasErrorPrefix(err, "unknown command"):
		return ""
	case strings.Contains(err.Error(), " command"):
		return "+" + command
	case strings.Contains(err.Error(), " channel"):
		return "&" + namespace + ":*"
	default:
		return "~" + namespace + ":*"
	}
}
