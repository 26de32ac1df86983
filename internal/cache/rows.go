package cache

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/bestby-go/bestby/internal/entry"
	"github.com/bestby-go/bestby/internal/report"
	"github.com/bestby-go/bestby/ttl"
)

// Loader is a user's function, for distinct keys.
type Loader interface {
	Load(ctx context.Context, keys []any) (Rows, error)
}

// Rows is what a Loader found.
type Rows struct {
	Values  []any // for each key a *V, or nil if it is absent
	Unasked int   // rows that it returned under other keys
}

// loaded is one key's part of a load.
type loaded struct {
	answer Answer
	policy ttl.Policy // zero if it must not be stored
	tags   []string   // from TagsFor

	// derived is set if it rests on more than its own key and that key's tags.
	derived      bool
	stamps       []entry.Stamp
	dependencies []entry.Dependency
	until        entry.Millis // caps its deadline, or is 0
}

// forgo keeps l from being stored.
func (l *loaded) forgo() { l.policy = ttl.Policy{} }

// callLoader runs all of the user's code that a load needs.
func (c *Cache) callLoader(ctx context.Context, j *job, flights []*keyFlight) ([]loaded, error) {
	keys := make([]any, len(flights))
	for i, f := range flights {
		keys[i] = f.Work.item.Query.Key
	}
	rows, err := c.loaderOf(j).Load(ctx, keys)
	switch {
	case err == nil:
	case !c.config.Negative.IsAbsent(err):
		return nil, err
	case len(keys) > 1:
		// Not wrapped: callers who share this load would take it for their own absence.
		return nil, fmt.Errorf("bestby: a loader of %d keys returned %q, which does not say for which; leave absent keys out of the map", len(keys), err.Error())
	default:
		rows = Rows{Values: []any{nil}}
	}

	results, absences := make([]loaded, len(keys)), 0
	for i, value := range rows.Values {
		if value == nil {
			results[i] = loaded{answer: Answer{Absent: true}}
			absences++
		} else {
			results[i] = c.prepare(keys[i], value)
		}
	}
	if c.matchedExactly(flights, rows, absences) {
		for i := range results {
			if results[i].answer.Absent {
				results[i].policy = c.config.Policy
			}
		}
	}
	return results, nil
}

// prepare encodes a loaded value, and decodes it for the first caller, so that a miss
// returns just what a hit will.
func (c *Cache) prepare(key, value any) loaded {
	l := loaded{policy: c.config.Values.Policy(key, value), tags: c.config.Values.TagsFor(key, value)}
	l.answer.payload, l.answer.Value, l.answer.Err = c.config.Values.Encode(value)
	if !c.decode(&l.answer) {
		c.report.Count(report.Unstorable, 1)
		c.report.Warn("a value is returned uncached", l.answer.Err)
		return loaded{answer: Answer{Value: value, private: true}}
	}
	if err := ValidPolicy(l.policy); err != nil {
		c.report.Warn("TTLFor returned an invalid policy, so the value is not cached", err)
		l.forgo()
	}
	return l
}

// ValidPolicy reports a policy that a Cache cannot have.
func ValidPolicy(p ttl.Policy) error {
	if err := p.Validate(); err != nil || p.Idle() == 0 {
		return err
	}
	return errors.New("a sliding lifetime would keep a busy key old; it is for a Store")
}

// matchedExactly reports whether the keys that a batch loader left out are really
// absent. With a column that ignores case, the row for SPRING comes back as spring.
func (c *Cache) matchedExactly(flights []*keyFlight, rows Rows, absences int) bool {
	if rows.Unasked > 0 {
		c.report.Warn("a batch loader returned keys that it was not asked for, so its absences are not remembered",
			fmt.Errorf("%d such keys; does the column ignore case?", rows.Unasked))
		return false
	}
	if absences == 0 || absences == len(flights) {
		return true
	}
	// If it was asked for both spellings, the row has gone to only one of them.
	found := map[string]bool{}
	for i, f := range flights {
		name, isFound := strings.ToLower(f.Work.item.Query.Name), rows.Values[i] != nil
		if other, seen := found[name]; seen && other != isFound {
			return false
		}
		found[name] = isFound
	}
	return true
}
