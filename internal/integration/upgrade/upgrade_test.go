package upgrade

import (
	"slices"
	"testing"

	"github.com/bestby-go/bestby/internal/testkit/testserver"
)

// A scenario runs twice on each server, so that each version plays both a and b.
type scenario struct {
	name string
	run  func(a, b *peer)
}

var scenarios = []scenario{
	{"a plain entry is a hit", hits("plain k")},
	{"a tagged entry is a hit", hits("tagged k")},
	{"a derived entry is a hit", hits("derived k")},

	{"Delete invalidates an entry", invalidates("delete plain k", "plain k")},
	{"Delete invalidates a derived entry", invalidates("delete tagged k", "derived k")},
	{"DeleteTag invalidates an entry", invalidates("delete-tag tagged tag-k", "tagged k")},
	{"DeleteTag invalidates a derived entry", invalidates("delete-tag tagged tag-k", "derived k")},
	{"Clear invalidates an entry", invalidates("clear plain", "plain k")},

	{"Write holds a key", holds("delete plain k", "plain k")},
	{"Write holds a tag", holds("delete-tag tagged tag-k", "tagged k")},

	{"a session is read and updated", updatesSession},
	{"a renamed session keeps its value and tag", renamesSession},
	{"Delete revokes a session", revokes("session-delete s1")},
	{"DeleteTag revokes a session", revokes("session-delete-tag ann")},
}

// localScenarios need Redis, since memcached announces no invalidation.
var localScenarios = []scenario{
	{"Delete drops a local copy", dropsCopy("plain k", "delete plain k")},
	{"Delete drops a derived local copy", dropsCopy("derived k", "delete tagged k")},
	{"DeleteTag drops a local copy", dropsCopy("tagged k", "delete-tag tagged tag-k")},
	{"Clear drops a local copy", dropsCopy("plain k", "clear plain")},
	{"Write drops a local copy", dropsCopy("plain k", "begin", "delete plain k", "commit")},
	{"two local tiers drop each other's copies", dropsEachOthersCopies},
}

func TestOldAndNewProcessesShareAServer(t *testing.T) {
	programs := map[string]string{"old": build(t, extractOld(t)), "new": build(t, root)}
	servers := map[string]func(testserver.T) string{"redis": testserver.Redis, "memcached": testserver.Memcached}
	for kind, server := range servers {
		t.Run(kind, func(t *testing.T) {
			addr, chosen := server(t), scenarios
			if kind == "redis" {
				chosen = slices.Concat(scenarios, localScenarios)
			}
			for a, b := range map[string]string{"old": "new", "new": "old"} {
				for _, s := range chosen {
					t.Run(a+" then "+b+"/"+s.name, func(t *testing.T) {
						t.Parallel()
						args := []string{kind, addr, testserver.Namespace()}
						s.run(start(t, a, programs[a], args...), start(t, b, programs[b], args...))
					})
				}
			}
		})
	}
}

func hits(entry string) func(a, b *peer) {
	return func(a, b *peer) {
		a.fill(entry, "v1")
		b.expect("load "+entry+" v2", "v1")
	}
}

func invalidates(command, entry string) func(a, b *peer) {
	return func(a, b *peer) {
		a.fill(entry, "v1")
		b.expect(command, "ok")
		a.fill(entry, "v2")
		b.expect("load "+entry+" v3", "v2")
	}
}

func holds(command, entry string) func(a, b *peer) {
	return func(a, b *peer) {
		a.fill(entry, "v1")
		b.expect("begin", "ok")
		b.expect(command, "ok")
		for _, text := range []string{"v2", "v3", "v4"} {
			a.expect("load "+entry+" "+text, text)
			a.expect("peek "+entry, "miss")
		}
		b.expect("commit", "ok")
		a.fill(entry, "v5")
		b.expect("load "+entry+" v6", "v5")
	}
}

// dropsCopy has a writer without Local. Between the versions, a copy may go a moment late.
func dropsCopy(entry string, commands ...string) func(a, b *peer) {
	return func(a, b *peer) {
		a.expect("use-local", "ok")
		a.keepCopy(entry, "v1")
		for _, command := range commands {
			b.expect(command, "ok")
		}
		a.keepCopy(entry, "v2")
	}
}

func dropsEachOthersCopies(a, b *peer) {
	a.expect("use-local", "ok")
	b.expect("use-local", "ok")
	for _, text := range []string{"v1", "v2", "v3"} {
		a.keepCopy("plain k", text)
		b.keepCopy("plain k", text)
		a.expect("delete plain k", "ok")
		a, b = b, a
	}
}

func updatesSession(a, b *peer) {
	a.expect("session-set s1 ann tea", "ok")
	b.expect("session-get s1", "ann tea")
	b.expect("session-update s1 milk", "ok")
	a.expect("session-get s1", "ann tea,milk")
}

func renamesSession(a, b *peer) {
	a.expect("session-set s1 ann tea", "ok")
	b.expect("session-rename s1 s2", "ok")
	a.expect("session-get s1", "not found")
	a.expect("session-get s2", "ann tea")
	a.expect("session-delete-tag ann", "ok")
	b.expect("session-get s2", "not found")
}

func revokes(command string) func(a, b *peer) {
	return func(a, b *peer) {
		a.expect("session-set s1 ann tea", "ok")
		a.expect("session-set s2 bob jam", "ok")
		b.expect(command, "ok")
		a.expect("session-get s1", "not found")
		a.expect("session-update s1 milk", "not found")
		a.expect("session-get s2", "bob jam")
	}
}
