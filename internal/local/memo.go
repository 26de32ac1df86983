package local

import (
	"hash/maphash"
	"math/rand/v2"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/bestby-go/bestby/internal/entry"
)

const (
	// memoBytes is for all the Caches on a backend.
	memoBytes = 32 << 20

	// maxMemoValue keeps one value from pushing out many.
	maxMemoValue = memoBytes / 16

	// Once the memo is full, only one in so many values is offered to it. A busy key
	// still gets in soon, and a large key space pays little for trying.
	fullMemoSample = 64
)

// Memos is the memory that the Memos of one backend share.
type Memos struct {
	values *otter.Cache[uint64, *decoded]
	full   atomic.Bool
}

// A decoded is the value of one write to one key.
type decoded struct {
	owner  *Memo
	key    string
	kind   entry.Kind // a lease carries the old value under the new one's token
	token  uint64
	weight uint32
	value  any
}

// Memo keeps a Cache's values decoded. Unlike a Tier it is never trusted: the backend
// is read on each hit, and the memo spares only the decoding of an unchanged entry.
type Memo struct {
	table *Memos
	seed  maphash.Seed
}

// NewMemos returns an empty Memos.
func NewMemos() *Memos {
	t := &Memos{}
	t.values = otter.Must(&otter.Options[uint64, *decoded]{
		MaximumWeight: memoBytes,
		Weigher:       func(_ uint64, d *decoded) uint32 { return d.weight },
		Executor:      inCaller,
		OnAtomicDeletion: func(e otter.DeletionEvent[uint64, *decoded]) {
			if e.WasEvicted() {
				t.full.Store(true)
			}
		},
	})
	return t
}

// Open returns the Memo of one Cache, to be closed once.
func (t *Memos) Open() *Memo { return &Memo{table: t, seed: maphash.MakeSeed()} }

// Close is for when every Memo has been closed.
func (t *Memos) Close() { t.values.StopAllGoroutines() }

// Get returns the value of e, which nobody may change, or nil. Known is set if the
// memo has the key, even with another value.
func (m *Memo) Get(key string, e *entry.Entry) (value any, known bool) {
	d := sampledGet(m.table.values, maphash.String(m.seed, key))
	switch {
	case d == nil || d.owner != m || d.key != key:
		return nil, false
	case d.token != e.Token || d.kind != e.Kind:
		return nil, true
	}
	return d.value, true
}

// HasRoom reports whether a key that the memo does not have is worth a Put.
func (m *Memo) HasRoom() bool { return !m.table.full.Load() || rand.Uint32()%fullMemoSample == 0 }

// Put keeps the value of e, which takes so many bytes.
func (m *Memo) Put(key string, e *entry.Entry, value any, bytes int) {
	if bytes <= maxMemoValue {
		d := &decoded{owner: m, key: key, kind: e.Kind, token: e.Token, weight: uint32(bookkeeping + len(key) + bytes), value: value}
		m.table.values.Set(maphash.String(m.seed, key), d)
	}
}

// Close frees the Cache's values.
func (m *Memo) Close() {
	for hash, d := range m.table.values.All() {
		if d.owner == m {
			m.table.values.Invalidate(hash)
		}
	}
	m.table.values.CleanUp()
	m.table.full.Store(false)
}
