package keyspace

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/bestby-go/bestby/backend"
	"github.com/bestby-go/bestby/internal/entry"
)

var errHeld = errors.New("the tag is held by a write")

// A tag outlives its longest entry by half as much again, within these bounds,
// so that few writes need to extend it.
const (
	minSlack entry.Millis = 1000
	maxSlack entry.Millis = 24 * 3600 * 1000
)

// Ensured is a tag that the server keeps until a time, unless Err is set.
type Ensured struct {
	entry.Stamp
	Until   entry.Millis
	Deleted entry.Micros // as in its entry
	Err     error
}

// EnsureTags creates or extends tags so that they last until the given time.
// Cells is as for [Keyspace.Swap].
func (k *Keyspace) EnsureTags(ctx context.Context, tags []string, cells []Cell, untilOf func(tag string) entry.Millis) []Ensured {
	if len(tags) == 0 {
		return nil
	}
	ensured := make([]Ensured, len(tags))
	errs := k.Swap(ctx, tags, cells, func(i int, cell *Cell) (*backend.Op, error) {
		now, tag, until := entry.Now(), &ensured[i], untilOf(tags[i])
		tag.Stamp, tag.Until = entry.Stamp{Tag: tags[i], Version: cell.Version()}, cell.Deadline
		tag.Deleted = cell.Deleted
		born := cell.Born
		switch {
		case cell.Held(now):
			return nil, errHeld
		case tag.Version == 0:
			tag.Version, born = entry.NewToken(), entry.NowMicros()
		case tag.Until >= until:
			return nil, nil
		}
		tag.Until = max(until, now).Plus(max(minSlack, min((until-now)/2, maxSlack)))
		extended := entry.NewTag(tag.Version, born, tag.Until)
		extended.Deleted = tag.Deleted
		return cell.Replace(tags[i], extended)
	})
	for i, err := range errs {
		ensured[i].Err = err
	}
	return ensured
}

// ExtendTags makes each tag last until its time. If it fails, their entries only
// miss early.
func (k *Keyspace) ExtendTags(ctx context.Context, until map[string]entry.Millis) {
	if len(until) > 0 {
		k.EnsureTags(ctx, slices.Collect(maps.Keys(until)), nil, func(tag string) entry.Millis { return until[tag] })
	}
}
