package invalidate

import (
	"encoding/binary"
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

// addHolds notes that one more Write wants each target held.
func (c *Client) addHolds(targets []target) {
	h := c.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range targets {
		h.stateOfLocked(c, t).writes++
	}
	if !h.renewing {
		h.renewing = h.tasks.Go(h.renew)
	}
}

// dropHolds undoes addHolds. Holds that are in doubt are left to lapse.
func (c *Client) dropHolds(targets []target, inDoubt bool) {
	h, now := c.hub, entry.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range targets {
		s := h.keys[t.key]
		s.writes--
		if inDoubt {
			s.doubtUntil = now + holdTime
		}
	}
}

// renew runs while anything is held. It also places the holds that an outage or
// an eviction has cost.
func (h *Hub) renew() {
	for ctx := h.tasks.Context(); task.Sleep(ctx, renewEvery); {
		sender, targets, idle := h.held()
		if idle {
			return
		}
		if targets != nil {
			sender.send(ctx, targets, heedBreaker) // the end of each Write makes up for a failure
		}
	}
}

// held returns the targets of active Writes, and a Client that can send them.
func (h *Hub) held() (sender *Client, targets []target, idle bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := entry.Now()
	for _, s := range h.keys {
		h.dropIfIdleLocked(s, now)
		if s.writes > 0 {
			sender, targets = s.client, append(targets, s.target)
		}
	}
	h.renewing = len(h.keys) > 0
	return sender, targets, !h.renewing
}
