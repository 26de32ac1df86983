package invalidate

import (
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/task"
)

const (
	// holdTime is how long the server keeps a hold that nobody renews.
	holdTime   entry.Millis = 5000
	renewEvery              = time.Second

	// A hold's payload lists its writers: an id, and when that writer's part lapses.
	writerSize = 16
)

// An edit is one server write. It removes whatever is cached, and keeps the
// holds of other processes.
type edit struct {
	state  *keyState
	target target
	writer uint64
	lapses entry.Millis  // when this process's part of the hold does; 0 if it has none
	stored keyspace.Cell // the last hold that this process wrote with a part in it

	// triedUnlessHeld says that it has sent an op which only a hold can refuse.
	triedUnlessHeld bool
}

func (h *Hub) editForLocked(s *keyState, now entry.Millis) edit {
	e := edit{state: s, target: s.target, writer: h.writer, stored: s.hold}
	switch {
	case s.writes > 0:
		e.lapses = now + holdTime + s.target.lag
	case s.doubtUntil > now:
		e.lapses = s.doubtUntil + s.target.lag
	}
	return e
}

// opFor returns the op that makes e on a key that holds cell.
func (e *edit) opFor(cell *keyspace.Cell) (*backend.Op, error) {
	now, onHold := entry.Now(), cell.Kind == entry.Hold
	hold := entry.Entry{Kind: entry.Hold, LeaseUntil: e.lapses}
	if e.target.lag > 0 {
		roundedUp := entry.At(time.Now().Add(time.Millisecond - time.Nanosecond))
		hold.Deadline = roundedUp + e.target.lag
	}
	if onHold {
		others, listed := e.otherWriters(cell.Payload, now)
		if !listed && e.lapses == 0 && e.target.lag == 0 {
			e.stored = keyspace.Cell{}
			if e.triedUnlessHeld {
				return nil, nil // another process's hold keeps the key out of the cache already
			}
			// That hold may be newer than the last op, whose wait for local tiers then did
			// not cover it. An op that is refused by the hold waits too.
			e.triedUnlessHeld = true
			return e.deleteUnlessHeld(), nil
		}
		hold.Deadline, hold.Payload = max(hold.Deadline, cell.Deadline), others
		if others != nil {
			hold.LeaseUntil = max(now+holdTime+e.target.lag, cell.LeaseUntil) // their clocks may be behind
		}
	}
	if e.lapses != 0 {
		hold.Payload = binary.LittleEndian.AppendUint64(hold.Payload, e.writer)
		hold.Payload = binary.LittleEndian.AppendUint64(hold.Payload, uint64(e.lapses))
	}

	op, err := cell.Replace(e.target.key, &hold)
	if err != nil {
		return nil, err
	}
	op.Topic = e.target.topic
	// Readers may come and go meanwhile. Only a hold, or a corrupt entry that may
	// start like one, has to be replaced exactly.
	if !onHold && cell.Fault == nil {
		op.If, op.Match, e.triedUnlessHeld = backend.UnlessPrefix, entry.Hold.Prefix(), true
	}
	e.stored = keyspace.Cell{}
	if e.lapses != 0 {
		e.stored = keyspace.Written(op, &hold)
	}
	return op, nil
}

func (e *edit) deleteUnlessHeld() *backend.Op {
	return &backend.Op{Key: e.target.key, Delete: true, If: backend.UnlessPrefix, Match: entry.Hold.Prefix(), Topic: e.target.topic}
}

// otherWriters also drops dead writers, whose part would otherwise last as long
// as others keep renewing the key. It allows holdTime for clocks that differ.
func (e *edit) otherWriters(writers []byte, now entry.Millis) (others []byte, listed bool) {
	for writer := range slices.Chunk(writers[:len(writers)/writerSize*writerSize], writerSize) {
		id, lapses := binary.LittleEndian.Uint64(writer), entry.Millis(binary.LittleEndian.Uint64(writer[8:]))
		switch {
		case id == e.writer:
			listed = true
		case now < lapses+holdTime:
			others = append(others, writer...)
		}
	}
	return others, listed
}

// A holder is the holds of one Write in one Cache. Each is renewed apart from the
// others, so that a large one delays only itself. The hub's mutex guards it.
type holder struct {
	client   *Client
	targets  []target
	has      map[target]bool
	renewing bool // a renewal is under way
}

// add notes that one more Write wants each target held, unless this one did already.
func (o *holder) add(targets []target) {
	h := o.client.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range targets {
		if !o.has[t] {
			o.has[t], o.targets = true, append(o.targets, t)
			h.stateOfLocked(t).writes++
		}
	}
	h.holders[o] = struct{}{}
	if !h.renewing {
		h.renewing = h.tasks.Go(h.renew)
	}
}

// drop undoes add. Holds that are in doubt are left to lapse.
func (o *holder) drop(inDoubt bool) {
	h, now, lapsed := o.client.hub, entry.Now(), false
	h.mu.Lock()
	delete(h.holders, o)
	for _, t := range o.targets {
		s := h.keys[t.key]
		lapsed = lapsed || s.lapsedLocked(now)
		s.writes--
		if s.writes == 0 {
			s.heldUntil = 0
		}
		if inDoubt {
			s.doubtUntil = now + holdTime
		}
	}
	h.mu.Unlock()
	if lapsed {
		o.client.reportLapse()
	}
}

// lapsedLocked reports whether a hold that a Write still needs has run out.
func (s *keyState) lapsedLocked(now entry.Millis) bool { return s.heldUntil != 0 && s.heldUntil <= now }

var errNotRenewed = errors.New("it was not renewed in time: the Write has too many keys, the server is slow or down, or the process was paused")

func (c *Client) reportLapse() {
	c.keyspace.Report.Warn("a hold has lapsed during its Write, so a crash just after the commit could leave an old value", errNotRenewed)
}

// renew runs while anything is held. It also places the holds that an outage or
// an eviction has cost.
func (h *Hub) renew() {
	for task.Sleep(h.tasks.Context(), renewEvery) {
		if idle := h.startRenewals(); idle {
			return
		}
	}
}

// startRenewals also forgets the keys whose doubt has ended.
func (h *Hub) startRenewals() (idle bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for o := range h.holders {
		if !o.renewing {
			targets := o.targets // add only appends
			o.renewing = h.tasks.Go(func() { o.renew(targets) })
		}
	}
	now := entry.Now()
	for _, s := range h.keys {
		h.dropIfIdleLocked(s, now)
	}
	h.renewing = len(h.keys) > 0
	return !h.renewing
}

func (o *holder) renew(targets []target) {
	h := o.client.hub
	o.client.send(h.tasks.Context(), targets, heedBreaker) // the end of the Write makes up for a failure
	h.mu.Lock()
	defer h.mu.Unlock()
	o.renewing = false
}
