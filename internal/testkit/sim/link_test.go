package sim

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"sync"
	"time"

	"github.com/bestby-go/bestby/backend"
)

const (
	latency = ms       // the most, each way, on a healthy link
	maxLate = 600 * ms // how long after its failure a request can still land
)

var (
	errBroken  = errors.New("the connection broke")
	errTimeout = errors.New("the server did not answer in time")
)

// A fault is what becomes of one request.
type fault string

const (
	none        fault = ""
	slowRequest fault = "slow request"
	slowReply   fault = "slow reply"
	refused     fault = "refused"      // fails at once, and never lands
	requestLost fault = "request lost" // times out, and never lands
	replyLost   fault = "reply lost"   // lands, and times out
	late        fault = "late"         // fails, and lands afterwards
)

// A request is the part of a Get or an Apply that goes to one shard.
type request struct {
	span
	process int
	keys    []string
	ops     []backend.Op // nil for a Get
	places  []int        // of its keys in the call
	fault   fault
	lands   moment
	err     error
	reply   chan []backend.Result // for an Apply, only Err and Life are set
}

func (r *request) shard() int { return shardOf(r.keys[0]) }

func (r *request) String() string {
	what := fmt.Sprint("get ", r.keys)
	if r.ops != nil {
		what = "apply"
		for _, op := range r.ops {
			what += fmt.Sprintf(" [%s if=%d delete=%t ttl=%v %s]", op.Key, op.If, op.Delete, op.TTL, markPattern.Find(op.Value))
		}
	}
	return fmt.Sprintf("%s lands %s %s", what, when(r.lands), r.fault)
}

// A link is the backend of one process: its unreliable way to the server.
type link struct {
	world   *world
	process *process
	shared  sync.Map

	mu      sync.Mutex
	outages [shards]outage
	lives   [shards]uint64 // the latest that each shard has answered in
}

var _ backend.Mortal = (*link)(nil)

// An outage gives one fault to every request for a shard.
type outage struct {
	fault fault
	until moment
}

func shardOf(key string) int { return int(crc32.ChecksumIEEE([]byte(key)) % shards) }

func (*link) Shard(key string) string { return strconv.Itoa(shardOf(key)) }
func (*link) Timeout() time.Duration  { return backendTimeout }
func (l *link) Shared() *sync.Map     { return &l.shared }

func (l *link) Life(key string) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lives[shardOf(key)]
}

func (l *link) Get(ctx context.Context, keys []string, results []backend.Result) {
	l.roundTrip(ctx, keys, nil, results)
}

func (l *link) Apply(ctx context.Context, ops []backend.Op) []error {
	keys, results, errs := make([]string, len(ops)), make([]backend.Result, len(ops)), make([]error, len(ops))
	for i, op := range ops {
		keys[i] = op.Key
	}
	l.roundTrip(ctx, keys, ops, results)
	for i, result := range results {
		errs[i] = result.Err
	}
	return errs
}

func (l *link) roundTrip(ctx context.Context, keys []string, ops []backend.Op, results []backend.Result) {
	requests := split(keys, ops)
	if ctx.Err() == nil {
		for _, r := range requests {
			l.send(r)
		}
	}
	for _, r := range requests {
		reply, err := l.await(ctx, r)
		for i, place := range r.places {
			if results[place] = (backend.Result{Err: err}); err == nil {
				results[place] = reply[i]
			}
		}
	}
}

func split(keys []string, ops []backend.Op) (requests []*request) {
	var byShard [shards]*request
	for place, key := range keys {
		r := byShard[shardOf(key)]
		if r == nil {
			r = &request{reply: make(chan []backend.Result, 1)}
			byShard[shardOf(key)], requests = r, append(requests, r)
		}
		r.keys, r.places = append(r.keys, key), append(r.places, place)
		if ops != nil {
			r.ops = append(r.ops, ops[place])
		}
	}
	return requests
}

// send decides the fate of r, and lets it land whether or not its caller stays.
func (l *link) send(r *request) {
	w := l.world
	r.process, r.began, r.fault = l.process.id, w.history.now(), l.faultFor(r)
	r.schedule(w.dice)
	w.history.requests.add(r)
	if r.err != nil {
		w.history.troubles.add(&trouble{span{r.began, r.ended + maxLate}, r.process, string(r.fault)})
	}
	if r.lands != never {
		time.AfterFunc(r.lands-r.began, func() { r.reply <- w.shards[r.shard()].serve(r) })
	}
	w.ambush(l.process, r)
}

func (l *link) faultFor(r *request) fault {
	d, s := l.world.dice, l.world.scenario
	rate := s.ReadFaultRate
	if r.ops != nil {
		rate = s.ApplyFaultRate
	}
	switch outage := l.outageOf(r.shard()); {
	case l.process.isDead():
		return refused
	case outage != none:
		return outage
	case l.world.isHealed(), s.OneBadLink && l.process.id != 0:
		return none
	case d.chance(rate):
		return pick(d, s.Faults...)
	case d.chance(s.SlowRate):
		return pick(d, slowRequest, slowReply, slowReply)
	}
	return none
}

// schedule sets when r lands, and when and how it ends for its caller.
func (r *request) schedule(d *dice) {
	r.lands = r.began + d.upTo(latency)
	r.ended = r.lands + d.upTo(latency)
	delay := backendTimeout/4 + d.upTo(backendTimeout/2)
	switch r.fault {
	case none:
	case slowRequest:
		r.lands, r.ended = r.lands+delay, r.ended+delay
	case slowReply:
		r.ended += delay
	case refused:
		r.lands, r.err = never, errBroken
	case requestLost:
		r.lands, r.ended, r.err = never, r.began+backendTimeout, errTimeout
	case replyLost:
		r.ended, r.err = r.began+backendTimeout, errTimeout
	case late:
		r.lands, r.err = r.ended+d.upTo(pick(d, maxLate/10, maxLate)), errBroken
	}
}

func (l *link) await(ctx context.Context, r *request) ([]backend.Result, error) {
	if !sleep(ctx, r.ended-l.world.history.now()) {
		return nil, ctx.Err()
	}
	if r.err != nil {
		return nil, r.err
	}
	reply := <-r.reply
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lives[r.shard()] = max(l.lives[r.shard()], reply[0].Life) // a slow reply may be from an earlier one
	return reply, nil
}

func (l *link) cut(shard int, o outage) {
	l.world.history.troubles.add(&trouble{span{l.world.history.now(), o.until}, l.process.id, fmt.Sprint("outage of shard ", shard)})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outages[shard] = o
}

func (l *link) outageOf(shard int) fault {
	l.mu.Lock()
	defer l.mu.Unlock()
	if o := l.outages[shard]; l.world.history.now() < o.until {
		return o.fault
	}
	return none
}
