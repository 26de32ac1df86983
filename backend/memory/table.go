package memory

import (
	"bytes"
	"container/heap"
	"container/list"
	"fmt"
	"time"

	"github.com/bestby-go/bestby/backend"
)

// bookkeeping is about what an item costs beyond its key and value.
const bookkeeping = 192

// An item is one key with its value.
type item struct {
	key       string
	value     []byte
	rank      rank
	expires   time.Time     // zero if it never does
	use       *list.Element // in the lru of its rank
	heapIndex int
}

func (it *item) cost() int { return len(it.key) + len(it.value) + bookkeeping }

func (it *item) hasExpired(now time.Time) bool {
	return !it.expires.IsZero() && !now.Before(it.expires)
}

// table keeps items by key, by last use and by expiry.
type table struct {
	maxBytes int

	byKey    map[string]*item
	byRank   [rankCount]lru
	expiring byExpiry
}

func (t *table) bytes() int { return t.byRank[reloadable].bytes + t.byRank[irreplaceable].bytes }

func (t *table) get(key string, now time.Time) (value []byte, found bool) {
	it := t.byKey[key]
	if it == nil || it.hasExpired(now) {
		t.remove(it)
		return nil, false
	}
	t.byRank[it.rank].byUse.MoveToFront(it.use)
	return it.value, true
}

// put stores op's value. After an error the key is as it was.
func (t *table) put(op *backend.Op, now time.Time) error {
	it := &item{key: op.Key, value: op.Value, rank: rankOf(op)}
	if t.bytes()+it.cost() > t.maxBytes {
		t.expire(now)
	}
	switch {
	case it.cost() > t.maxBytes:
		return fmt.Errorf("%w for a memory backend of %d bytes", backend.ErrTooLarge, t.maxBytes)
	case it.cost() > t.roomFor(it.key, it.rank):
		return fmt.Errorf("%w: Stores fill the memory backend's %d bytes; raise memory.WithMaxBytes", backend.ErrFull, t.maxBytes)
	}
	t.remove(t.byKey[it.key])
	for t.bytes()+it.cost() > t.maxBytes {
		t.evict()
	}

	it.value = bytes.Clone(it.value)
	t.byKey[it.key] = it
	it.use = t.byRank[it.rank].byUse.PushFront(it)
	t.byRank[it.rank].bytes += it.cost()
	if op.TTL > 0 {
		it.expires = now.Add(op.TTL)
		heap.Push(&t.expiring, it)
	}
	return nil
}

func (t *table) remove(it *item) {
	if it == nil {
		return
	}
	delete(t.byKey, it.key)
	t.byRank[it.rank].byUse.Remove(it.use)
	t.byRank[it.rank].bytes -= it.cost()
	if !it.expires.IsZero() {
		heap.Remove(&t.expiring, it.heapIndex)
	}
}

func (t *table) expire(now time.Time) {
	for len(t.expiring) > 0 && t.expiring[0].hasExpired(now) {
		t.remove(t.expiring[0])
	}
}

// byExpiry is a heap, with the item that expires first on top.
type byExpiry []*item

func (h byExpiry) Len() int           { return len(h) }
func (h byExpiry) Less(i, j int) bool { return h[i].expires.Before(h[j].expires) }

func (h byExpiry) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].heapIndex, h[j].heapIndex = i, j
}

func (h *byExpiry) Push(it any) {
	it.(*item).heapIndex = len(*h)
	*h = append(*h, it.(*item))
}

func (h *byExpiry) Pop() any {
	last := len(*h) - 1
	(*h)[last] = nil
	*h = (*h)[:last]
	return nil // the caller knows which item it removes
}
