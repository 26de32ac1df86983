package asidegorilla

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"fmt"
	"math"
	"time"

	"github.com/gorilla/sessions"

	"github.com/bestby-go/bestby/aside"
)

const defaultMaxAge = 24 * 60 * 60 // in seconds, as MaxAge is

// key has the cookie's name, so that one cookie's id is no use in another.
type key struct{ Cookie, ID string }

// record is a session on the server.
type record struct {
	Values  []byte    // in gob
	MaxAge  int       // kept, so that "remember me" outlasts the request that chose it
	Renewed time.Time // when the lifetime last began

	// Default says that MaxAge was the store's, and not a handler's choice. Version 0.2
	// ignores it, and drops it when it saves.
	Default bool
}

// maxAge returns the session's MaxAge in a store whose own is now storeMaxAge.
func (r record) maxAge(storeMaxAge int) int {
	if r.Default {
		return storeMaxAge
	}
	return r.MaxAge
}

// lifetime is how long the server keeps a session. A MaxAge of 0 means until the
// browser closes, which the server cannot see.
func lifetime(maxAge int) time.Duration {
	return time.Duration(min(cmp.Or(maxAge, defaultMaxAge), math.MaxInt32)) * time.Second
}

func newRecord(session *sessions.Session, maxAge, storeMaxAge int) (record, error) {
	var values bytes.Buffer
	if err := gob.NewEncoder(&values).Encode(session.Values); err != nil {
		return record{}, fmt.Errorf("bestby: the session's values: %w", err)
	}
	return record{Values: values.Bytes(), MaxAge: maxAge, Renewed: time.Now().UTC(), Default: maxAge == storeMaxAge}, nil
}

// restore fills session, which has the store's options. It leaves it untouched if the
// values are unreadable, or the store's MaxAge has been lowered and has run out.
func (r record) restore(session *sessions.Session) error {
	maxAge := r.maxAge(session.Options.MaxAge)
	if lifetime(maxAge) < lifetime(r.MaxAge) && time.Since(r.Renewed) >= lifetime(maxAge) {
		return aside.ErrNotFound
	}
	values := map[any]any{}
	if err := gob.NewDecoder(bytes.NewReader(r.Values)).Decode(&values); err != nil {
		return fmt.Errorf("%w: %w", aside.ErrUnreadable, err)
	}
	session.Values, session.Options.MaxAge = values, maxAge
	return nil
}
