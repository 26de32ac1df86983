package aside

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/cache"
	"github.com/bestby-go/bestby/negative"
	"github.com/bestby-go/bestby/ttl"
)

const (
	defaultLoadTimeout = 30 * time.Second
	defaultMaxLoads    = 64
	defaultMaxBatch    = 500
	defaultMaxBytes    = 64 << 20
	defaultMaxAge      = time.Minute
)

// CacheOptions configures a [Cache]. Only Name and TTL are required.
//
// A K is a string, an integer, a bool, a byte array, an encoding.TextMarshaler or
// a struct of those.
type CacheOptions[K comparable, V any] struct {
	// Name and Namespace start every server key. A namespace is an application
	// or an environment; the default is "bb".
	Name, Namespace string

	// HashKeys gives every key the hashed form that long keys have, so that the server never
	// sees it, as for API tokens. Changing it is like changing Name.
	HashKeys bool

	// Loader and BatchLoader answer the misses of [Cache.Load] and [Cache.LoadMany].
	// Either one is enough. For an absent row, Loader returns [ErrNotFound],
	// sql.ErrNoRows or one of Negative.Errors, and BatchLoader leaves the key out.
	//
	// Concurrent misses are gathered into calls of BatchLoader. If such a call fails, each
	// caller's keys are tried once more alone. If both are set, a lone key goes to Loader.
	Loader      func(context.Context, K) (V, error)
	BatchLoader func(context.Context, []K) (map[K]V, error)

	// TTL says how long a value is cached. It cannot be sliding.
	TTL ttl.Policy

	// TTLFor is for a value that knows its own deadline. The zero Policy means
	// TTL. With an invalid one, the value is returned but not cached.
	//
	// Each reader asks it again, and counts the answer from the time of the load. So
	// for a fixed moment return ttl.Until, and not ttl.For.
	TTLFor func(K, V) ttl.Policy

	// Negative says what counts as an absent row, and how long that is cached.
	Negative negative.Policy

	// Tags names the groups that a key belongs to, for [Cache.DeleteTag]. They
	// depend on the key alone, because they must be known before the load.
	Tags func(K) []string

	// TagsFor names the tags that only the loaded value shows, such as the rows of a
	// list. A tag must be known before the load, so a value with a tag that its
	// previous entry lacked is loaded twice.
	TagsFor func(K, V) []string

	// Local adds a tier inside the process.
	Local LocalOptions

	// ReplicaLag is for loaders that read a replica: after an invalidation, loads
	// are not stored for this long. It must be set where the invalidation is
	// made. For a tag, the longest lag among the process's Caches counts.
	ReplicaLag time.Duration

	// LoadTimeout bounds a call of a loader. The default is 30 s.
	LoadTimeout time.Duration

	// MaxLoads bounds this Cache's concurrent calls of loaders. Further ones wait,
	// mostly newest first, and fail with [ErrOverloaded] after LoadTimeout. The default
	// is 64. Reads inside a loader have as many again, for each depth of nesting. Get
	// inside a [Write] is exempt.
	MaxLoads int

	// MaxBatch is the most keys that a batch loader is given. The default is 500.
	// One that reads Caches may be given fewer, since each key depends on all that it read.
	MaxBatch int

	Codec    Codec[V]     // the default is CBOR
	Logger   *slog.Logger // the default is slog.Default
	Observer Observer
}

// LocalOptions configures the in-process tier of a [Cache].
//
// On one Redis primary (standalone or Sentinel) its hits are never old: an invalidation
// returns only when no process can serve its copy, which costs writers a few round trips.
// Elsewhere it relaxes freshness. On a Cluster an invalidation arrives within milliseconds,
// or the tier is bypassed within 2 s; on memcached it takes up to MaxAge.
//
// Make such Caches when the program starts: each new one makes the others on its
// backend fetch their keys again.
type LocalOptions struct {
	// Size is the most keys that the tier holds. Zero means no tier.
	Size int

	// MaxBytes bounds the memory of its values. The default is 64 MiB.
	MaxBytes int

	// MaxAge is how long a key is served without asking the backend. It is
	// required on memcached, and elsewhere defaults to one minute.
	MaxAge time.Duration
}

// validate checks the options of a Cache, after their defaults have been applied.
func validate(c *cache.Config, tier LocalOptions) error {
	if err := cmp.Or(cache.ValidPolicy(c.Policy), checkUnit(c.Policy)); err != nil {
		return fmt.Errorf("the option TTL: %w", err)
	}
	if err := c.Negative.Validate(); err != nil {
		return fmt.Errorf("the option Negative: %w", err)
	}
	for _, option := range []struct {
		name     string
		negative bool
	}{
		{"ReplicaLag", c.ReplicaLag < 0}, {"LoadTimeout", c.LoadTimeout < 0}, {"MaxLoads", c.MaxLoads < 0}, {"MaxBatch", c.MaxBatch < 0},
		{"Local.Size", tier.Size < 0}, {"Local.MaxBytes", tier.MaxBytes < 0}, {"Local.MaxAge", tier.MaxAge < 0},
	} {
		if option.negative {
			return fmt.Errorf("the option %s is negative", option.name)
		}
	}
	switch _, announces := backend.As[backend.Watcher](c.Backend); {
	case tier.Size == 0 && tier != LocalOptions{}:
		return errors.New("the option Local.MaxAge or Local.MaxBytes is set, but Local.Size is not")
	case tier.Size > 0 && tier.MaxAge == 0 && !announces:
		return errors.New("the option Local.MaxAge is required: this backend cannot announce invalidations, so other processes serve an old value for that long")
	}
	return nil
}

// checkUnit refuses a valid policy whose lifetime is under a millisecond, as in ttl.For(3600).
// It is not for what TTLFor returns: the time that a value has left can be that short by chance.
func checkUnit(p ttl.Policy) error {
	// Every fixed deadline is at least a second after the zero Time, so only a lifetime can be closer.
	var start time.Time
	if d := p.Deadline(start).Sub(start); d > 0 && d < time.Millisecond {
		return fmt.Errorf("a lifetime of %v is under a millisecond; if time.Second was forgotten, write %d*time.Second", d, int64(d))
	}
	return nil
}

// StoreOptions configures a [Store]. Only Name and TTL are required. K is as for
// [CacheOptions].
type StoreOptions[K comparable, V any] struct {
	// Name and Namespace start every server key. The default namespace is "bb".
	Name, Namespace string

	// TTL says how long an entry lives. It cannot have jitter, refresh-ahead or
	// stale-if-error.
	TTL ttl.Policy

	// TTLFor chooses the lifetime of a new entry. The zero Policy means TTL. To change
	// the lifetime of an entry that exists, use [Store.Expire].
	TTLFor func(K, V) ttl.Policy

	// Tags names the groups that an entry belongs to, for [Store.DeleteTag]. It runs on
	// reads too, to find the tags that an entry was written without.
	Tags func(K, V) []string

	Codec    Codec[V]     // the default is CBOR
	Logger   *slog.Logger // the default is slog.Default
	Observer Observer
}

func validForStore(p ttl.Policy) error {
	if err := p.Validate(); err != nil || !p.HasJitter() && p.RefreshAhead() == 0 && p.StaleIfError() == 0 {
		return err
	}
	return fmt.Errorf("%q has jitter, refresh-ahead or stale-if-error, which are for a Cache", p)
}
