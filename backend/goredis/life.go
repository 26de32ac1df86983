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
	askInterval    = 25 * time.Millisecond // how old an answer may be when a round trip leaves
	maxLifeAge     = 50 * time.Millisecond // and when its reply is used
	untoldInterval = 10 * time.Second      // between questions to a server that does not tell

	// After a failover the pool may hold connections to both servers. So for this long
	// each round trip asks for itself.
	waryTime = 5 * time.Second
)

// A proxy passes INFO to any of its servers, so its life keeps changing. A real
// server's life changes too, but then stays, and never comes back. So each change
// adds to a doubt, and each answer without one takes 1 away.
const (
	doubtOfNewLife = 1
	doubtOfOldLife = 4
	maxDoubt       = 32
)

var (
	errReplica  = errors.New("goredis: the server is a replica, which may still hold what was deleted; connect to the primary")
	errUnsteady = errors.New("master_replid keeps changing, as it does behind a proxy")
)

// info takes the raw reply to INFO replication.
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

// failure returns an error if the reply says nothing about the primary's life, but
// the next one may.
func (i *info) failure() error {
	if i.isReplica() {
		return errReplica
	}
	for _, passing := range []string{"-BUSY", "-LOADING", "-MASTERDOWN", "-NOAUTH"} {
		if bytes.HasPrefix(i.reply, []byte(passing)) {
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
	return max(1, xxhash.Sum64(id)), nil
}

// lives is what one node has told about its life.
type lives struct {
	warn func(cause error) // that the node does not tell

	mu        sync.Mutex
	current   uint64    // 0 if the node does not tell
	asked     time.Time // when the question that gave current was sent
	failed    bool      // a round trip has failed since
	waryUntil time.Time

	seen     []uint64 // the last few lives, newest last
	doubt    int
	unsteady bool // from when doubt reaches maxDoubt until it is gone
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
		return 0, age > untoldInterval
	default:
		return l.current, l.failed || age > askInterval
	}
}

// vouches reports whether life is recent enough for a reply that came just now.
func (l *lives) vouches(life uint64, now time.Time) bool {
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

// learn takes the answer to a question that was sent at asked, and returns the life
// of that round trip.
func (l *lives) learn(answer *info, asked time.Time) uint64 {
	life, untold := answer.life()
	l.mu.Lock()
	isNewest := !asked.Before(l.asked)
	if isNewest && untold == nil {
		l.weigh(life, asked)
	}
	if l.unsteady {
		life, untold = 0, errUnsteady
	}
	if isNewest {
		l.current, l.asked, l.failed = life, asked, false
	}
	l.mu.Unlock()
	if untold != nil {
		l.warn(untold)
	}
	return life
}

func (l *lives) weigh(life uint64, asked time.Time) {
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
	}
	if l.doubt >= maxDoubt {
		l.doubt, l.unsteady = maxDoubt, true
	}
	l.seen = append(l.seen[max(0, len(l.seen)-maxDoubt):], life)
	l.waryUntil = asked.Add(waryTime)
}
