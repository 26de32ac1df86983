package main

import (
	"context"
	"strings"
	"time"

	"github.com/bestby-go/bestby/internal/keys"
)

func examineMemcached(ctx context.Context, s *server, _ keys.Space) (checkups []*checkup, err error) {
	for _, addr := range s.addrs {
		asked := time.Now()
		u := &checkup{Server: printable(addr), stats: map[string]string{}}
		for prefix, command := range map[string]string{"": "stats", "setting ": "stats settings"} {
			lines, err := s.askMemcached(ctx, addr, command)
			if err != nil {
				return nil, err
			}
			for _, line := range lines {
				name, value, _ := strings.Cut(strings.TrimPrefix(line, "STAT "), " ")
				u.stats[prefix+name] = printable(value)
			}
		}

		evicts, itemLimit := u.stats["setting evictions"] != "off", u.number("setting item_size_max")
		u.checkMemory(u.number("bytes"), u.number("limit_maxbytes"), evicts, "-m")
		if evicts {
			u.add("eviction policy", "when full, it drops any key: right for a Cache, but a Store can lose sessions", true, warning,
				"keep Stores on a server with room to spare, or one started with -M")
		} else {
			u.add("eviction policy", "-M: when full, it refuses writes: a Cache stops filling, and a Store refuses new sessions", true, warning,
				"keep it for a Store; for a server with only Caches, remove -M")
		}
		u.checkTraffic(u.number("evictions"), u.number("reclaimed")+u.number("crawler_reclaimed")+u.number("get_expired"), u.number("get_hits"), u.number("get_misses"))
		u.checkClock(time.Unix(u.number("time"), 0), asked, time.Now(), 2*time.Second)
		u.add("item limit", byteSize(itemLimit)+": a larger value is not cached, and a Store refuses it", itemLimit < 1<<20, warning, "raise -I")
		u.add("CAS", "enabled: "+u.stats["setting cas_enabled"], u.stats["setting cas_enabled"] == "no", problem, "remove -C; without CAS nothing can be cached")
		if file := u.stats["setting memory_file"]; file != "" && file != "(null)" {
			u.add("snapshots", "it restarts from "+file+", so keys deleted while it was down come back", true, warning, "remove -e")
		}
		checkups = append(checkups, u)
	}
	return checkups, nil
}
