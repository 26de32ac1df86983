// Package aside wraps database reads in a cache, and keeps expiring data there.
//
// A [Cache] holds copies of data whose truth is elsewhere. [Cache.Load] loads a
// missing key once across all processes, and after [Cache.Delete] no process
// reads the old row, even if a load was under way. [Write] extends that over a
// transaction, and over a crash just after its commit. When the backend is down,
// a Cache answers from the database.
//
// A [Store] holds data whose only home is the backend, such as sessions and
// one-time codes. Nothing brings a deleted entry back, and an outage is never
// mistaken for absence.
//
// Both work on any backend: see packages goredis, memcached and memory.
package aside

import (
	"context"

	"github.com/bestby-go/bestby/internal/admit"
	"github.com/bestby-go/bestby/internal/cache"
	"github.com/bestby-go/bestby/internal/invalidate"
	"github.com/bestby-go/bestby/internal/keyspace"
	"github.com/bestby-go/bestby/internal/store"
	"github.com/bestby-go/bestby/negative"
)

// Test for these errors with errors.Is.
var (
	// ErrNotFound means that there is no such row or entry. From a Cache, the
	// error also matches sql.ErrNoRows and the sentinels in Negative.Errors.
	ErrNotFound = negative.ErrNotFound

	// ErrMiss means that [Cache.Peek] found nothing cached.
	ErrMiss = cache.ErrMiss

	// ErrExists means that [Store.Add] or [Store.Rename] found the key taken.
	ErrExists = store.ErrExists

	// ErrUnreadable means that a Store's entry is corrupt, or no longer fits its
	// type. It is not renewed; Set and Delete clear it.
	ErrUnreadable = store.ErrUnreadable

	// ErrUnavailable means that the backend failed, did not answer or is full.
	// A write that returns it may have landed, unless it also matches
	// backend.ErrFull.
	ErrUnavailable = keyspace.ErrUnavailable

	// ErrPending means that an invalidation has not landed. The Cache retries
	// it, and this process bypasses the entry meanwhile.
	ErrPending = invalidate.ErrPending

	// ErrLost accompanies ErrPending when invalidations will not be retried:
	// 250,000 were owed already, or the backend or its last Cache was closed.
	// In the first case the Cache also clears itself, as soon as the backend answers.
	ErrLost = invalidate.ErrLost

	// ErrOverloaded means that MaxLoads loads were under way, and that this one
	// got no turn within LoadTimeout.
	ErrOverloaded = admit.ErrOverloaded

	// ErrCycle means that a loader read its own key, directly or through others.
	ErrCycle = cache.ErrCycle

	// ErrClosed means that Close has been called.
	ErrClosed = keyspace.ErrClosed
)

// Write runs change, which should be a whole transaction, commit included, and
// returns its error.
//
// Given change's context, [Cache.Delete] and [Cache.DeleteTag] take effect at once
// and last until the outermost Write returns, so call them before the commit.
// If the process dies, or change fails or panics, they last about five seconds
// more, unless the error is [RolledBack]. They do not report an outage: what is owed shows in the log, in
// [Cache.Stats] and in [Cache.Flush].
//
// [Cache.Get] with that context goes straight to its loader, which may use the
// transaction; the result is neither shared nor stored. [Cache.Load] is an ordinary
// cached read, which sees only committed rows.
func Write(ctx context.Context, change func(context.Context) error) error {
	return invalidate.Write(ctx, change)
}

// RolledBack marks an error of [Write]'s function as "nothing was committed", so
// that its keys can be cached again at once. Do not use it for an error of the
// commit itself, which may have succeeded all the same.
//
// The result matches err with errors.Is, and is nil if err is.
func RolledBack(err error) error { return invalidate.RolledBack(err) }

// Bypass returns a context whose reads go to their loader, at any depth, and are neither
// shared nor stored. It is for reading a row in order to change it. Such loads count
// against MaxLoads, except Get inside [Write].
func Bypass(ctx context.Context) context.Context { return cache.Bypass(ctx) }

// Untracked returns a context whose reads are no dependencies of the loader that makes
// them. Without it, what a loader returns hits only while each Cache entry that it
// read, at any depth, is a hit with the same content.
func Untracked(ctx context.Context) context.Context { return cache.Untracked(ctx) }
