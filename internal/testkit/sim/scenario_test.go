package sim

import (
	"slices"
	"time"

	"github.com/bestby-go/bestby/ttl"
)

const (
	backendTimeout = 250 * ms
	loadTimeout    = 4 * time.Second
	shards         = 2
)

var (
	getMethods  = []string{"Get", "Get", "Get", "Get", "GetMany", "GetMany", "Peek"}
	loadMethods = []string{"Load", "Load", "LoadMany"}
)

// A scenario is what a seed chooses before its run. Each seed leaves many things
// out, because one kind of trouble hides another: a process that cannot reach the
// server never serves an old entry. Rates are chances, from 0 to 1.
type scenario struct {
	Theme     string
	Length    time.Duration
	Processes int
	Callers   int           // in each process
	Pause     time.Duration // the longest, between two actions of a caller
	Rows      int           // in each table
	Tables    []table       // each process has a Cache for each

	Tags                int           // how many there are; every table has rows of each
	LocalMaxAge         time.Duration // zero for no local tier
	Announcements       time.Duration // their delay; zero for a backend that is no Watcher
	MaxLoads, MaxBatch  int
	Loader, BatchLoader bool     // which of them each Cache has
	Methods             []string // of reading

	WriteRate, SessionRate float64  // of actions; the others are reads
	TagRate                float64  // of writes: those that change all rows of a tag
	ClearRate              float64  // of writes: those that change a whole table
	TransactionRate        float64  // of writes: those inside aside.Write
	LongWriteRate          float64  // of transactions: those that take longer than holdTime
	Endings                []string // of transactions
	LeaveRate              float64  // of calls: those whose context ends early
	QueryTime              time.Duration
	QueryErrorRate         float64
	HungQueryRate          float64
	DeafQueries            bool     // they ignore their context
	NestedRate             float64  // of queries of later tables: those that read the table before through its Cache
	NestedMethods          []string // of those reads; nil for a Get that is Untracked
	OwnKeyRate             float64  // of queries of several rows: those that read one of them through its Cache
	SlowQueryRate          float64

	SlowRate       float64 // of requests
	ReadFaultRate  float64
	ApplyFaultRate float64
	Faults         []fault       // those that occur
	AmbushRate     float64       // of slow and late requests; see world.ambush
	AmbushPause    time.Duration // after each
	OneBadLink     bool          // only the first process has slow requests, faults and outages
	OutageTime     time.Duration // the longest; zero for no outages
	Deaths         bool

	RestartPause  time.Duration // the longest, before each snapshot of a shard; zero for servers that tell no life
	SnapshotAge   time.Duration // the greatest, when a shard goes back to it
	Downtime      time.Duration // the longest, at a restart
	FailoverTime  time.Duration // the longest that an old primary keeps one process; zero for plain restarts
	AimedRestarts bool          // a life ends early if the reply to a delete is on its way

	SessionIdle  time.Duration // a session lasts twice that at most
	UntaggedRate float64       // of new sessions: those from a version of the program that has no tags
	SetAgainRate float64       // of new sessions: those whose key has just been revoked
}

// A table is a kind of row, and the options of its Cache.
type table struct {
	Name           string
	TTL            ttl.Policy
	Lifetime       time.Duration // that of TTL
	AbsentLifetime time.Duration
	ReplicaLag     time.Duration
	TagsFor        bool
	QueryTime      time.Duration // zero for that of the scenario
}

func newScenario(d *dice, seed uint64) *scenario {
	s := &scenario{
		Length:    5 * time.Second,
		Processes: pick(d, 2, 3),
		Callers:   2,
		Pause:     pick(d, 200*ms, 400*ms),
		Rows:      pick(d, 1, 2, 4),

		Tags:          pick(d, 0, 1, 2),
		LocalMaxAge:   pick(d, 0, 0, 0, 500*ms, 5*time.Second),
		Announcements: pick(d, 0, 5*ms, 200*ms),
		MaxLoads:      pick(d, 1, 2, 64, 64),
		MaxBatch:      pick(d, 1, 2, 500),
		BatchLoader:   d.chance(0.6),
		Methods:       pick(d, getMethods, loadMethods, slices.Concat(getMethods, loadMethods)),

		WriteRate:       pick(d, 0.02, 0.05, 0.15),
		SessionRate:     pick(d, 0, 0, 0, 0, 0.4),
		Endings:         []string{"commit", "commit", "commit", "commit", "commit", "die", "roll back", "fail", "commit late"},
		TagRate:         0.5,
		TransactionRate: pick(d, 0, 0, 0.3, 1),
		QueryTime:       pick(d, 5*ms, 50*ms, 400*ms),
		SlowQueryRate:   pick(d, 0, 0, 0, 0.05),
		NestedRate:      pick(d, 0, 0.5),
		SlowRate:        pick(d, 0.05, 0.2, 0.4),
		AmbushPause:     backendTimeout,
		AmbushRate:      pick(d, 0, 0.1, 0.4),
		SessionIdle:     2 * time.Second,
	}
	s.Loader = !s.BatchLoader || d.chance(0.5)
	for _, name := range []string{"users", "orders"}[:pick(d, 1, 1, 2)] {
		s.Tables = append(s.Tables, newTable(d, name))
	}
	theme := themeOf(seed)
	s.Theme = theme.name
	theme.apply(s, d)
	return s
}

func newTable(d *dice, name string) table {
	t := table{
		Name:           name,
		Lifetime:       pick(d, 500*ms, 1500*ms, time.Minute),
		AbsentLifetime: pick(d, 500*ms, 2*time.Second),
		ReplicaLag:     pick(d, 0, 0, 0, 600*ms),
	}
	t.TTL = ttl.For(t.Lifetime).
		WithJitter(pick(d, 0, 0, 0.1)).
		WithRefreshAhead(pick(d, 0, 0.5, 0.8)).
		WithStaleIfError(pick(d, 0, 3*time.Second))
	return t
}

// items returns every row.
func (s *scenario) items() (all []item) {
	for t := range s.Tables {
		for id := range s.Rows {
			all = append(all, item{table: t, id: id})
		}
	}
	return all
}

// tagOf is for scenarios that have tags.
func (s *scenario) tagOf(id int) string { return string(rune('a' + id%s.Tags)) }
