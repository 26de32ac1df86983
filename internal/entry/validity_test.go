package entry

import "testing"

// known is an Evidence.
type known struct {
	keys   map[string]*Stored
	marker uint64
}

func (k known) Stored(key string) *Stored { return k.keys[key] }
func (k known) Marker(Space) uint64       { return k.marker }

func (known) Lifetime(_ Space, e *Entry) (deadline, grace Millis) { return e.Deadline, e.Grace }

func TestValidityNamesWhatHasEndedAnEntry(t *testing.T) {
	const now, life, tag, part = 1000, 7, "bb:#tag:t", "bb:part:1"
	type world struct {
		page, tag, part *Stored
		known
	}
	for _, c := range []struct {
		name   string
		change func(*world)
		cause  Cause
		key    string
	}{
		{"nothing", func(*world) {}, Valid, part},
		{"its own deadline, which is for State", func(w *world) { w.page.Deadline = 1 }, Valid, part},
		{"a server that tells no life", func(w *world) { w.page.ServerLife = 0 }, Valid, part},
		{"a restart", func(w *world) { w.page.ServerLife++ }, Restarted, ""},
		{"a Clear", func(w *world) { w.page.Cleared-- }, Cleared, ""},
		{"a deleted tag", func(w *world) { *w.tag = Stored{} }, TagChanged, tag},
		{"a tag from an earlier life", func(w *world) { w.tag.ServerLife++ }, TagChanged, tag},
		{"a tag that was not read", func(w *world) { delete(w.keys, tag) }, Unverified, part},
		{"a part that was not read", func(w *world) { delete(w.keys, part) }, Unverified, ""},
		{"a Clear, and a tag that was not read", func(w *world) { w.page.Cleared--; delete(w.keys, tag) }, Cleared, ""},
		{"a deleted part", func(w *world) { *w.part = Stored{} }, DependencyGone, part},
		{"a part that differs", func(w *world) { w.part.Payload = []byte("new") }, DependencyChanged, part},
		{"a part from an earlier life", func(w *world) { w.part.ServerLife++ }, DependencyGone, part},
		{"a Clear of the part's Cache", func(w *world) { w.marker++ }, DependencyCleared, part},
		{"an expired part", func(w *world) { w.part.Deadline = now }, DependencyExpired, part},
		{"a lease that carries the part", func(w *world) { w.part.Kind = Lease }, Valid, part},
		{"another version that carries the part", func(w *world) {
			carried, _ := w.part.Encode(part)
			w.part.Entry = Entry{Kind: Value, Shape: 2, Life: life, Other: Other{Bytes: carried}}
		}, Valid, part},
	} {
		w := &world{
			tag:  &Stored{Entry: *NewTag(3, 0, Forever), ServerLife: life},
			part: &Stored{Entry: Entry{Kind: Value, Shape: 1, Deadline: now + 10, Life: life, Payload: []byte("old")}, ServerLife: life},
			page: &Stored{Entry: Entry{Kind: Value, Deadline: now + 20, Life: life, Cleared: 5, Stamps: []Stamp{{Tag: tag, Version: 3}}}, ServerLife: life},
		}
		w.tag.Life, w.page.Dependencies = life, []Dependency{{Key: part, Shape: 1, Content: w.part.Content()}}
		w.keys = map[string]*Stored{tag: w.tag, part: w.part}
		c.change(w)
		got := w.page.Validity(5, w.known, now)
		if got.Cause != c.cause || got.Key != c.key || got.Cause == Valid && got.Until != now+10 {
			t.Errorf("after %s: got %+v, want the cause %q and the key %q", c.name, got, c.cause, c.key)
		}
	}
}
