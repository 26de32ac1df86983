package goredis

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	// A round trip includes INFO if the last answer to that is older than askInterval.
	askInterval = 25 * time.Millisecond

	// A read is repeated, with INFO, if the last answer is older than maxLifeAge when its reply comes.
	maxLifeAge = 50 * time.Millisecond

	// A server that does not tell its life is asked again after retryInfoInterval.
	retryInfoInterval = 10 * time.Second

	// After a failover the pool may have connections to both servers. So for this long
	// every round trip includes INFO.
	waryTime = 5 * time.Second
)

// A proxy passes INFO to any of its servers, so its life seems to keep changing. A real
// server's life changes too, but then stays, and an old one never comes back. To tell
// the two apart, a node keeps a score called doubt. Each change of life adds to it, and
// each answer without a change takes 1 away. At maxDoubt the node is taken for a proxy.
const (
	doubtOfNewLife = 1
	doubtOfOldLife = 4
	maxDoubt       = 32
)

const causesOfNewLife = "a restart; a failover; on a server with no replica, a first replica or a backup with redis-cli --rdb, " +
	"and again repl-backlog-ttl after that has left"

var (
	errReplica  = errors.New("goredis: the server is a replica, which may still hold what was deleted; connect to the primary")
	errUnsteady = errors.New("master_replid keeps changing, as it does behind a proxy")
)

// info receives the raw reply to INFO replication.
type info struct {
	reply []byte

	// dropReplica makes Write fail while the client is still reading. The client then
	// closes the connection, and its next one finds where the name points now.
	dropReplica bool
}

func (i *info) Write(p []byte) (int, error) {
	i.reply = append(i.reply, p...)
	if i.dropReplica && i.isReplica() {
		return 0, errReplica
	}
	return len(p), nil
}

func (i *info) field(name string) []byte {
	_, rest, _ := bytes.Cut(i.reply, []byte("\n"+name+":"))
	value, _, _ := bytes.Cut(rest, []byte("\r"))
	return value
}

func (i *info) isReplica() bool {
	role := string(i.field("role"))
	return role == "slave" || role == "replica"
}

// failure returns an error if the server is a replica, or cannot answer just now. A
// server that refuses INFO for good is no failure; the method life reports that.
func (i *info) failure() error {
	if i.isReplica() {
		return errReplica
	}
	for _, temporary := range []string{"-BUSY", "-LOADING", "-MASTERDOWN", "-NOAUTH"} {
		if bytes.HasPrefix(i.reply, []byte(temporary)) {
			return errors.New(string(bytes.TrimSpace(i.reply[1:])))
		}
	}
	return nil
}

// life returns the server's life, or why it does not tell.
func (i *info) life() (uint64, error) {
	if refusal, refused := bytes.CutPrefix(i.reply, []byte("-")); refused {
		return 0, fmt.Errorf("INFO replication was answered with %.200q", bytes.TrimSpace(refusal))
	}
	id := i.field("master_replid")
	if len(id) == 0 {
		return 0, errors.New("INFO replication has no master_replid")
	}
	if len(bytes.Trim(id, "0")) == 0 { // as on Garnet, where it never changes
		return 0, errors.New("master_replid is all zeros")
	}
	return max(1, xxhash.Sum64(id)), nil
}

// lives is what one node has told about its life.
type lives struct {
	warn    func(cause error) // logs that the node does not tell its life
	changed func()            // logs that the node has a new life

	mu        sync.Mutex
	current   uint64    // 0 if the node does not tell
	asked     time.Time // when the INFO that gave current was sent
	failed    bool      // a round trip has failed since that INFO
	waryUntil time.Time // see waryTime

	seen     []uint64 // the last few lives, newest last
	doubt    int
	unsteady bool // taken for a proxy: from when doubt reaches maxDoubt until it is 0
	unlogged bool // a life that was never seen before has not been logged yet
}

// known returns the last life, and whether a round trip that leaves now must ask again.
func (l *lives) known(now time.Time) (life uint64, ask bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	age := now.Sub(l.asked)
	switch {
	case l.asked.IsZero():
		return 0, true
	case now.Before(l.waryUntil) && !l.unsteady:
		return l.current, true
	case l.current == 0:
		return 0, age > retryInfoInterval
	default:
		return l.current, l.failed || age > askInterval
	}
}

// isCurrent reports whether life is recent enough for a reply that came just now.
func (l *lives) isCurrent(life uint64, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return life == l.current && (life == 0 || now.Sub(l.asked) <= maxLifeAge)
}

func (l *lives) last() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current
}

// fail notes a failed round trip: the next one may reach another server.
func (l *lives) fail(err error, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failed = true
	if errors.Is(err, errReplica) {
		l.waryUntil = now.Add(waryTime)
	}
}

// learn records the answer to an INFO that was sent at the time asked. It returns the
// life in which that round trip was answered.
func (l *lives) learn(answer *info, asked time.Time) uint64 {
	life, whyUnknown := answer.life()
	l.mu.Lock()
	isNewest := !asked.Before(l.asked)
	if isNewest && whyUnknown == nil {
		l.updateDoubtLocked(life, asked)
	}
	if l.unsteady {
		life, whyUnknown = 0, errUnsteady
	}
	if isNewest {
		l.current, l.asked, l.failed = life, asked, false
	}
	// Waiting until no doubt is left keeps a proxy's changes out of the log.
	hasChanged := l.unlogged && l.doubt == 0
	l.unlogged = l.unlogged && !hasChanged && !l.unsteady
	l.mu.Unlock()
	if hasChanged {
		l.changed()
	}
	if whyUnknown != nil {
		l.warn(whyUnknown)
	}
	return life
}

// updateDoubtLocked scores an answer to INFO. If the life has changed, it also starts waryTime.
func (l *lives) updateDoubtLocked(life uint64, asked time.Time) {
	switch {
	case len(l.seen) == 0:
		l.seen = append(l.seen, life)
		return
	case life == l.seen[len(l.seen)-1]:
		l.doubt = max(0, l.doubt-1)
		l.unsteady = l.unsteady && l.doubt > 0
		return
	case slices.Contains(l.seen, life):
		l.doubt += doubtOfOldLife
	default:
		l.doubt += doubtOfNewLife
		l.unlogged = true
	}
	if l.doubt >= maxDoubt {
		l.doubt, l.unsteady = maxDoubt, true
	}
	l.seen = append(l.seen[max(0, len(l.seen)-maxDoubt):], life)
	l.waryUntil = asked.Add(waryTime)
}
