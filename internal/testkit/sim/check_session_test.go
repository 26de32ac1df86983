package sim

import (
	"errors"
	"slices"

	"github.com/bestby-go/bestby/aside"
)

func (u *sessionUse) is(methods ...string) bool { return slices.Contains(methods, u.method) }

func (u *sessionUse) found() bool {
	return u.err == nil && u.is("Get", "Peek", "Update", "Expire", "Rename", "Take")
}

// revokes reports whether r ended the entry that u asked for.
func (h *history) revokes(r, u *sessionUse) bool {
	switch {
	case r.err != nil || r.session != u.session:
		return false
	case r.is("DeleteTag"):
		return true
	case r.is("Take") && r.key != u.key:
		// A session has one key at a time, unless a restart has brought back an earlier one.
		return !h.restarted(span{0, max(r.ended, u.ended)})
	}
	return r.is("Take", "Delete", "Rename") && r.key == u.key
}

// mayBeUndone is the limit of Single use: a restart may have lost the revocation r, and
// during u its process need not have repeated it yet. The next restart may lose the repeat.
func (h *history) mayBeUndone(r, u *sessionUse) bool {
	sending := r.span
	for _, restart := range h.restarts.all {
		if restart.mayLose(r.process, sending) {
			sending.ended = max(sending.ended, h.repeatedBy(r.process, restart))
			if u.overlaps(span{restart.began, sending.ended}) {
				return true
			}
		}
	}
	return false
}

// checkSingleUse finds a session that is used after its revocation, or that two callers take or move.
func checkSingleUse(h *history) *violation {
	for _, u := range h.sessionUse.all {
		for _, r := range h.sessionUse.all {
			if r == u || !u.found() || !h.revokes(r, u) || h.mayBeUndone(r, u) {
				continue
			}
			rivals := u.is("Take") && r.is("Take") || u.key == r.key && u.is("Take", "Rename") && r.is("Take", "Rename")
			if r.ended < u.began || rivals && !h.mayBeUndone(u, r) {
				return violated(item{}, u.ended, "%v, want ErrNotFound because %v", u, r)
			}
		}
	}
	return nil
}

// checkFailedRenames finds a session under the new key of a Rename that found nothing to move.
func checkFailedRenames(h *history) *violation {
	for _, rename := range h.sessionUse.all {
		if !rename.is("Rename") || !errors.Is(rename.err, aside.ErrNotFound) {
			continue
		}
		for _, u := range h.sessionUse.all {
			if u.key == rename.renamedTo && u.found() {
				return violated(item{}, u.ended, "%v, want ErrNotFound because %v", u, rename)
			}
		}
	}
	return nil
}

// mayBeLost reports whether a restart may have undone a write before u ended.
func (h *history) mayBeLost(write, u *sessionUse) bool {
	return slices.ContainsFunc(h.restarts.all, func(r *restart) bool { return r.began <= u.ended && r.mayLose(write.process, write.span) })
}

// checkStoreOnTime finds a session that is used past its limit, or missed while it must be there.
func checkStoreOnTime(h *history) *violation {
	for _, u := range h.sessionUse.all {
		keptUntil, goneAt := never, moment(0)
		for _, other := range h.sessionUse.all {
			switch {
			case other.session != u.session || other.began > u.ended || other == u:
			case other.is("Set", "Expire"):
				keptUntil, goneAt = min(keptUntil, other.began+h.SessionIdle), max(goneAt, other.ended+h.sessionLimit())
				if other.is("Set") && h.mayBeLost(other, u) {
					keptUntil = 0
				}
			case other.is("Take", "Rename", "Delete", "DeleteTag"):
				keptUntil = 0
			}
		}
		if u.found() && u.began > goneAt+rounding {
			return violated(item{}, u.ended, "%v, want ErrNotFound from %s", u, when(goneAt))
		}
		if errors.Is(u.err, aside.ErrNotFound) && u.ended < keptUntil-rounding {
			return violated(item{}, u.ended, "%v, want the session until %s", u, when(keptUntil))
		}
	}
	return nil
}

func checkStoreUp(h *history) *violation {
	for _, u := range h.sessionUse.all {
		left := u.ended >= u.leaves && isContextError(u.err)
		due := u.leaves
		if u.is("Delete", "DeleteTag") {
			due += backendTimeout // a logout outlasts a cancellation
		}
		switch {
		case u.ended > due:
			return violated(item{}, u.ended, "%v, want it to return by %s", u, when(due))
		case u.is("Rename") && errors.Is(u.err, aside.ErrExists) && h.restarted(u.span):
			// A limit of Single use: the restart has revived the link of its own earlier copy.
		case u.err != nil && !left && !errors.Is(u.err, aside.ErrNotFound) && !errors.Is(u.err, aside.ErrUnavailable):
			return violated(item{}, u.ended, "%v, want ErrNotFound or ErrUnavailable", u)
		}
	}
	return nil
}
