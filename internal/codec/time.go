package codec

import (
	"reflect"
	"time"
)

type zoneKind uint8

const (
	absentZone zoneKind = iota // the field is newer than the entry
	utcZone
	localZone
	fixedZone
	namedZone
)

type wireTime struct {
	_           struct{} `cbor:",toarray"`
	Seconds     int64
	Nanoseconds int32
	Kind        zoneKind
	Offset      int
	Zone        string
}

func timeOf(v reflect.Value) time.Time {
	if v.Type() != reflect.TypeFor[time.Time]() {
		v = v.Convert(reflect.TypeFor[time.Time]())
	}
	t, _ := reflect.TypeAssert[time.Time](v)
	return t
}

func setTime(v reflect.Value, t time.Time) {
	if pointer := at[time.Time](v); pointer != nil {
		*pointer = t
	} else {
		v.Set(reflect.ValueOf(t).Convert(v.Type()))
	}
}

func (p *Plan) packTime(t time.Time, w *wireTime) error {
	abbreviation, offset := t.Zone()
	*w = wireTime{Seconds: t.Unix(), Nanoseconds: int32(t.Nanosecond()), Offset: offset}
	switch zone := t.Location(); {
	case zone == time.UTC:
		w.Kind = utcZone
	case zone == time.Local:
		w.Kind = localZone
	case hasFixedOffset(t) && abbreviation == zone.String():
		w.Kind, w.Zone = fixedZone, abbreviation
	default:
		w.Kind, w.Zone = namedZone, zone.String()
		if !sameTime(t, p.unpackTime(w)) {
			return &flaw{problem: "is a time in a zone that time.LoadLocation does not know; import time/tzdata, or use UTC"}
		}
	}
	return nil
}

// unpackTime keeps the offset, and so the wall clock, where this host's zone differs
// from the writer's.
func (p *Plan) unpackTime(w *wireTime) time.Time {
	t := time.Unix(w.Seconds, int64(w.Nanoseconds))
	switch w.Kind {
	case absentZone:
		return time.Time{}
	case utcZone:
		return t.UTC()
	case namedZone:
		t = t.In(p.zone(w.Zone))
	}
	if _, offset := t.Zone(); offset != w.Offset || w.Kind == fixedZone {
		return t.In(time.FixedZone(w.Zone, w.Offset))
	}
	return t
}

// zone returns UTC for a name that this host does not know.
func (p *Plan) zone(name string) *time.Location {
	if known, ok := p.zones.Load(name); ok {
		return known.(*time.Location)
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return time.UTC
	}
	p.zones.Store(name, zone)
	return zone
}

func hasFixedOffset(t time.Time) bool {
	start, end := t.ZoneBounds()
	return start.IsZero() && end.IsZero()
}

// sameTime asks for the same instant, in zones that show the same clock at all times.
func sameTime(a, b time.Time) bool {
	_, offsetA := a.Zone()
	_, offsetB := b.Zone()
	if !a.Equal(b) || offsetA != offsetB {
		return false
	}
	return a.Location().String() == b.Location().String() && hasFixedOffset(a) == hasFixedOffset(b) ||
		hasFixedOffset(a) && hasFixedOffset(b)
}
