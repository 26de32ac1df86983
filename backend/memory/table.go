package memory

import (
	"container/heap"
	"container/list"
	"time"
)

// bookkeeping is about what an item costs beyond its key and value.
const bookkeeping = 192

func cost(key string, value []byte) int { return len(key) + len(value) + bookkeeping }

type item struct {
	key     string
	value   []byte
	expires time.Time // zero if it never does
	use     *list.Element
	place   int // in the heap
}

// table holds items by key, by last use and by expiry.
type table struct {
	maxBytes, bytes int

	byKey    map[string]*item
	byUse    list.List
	expiring byExpiry
}

func (t *table) get(key string, now time.Time) (value []byte, found bool) {
	it := t.byKey[key]
	if it == nil || !it.expires.IsZero() && !now.Before(it.expires) {
		t.remove(it)
		return nil, false
	}
	t.byUse.MoveToFront(it.use)
	return it.value, true
}

func (t *table) put(key string, value []byte, lifetime time.Duration, now time.Time) {
	t.remove(t.byKey[key])
	if t.bytes += cost(key, value); t.bytes > t.maxBytes {
		t.expire(now)
	}
	for t.bytes > t.maxBytes {
		t.remove(t.byUse.Back().Value.(*item))
	}
	it := &item{key: key, value: value}
	t.byKey[key], it.use = it, t.byUse.PushFront(it)
	if lifetime > 0 {
		it.expires = now.Add(lifetime)
		heap.Push(&t.expiring, it)
	}
}

func (t *table) remove(it *item) {
	if it == nil {
		return
	}
	delete(t.byKey, it.key)
	t.byUse.Remove(it.use)
	if !it.expires.IsZero() {
		heap.Remove(&t.expiring, it.place)
	}
	t.bytes -= cost(it.key, it.value)
}

func (t *table) expire(now time.Time) {
	for len(t.expiring) > 0 && !now.Before(t.expiring[0].expires) {
		t.remove(t.expiring[0])
	}
}

type byExpiry []*item

func (h byExpiry) Len() int           { return len(h) }
func (h byExpiry) Less(i, j int) bool { return h[i].expires.Before(h[j].expires) }

func (h byExpiry) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *byExpiry) Push(it any) {
	it.(*item).place = len(*h)
	*h = append(*h, it.(*item))
}

func (h *byExpiry) Pop() any {
	last := len(*h) - 1
	(*h)[last] = nil
	*h = (*h)[:last]
	return nil // the caller knows which item it removes
}
