package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/bestby-go/bestby/internal/entry"
)

func examineMemcached(ctx context.Context, s *server, space entry.Space) (checkups []*checkup, err error) {
	for _, addr := range s.Addrs {
		u := newCheckup(addr)
		asked := time.Now()
		ending, err := u.readStats(ctx, s, addr)
		switch {
		case ending == "END":
			u.checkStats(asked)
		case strings.Contains(ending, "Too many open connections"):
			u.failAtConnectionLimit("-c")
		case s.answersGet(ctx, addr, space.Probe(0)):
			u.warn("proxy", "it answers get but not stats, as twemproxy does, so the servers behind it were not checked",
				"run doctor on each of them, and never let the proxy move keys to another server (auto_eject_hosts: false)")
		case err != nil:
			return nil, err
		default:
			return nil, fmt.Errorf("%s: it does not answer like memcached", addr)
		}
		checkups = append(checkups, u)
	}
	return checkups, nil
}

// readStats returns the last line that the server sent, which is END if it told all.
func (u *checkup) readStats(ctx context.Context, s *server, addr string) (ending string, err error) {
	for _, group := range []struct{ command, prefix string }{{"stats", ""}, {"stats settings", "setting "}} {
		lines, err := s.askMemcached(ctx, addr, group.command)
		if err != nil {
			return "", err
		}
		if ending = lines[len(lines)-1]; ending != "END" {
			break
		}
		for _, line := range lines {
			name, value, _ := strings.Cut(strings.TrimPrefix(line, "STAT "), " ")
			u.stats[group.prefix+name] = printable(value)
		}
	}
	return ending, nil
}

func (u *checkup) checkStats(asked time.Time) {
	evicts, itemLimit := u.stats["setting evictions"] != "off", u.number("setting item_size_max")
	u.checkMemory(u.number("bytes"), u.number("limit_maxbytes"), evicts, "-m")
	if evicts {
		u.warn("eviction policy", "when full, it drops any key: right for a Cache, but a Store can lose sessions",
			"keep Stores on a server with room to spare, or one started with -M")
	} else {
		u.warn("eviction policy", "-M: when full, it refuses writes: a Cache stops filling, and a Store refuses new sessions",
			"keep it for a Store; for a server with only Caches, remove -M")
	}
	expired := u.number("reclaimed") + u.number("crawler_reclaimed") + u.number("get_expired")
	u.checkTraffic(u.number("evictions"), expired, u.number("get_hits"), u.number("get_misses"))
	refused := u.number("rejected_connections") + u.number("listen_disabled_num")
	u.checkConnections(u.number("curr_connections"), u.number("max_connections"), refused, "-c")
	u.checkClock(time.Unix(u.number("time"), 0), asked, time.Now(), 2*time.Second)
	u.warnIf(itemLimit < 1<<20, "item limit", byteSize(itemLimit)+": a larger value is not cached, and a Store refuses it", "raise -I")
	u.failIf(u.stats["setting cas_enabled"] == "no", "CAS", "enabled: "+u.stats["setting cas_enabled"], "remove -C; without CAS nothing can be cached")
	if file := u.stats["setting memory_file"]; file != "" && file != "(null)" {
		u.warn("snapshots", "it restarts from "+file+", so keys deleted while it was down come back", "remove -e")
	}
}
