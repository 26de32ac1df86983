package invalidate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/keyspace"
)

// sendBatch keeps a huge invalidation from queueing ahead of all other writes.
const sendBatch = 4096

// A keyState is what this process wants of one key, and what it has sent. Writes
// to a key leave one at a time, or a release could overtake the next hold. The
// hub's mutex guards it.
type keyState struct {
	target target

	writes     int          // the Writes that hold it now
	heldUntil  entry.Millis // when their hold lapses; 0 if none has landed
	doubtUntil entry.Millis // until then, the commit of a failed Write may be on its way

	senders int           // the calls of send that want it
	started uint64        // the number of the last server write
	ended   uint64        // that of the last one whose result is known
	err     error         // of that one
	busy    chan struct{} // while a server write is under way; closed at its end
	hold    keyspace.Cell // what the last one stored, if that listed this process
}

func (h *Hub) stateOfLocked(t target) *keyState {
	s := h.keys[t.key]
	if s == nil {
		s = &keyState{target: t}
		h.keys[t.key] = s
	}
	s.target.lag = max(s.target.lag, t.lag)
	return s
}

func (h *Hub) dropIfIdleLocked(s *keyState, now entry.Millis) {
	if s.senders == 0 && s.writes == 0 && s.doubtUntil <= now {
		delete(h.keys, s.target.key)
	}
}

// A breakerUse says whether to write to a shard that is known to be down.
type breakerUse bool

const heedBreaker, ignoreBreaker breakerUse = false, true

// A request is one caller's wait for a server write to one key.
type request struct {
	state *keyState
	after uint64 // writes up to this number left too early for it
	err   *error
}

// send removes what is cached under each target, and places or releases this
// process's hold as its Writes require. Each target waits for a server write that
// left after the call began; concurrent calls share one.
func (c *Client) send(ctx context.Context, targets []target, breaker breakerUse) []error {
	h, errs := c.hub, make([]error, len(targets))
	requests := make([]request, len(targets))
	h.mu.Lock()
	for i, t := range targets {
		s := h.stateOfLocked(t)
		s.senders++
		requests[i] = request{state: s, after: s.started, err: &errs[i]}
	}
	h.mu.Unlock()

	for batch := range slices.Chunk(requests, sendBatch) {
		for len(batch) > 0 {
			batch = c.advance(ctx, batch, breaker)
		}
	}
	return errs
}

// advance sends the keys that are free, or else waits for one that is busy. It
// returns the requests that are still open.
func (c *Client) advance(ctx context.Context, requests []request, breaker breakerUse) []request {
	h, now := c.hub, entry.Now()
	var edits []edit
	var senders []request // of those
	var busy, sent chan struct{}

	h.mu.Lock()
	requests = slices.DeleteFunc(requests, func(r request) (done bool) {
		switch s := r.state; {
		case s.ended > r.after:
			*r.err = s.err
		case ctx.Err() != nil:
			*r.err = cmp.Or(*r.err, fmt.Errorf("%w: %w", keyspace.ErrUnavailable, ctx.Err()))
		case breaker == heedBreaker && c.keyspace.SkipsWrites(s.target.key):
			*r.err = keyspace.ErrUnavailable
		case s.busy != nil:
			busy = s.busy
			return false
		default:
			if sent == nil {
				sent = make(chan struct{})
			}
			s.started++
			s.busy = sent
			edits, senders = append(edits, h.editForLocked(s, now)), append(senders, r)
			return false
		}
		r.state.senders--
		h.dropIfIdleLocked(r.state, now)
		return true
	})
	h.mu.Unlock()

	switch {
	case edits != nil:
		errs := c.apply(ctx, edits)
		lapsed := h.record(edits, errs, ctx.Err() != nil)
		close(sent)
		if lapsed {
			c.reportLapse()
		}
		for i, r := range senders {
			if errors.Is(errs[i], backend.ErrUnheard) { // that is no outage, though ctx has ended
				*r.err = errs[i]
			}
		}
	case busy != nil:
		select {
		case <-busy:
		case <-ctx.Done():
		}
	}
	return requests
}

// record notes how edits ended. If their sender has left early, its errors say nothing
// of the server, so other callers send again. It reports whether a hold lapsed meanwhile.
func (h *Hub) record(edits []edit, errs []error, senderLeft bool) (lapsed bool) {
	now := entry.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, e := range edits {
		s := e.state
		s.busy, s.hold = nil, keyspace.Cell{}
		lapsed = lapsed || s.lapsedLocked(now)
		if errs[i] == nil {
			s.hold = e.stored
			if s.writes > 0 {
				s.heldUntil = e.lapses
			}
		}
		if errs[i] == nil || !senderLeft {
			s.ended, s.err = s.started, errs[i]
		}
	}
	return lapsed
}

// apply makes each edit on the server.
func (c *Client) apply(ctx context.Context, edits []edit) []error {
	keys, assumed, lives := make([]string, len(edits)), make([]keyspace.Cell, len(edits)), make([]uint64, len(edits))
	for i := range edits {
		keys[i] = edits[i].target.key
		assumed[i] = edits[i].stored // a wrong guess costs a conflict and a read; a right one saves the read
	}
	if c.hub.recent.MustRead(keys) {
		assumed = nil
	}
	errs := c.keyspace.Swap(ctx, keys, assumed, func(i int, cell *keyspace.Cell) (*backend.Op, error) {
		lives[i] = c.hub.recent.Life(keys[i])
		return edits[i].opFor(cell)
	})
	c.deleteWhereFull(ctx, edits, errs)
	for i, err := range errs {
		if _, late := errors.AsType[*backend.LateError](err); err == nil || late {
			c.hub.recent.Add(keys[i], lives[i], invalidation{client: c, target: edits[i].target})
		}
	}
	return errs
}

// deleteWhereFull removes the old value where a full server has refused a hold.
// A full memcached may even refuse a conditional delete.
func (c *Client) deleteWhereFull(ctx context.Context, edits []edit, errs []error) {
	isFull := func(err error) bool { return errors.Is(err, backend.ErrFull) }
	for _, condition := range []backend.Condition{backend.UnlessPrefix, backend.Always} {
		if !slices.ContainsFunc(errs, isFull) {
			return
		}
		ops := make([]*backend.Op, len(edits))
		for i := range edits {
			if e := &edits[i]; isFull(errs[i]) {
				c.keyspace.Report.Warn("the server is full, so a write deletes its keys but cannot hold them", errs[i])
				ops[i] = e.deleteUnlessHeld()
				ops[i].If = condition
				e.stored = keyspace.Cell{}
			}
		}
		c.keyspace.ApplySome(ctx, ops, errs)
		for i, err := range errs {
			if errors.Is(err, backend.ErrConflict) { // it is held
				errs[i] = nil
			}
		}
	}
}
