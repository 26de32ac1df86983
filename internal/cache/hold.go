package cache

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

const (
	// holdTime is how long the server keeps a hold that nobody renews.
	holdTime = 5 * time.Second

	// A hold's payload lists its writers: an id, and when that writer's part lapses.
	writerSize = 16
)

// An edit is an invalidation: a plain one, or one by a writer that is still
// holding its targets or is now releasing them. Each removes whatever is cached,
// and preserves the holds of other writers.
type edit struct {
	writer  uint64
	holding bool
}

func (e edit) opFor(t target, s *keyspace.Slot) (*backend.Op, error) {
	now, onHold := entry.Now(), s.Kind == entry.Hold
	if onHold && e.writer == 0 && t.lag == 0 {
		return nil, nil // nothing is cached, and nothing that is loading can be
	}
	hold := entry.Entry{Kind: entry.Hold}
	if t.lag > 0 {
		hold.Deadline = now + t.lag
	}
	if onHold {
		hold.Deadline, hold.Payload = max(hold.Deadline, s.Deadline), e.otherWriters(s.Payload, now)
	}
	lapses := now + entry.Span(holdTime) + t.lag
	if e.holding {
		hold.Payload = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(hold.Payload, e.writer), uint64(lapses))
	}
	if len(hold.Payload) > 0 {
		hold.LeaseUntil = max(lapses, s.LeaseUntil)
	}

	op, err := s.Replace(t.key, &hold)
	if err != nil {
		return nil, err
	}
	// Readers may come and go meanwhile. Only a hold, or a corrupt entry that may
	// start like one, has to be replaced exactly.
	if op.Topic = t.topic; !onHold && s.Fault == nil {
		op.If, op.Match = backend.UnlessPrefix, entry.Hold.Prefix()
	}
	return op, nil
}

// otherWriters also drops dead writers, whose part would otherwise last as long
// as others keep renewing the key. It allows holdTime for clocks that differ.
func (e edit) otherWriters(writers []byte, now entry.Millis) (others []byte) {
	for writer := range slices.Chunk(writers[:len(writers)/writerSize*writerSize], writerSize) {
		id, lapses := binary.LittleEndian.Uint64(writer), entry.Millis(binary.LittleEndian.Uint64(writer[8:]))
		if id != e.writer && now < lapses+entry.Span(holdTime) {
			others = append(others, writer...)
		}
	}
	return others
}
