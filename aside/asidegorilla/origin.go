package asidegorilla

import (
	"runtime"
	"time"
	"weak"

	"github.com/gorilla/sessions"
)

// renewalsPerLifetime limits how often a session is renewed and its cookie sent again.
const renewalsPerLifetime = 50

// origin is what a session was when it was last loaded or saved. Save compares the
// session with it to see what the handler has changed.
type origin struct {
	id      string // "" if no session was loaded or saved
	options sessions.Options
	renewed time.Time
	loadErr error
}

// originOf returns a session's origin, which is kept until the session is garbage.
func (s *Store) originOf(session *sessions.Session) *origin {
	pointer := weak.Make(session)
	from, known := s.origins.LoadOrStore(pointer, &origin{})
	if !known {
		runtime.AddCleanup(session, s.origins.Delete, any(pointer))
	}
	return from.(*origin)
}

// needsNewID reports whether the session is new, or the handler has changed its ID.
func (o *origin) needsNewID(session *sessions.Session) bool {
	return o.id == "" || session.ID != o.id
}

// needsRenewal reports whether the handler has changed the options, or a renewal is due.
func (o *origin) needsRenewal(options sessions.Options) bool {
	return options != o.options || time.Since(o.renewed) >= lifetime(options.MaxAge)/renewalsPerLifetime
}
