package entry

// Stored is an entry as a server returned it.
type Stored struct {
	Entry

	// ServerLife is the life in which the server answered. It is 0 if that is unknown,
	// or does not matter to the reader.
	ServerLife uint64

	content uint64 // of Entry, once a dependency has needed it
}

// outlived reports whether s is from an earlier life of its server. A restart or a
// failover may have undone its delete. Holds and markers stay in force, since they only
// forbid caching.
func (s *Stored) outlived() bool {
	return s.ServerLife != 0 && s.Life != s.ServerLife && (s.Cached() || s.Kind == Tag)
}

// Version returns the version of the tag in s, or 0 if it has none that counts.
func (s *Stored) Version() uint64 {
	if s.outlived() {
		return 0
	}
	return s.Entry.Version()
}

// OfOtherShape reports whether another version of the program wrote s, in this life.
func (s *Stored) OfOtherShape(shape uint32) bool {
	return s.Cached() && s.Shape != shape && !s.outlived()
}

// Evidence is what a reader knows of the other keys that can end an entry.
type Evidence interface {
	// Stored returns what a tag or a dependency held, or nil if it has not been read.
	Stored(key string) *Stored

	// Marker returns the greatest known version of a Cache's marker.
	Marker(of Space) uint64

	// Lifetime returns the deadline and the grace that the reader gives e, an entry of that Cache.
	Lifetime(of Space, e *Entry) (deadline, grace Millis)
}

// Cause says why an entry is not valid.
type Cause uint8

// The causes.
const (
	Valid             Cause = iota
	Unverified              // nothing is known against it, but a part of its basis has not been read
	Restarted               // it is from an earlier life of its server
	TagChanged              // one of its tags has been deleted, or has gone from the server
	Cleared                 // it is older than its Cache's last Clear
	DependencyGone          // an entry that it was built from is no longer on the server
	DependencyChanged       // such an entry differs
	DependencyCleared       // such an entry is older than its Cache's last Clear
	DependencyExpired       // such an entry is past its deadline and its grace
)

func (c Cause) String() string {
	return [...]string{
		Valid:             "nothing has ended it",
		Unverified:        "its basis could not be read",
		Restarted:         "the server has restarted or failed over",
		TagChanged:        "a tag was deleted or evicted",
		Cleared:           "the Cache was cleared",
		DependencyGone:    "a dependency was deleted, or has expired or been evicted",
		DependencyChanged: "a dependency was loaded again, and differs",
		DependencyCleared: "the Cache of a dependency was cleared",
		DependencyExpired: "a dependency has expired",
	}[c]
}

// IsDependency reports whether a dependency is to blame.
func (c Cause) IsDependency() bool { return c >= DependencyGone }

// Ending says what has ended an entry.
type Ending struct {
	Cause Cause
	Key   string // the tag or the dependency that is the cause, if one is
}

// Validity is the result of [Stored.Validity].
type Validity struct {
	Ending // for a valid entry, its Key is the dependency that expires first

	// These are for a valid entry. Each is the earliest among its dependencies, or Forever.
	Until      Millis // the deadline; after it, the entry may be served only as stale
	StaleUntil Millis // the end of the grace
	DueAt      Millis // the time to refresh, if that came after the entry was loaded
}

// Validity says until when s is valid, or why it is not. A valid entry is one that no
// invalidation has ended; [Entry.State] says what its own deadline allows. Marker is
// the greatest known version of the marker of s's Cache.
//
// The stamps come before the marker and in their order, so a changed tag of the key
// itself is named before any other cause but a restart.
func (s *Stored) Validity(marker uint64, evidence Evidence, now Millis) Validity {
	if s.outlived() {
		return ended(Restarted, "")
	}
	result := Validity{Until: Forever, StaleUntil: Forever, DueAt: Forever}
	for _, stamp := range s.Stamps {
		switch tag := evidence.Stored(stamp.Tag); {
		case tag == nil:
			result.Cause = Unverified
		case tag.Version() != stamp.Version:
			return ended(TagChanged, stamp.Tag)
		}
	}
	if s.Cached() && s.Deadline != 0 && s.Cleared < marker { // a lease without a value has nothing to clear
		return ended(Cleared, "")
	}
	for _, d := range s.Dependencies {
		stored := evidence.Stored(d.Key)
		if stored == nil {
			result.Cause = Unverified
			continue
		}
		space := SpaceOf(d.Key)
		inner := stored.unchanged(d)
		switch {
		case inner == nil && (stored.Deadline == 0 || !stored.Cached() || stored.outlived()):
			return ended(DependencyGone, d.Key)
		case inner == nil:
			return ended(DependencyChanged, d.Key)
		case inner.Cleared < evidence.Marker(space):
			return ended(DependencyCleared, d.Key)
		}
		deadline, grace := evidence.Lifetime(space, inner)
		if deadline.Plus(grace) <= now {
			return ended(DependencyExpired, d.Key)
		}
		if deadline < result.Until {
			result.Until, result.Key = deadline, d.Key
		}
		result.StaleUntil = min(result.StaleUntil, deadline.Plus(grace))
		// If it was due already, the entry's loader has refreshed it by reading it.
		if inner.RefreshAt > At(s.Born.Time()) && !inner.Loading(now) {
			result.DueAt = min(result.DueAt, inner.RefreshAt)
		}
	}
	return result
}

func ended(cause Cause, key string) Validity { return Validity{Ending: Ending{Cause: cause, Key: key}} }

// unchanged returns the entry that d records, if s still is that entry or carries it.
func (s *Stored) unchanged(d Dependency) *Entry {
	if s.OfOtherShape(d.Shape) {
		if carried := s.ForShape(d.Key, d.Shape); carried.Content() == d.Content {
			return &carried
		}
		return nil
	}
	if !s.Cached() || s.outlived() {
		return nil
	}
	if s.content == 0 { // many entries of one read may depend on s
		s.content = s.Content()
	}
	if s.content != d.Content {
		return nil
	}
	return &s.Entry
}
